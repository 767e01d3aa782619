import dataclasses
import io
import json
import os
import pickle
import zipfile
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import pullback as pb
from pullback.results import Tuning, storage
from tests.results.fits import assert_same, autoregressive, fit_of

FIT = dataclasses.replace(
    fit_of({"mu": autoregressive(0, (2, 400)), "big": autoregressive(3, (2, 400, 2))}),
    seed=2**64 - 1,
    num_gradients=np.int64(12345),
    model_problems=[pb.Problem("improper", ("mu",), 'A "message"\nwith ü.')],
    continuation={"step": np.array(0.25), "key": np.array([1, 2**32 - 1], np.uint32)},
)


def as_bytes(fit):
    file = io.BytesIO()
    storage.write(fit, file)
    return file.getvalue()


def read(content):
    return storage.read(io.BytesIO(content))


def test_every_field_comes_back_from_exactly_the_path_given(tmp_path):
    FIT.save(str(tmp_path / "my.fit"))
    assert os.listdir(tmp_path) == ["my.fit"]
    loaded = pb.load(tmp_path / "my.fit")
    assert_same(loaded, FIT)
    assert loaded.problems == FIT.problems
    assert loaded.draws["mu"].flags.writeable


def test_a_version_1_file_keeps_its_meaning():
    # pb.sample(worked_examples.two_arms(), seed=2**63 + 1, chains=2, draws=2).save(path)
    fit = pb.load(Path(__file__).with_name("version_1.npz"))
    assert list(fit.draws) == ["p", "difference", "ratio"]
    assert fit.draws["p"].tolist() == [
        [[0.17577763620201933, 0.2022180866498387], [0.4015667556165298, 0.09860738041614892]],
        [[0.4578508800780826, 0.2834361385893218], [0.44882485946590195, 0.16182842000950418]],
    ]
    assert fit.draws["ratio"][1].tolist() == [1.6153581627128888, 2.7734612958560834]
    assert fit.stats["lp"][0].tolist() == [-8.777812586368388, -7.325236429835682]
    np.testing.assert_array_equal(fit.stats["diverging"], np.zeros((2, 2), bool), strict=True)
    assert (fit.parameters, fit.seed, fit.num_gradients) == (("p",), 2**63 + 1, 902)
    assert fit.tuning == Tuning(
        "hmc", 200, 0.9607126899726454, 1.5881272917552274, 1, "dense", (), ()
    )
    assert [(problem.kind, problem.names) for problem in fit.problems] == [("low_ess", ("p",))]
    assert fit.continuation["position"].shape == (2, 2)


NAMES = st.text() | st.sampled_from(["file", "a/b", "../x", "pullback.json", "0.npy", "\ud800"])
DTYPES = st.sampled_from([np.float64, np.float32, np.int64, np.bool_, np.complex128])
SHAPES = arrays.array_shapes(min_dims=0, min_side=0, max_side=3).map(lambda s: (2, 3, *s))


@given(st.dictionaries(NAMES, arrays.arrays(DTYPES, SHAPES), max_size=4))
def test_any_names_shapes_and_values_come_back(draws):
    fit = dataclasses.replace(FIT, draws={k: x[:, ::-1] for k, x in draws.items()}, parameters=())
    assert_same(read(as_bytes(fit)), fit)


def test_numpy_alone_reads_the_draws_and_the_problems(tmp_path):
    FIT.save(tmp_path / "fit")
    with np.load(tmp_path / "fit") as archive:
        header = json.loads(archive["pullback.json"])
        np.testing.assert_array_equal(archive[header["arrays"]["draws"]["big"]], FIT.draws["big"])
    assert header["version"] == 2
    assert [p["message"] for p in header["problems"]] == list(map(str, FIT.problems))


def test_a_failed_save_leaves_the_older_file_whole(tmp_path):
    FIT.save(tmp_path / "fit")
    unstorable = FIT.continuation | {"half": np.ones(2, jnp.bfloat16)}
    with pytest.raises(TypeError, match=r"continuation\['half'\] has dtype bfloat16"):
        dataclasses.replace(FIT, seed=1, continuation=unstorable).save(tmp_path / "fit")
    assert os.listdir(tmp_path) == ["fit"]
    assert_same(pb.load(tmp_path / "fit"), FIT)


def test_saving_again_keeps_links_and_permissions(tmp_path):
    (tmp_path / "private").touch(0o600)
    (tmp_path / "link").symlink_to("private")
    FIT.save(tmp_path / "link")
    assert (tmp_path / "private").stat().st_mode & 0o777 == 0o600
    assert_same(pb.load(tmp_path / "private"), FIT)


def test_a_path_that_cannot_be_a_file_is_named(tmp_path):
    with pytest.raises(OSError, match="is a folder"):
        FIT.save(tmp_path)
    with pytest.raises(FileNotFoundError, match=r"absent.fit.*folder does not exist"):
        FIT.save(tmp_path / "absent/fit")


@given(st.floats(0, 1, exclude_max=True))
def test_a_file_that_is_cut_off_says_so(share):
    content = as_bytes(FIT)
    with pytest.raises(ValueError, match="cut off or damaged"):
        read(content[: int(share * len(content))])


def test_a_changed_bit_never_changes_the_fit():
    content = as_bytes(FIT)
    shape = content.index(b"(2, 400, 2)")
    refused = 0
    for position in [*range(shape, shape + 11), *range(0, len(content), 97), *range(-700, 0, 3)]:
        damaged = bytearray(content)
        damaged[position] ^= 2
        try:
            found = read(damaged)
        except ValueError as error:
            assert "damaged" in str(error) or "not a pullback fit" in str(error)
            refused += 1
        else:
            assert_same(found, FIT)
    assert refused > len(content) // 100


def test_foreign_files_are_named(tmp_path):
    np.savez(tmp_path / "other.npz", x=np.ones(3))
    np.save(tmp_path / "array.npy", np.ones(3))
    (tmp_path / "table.csv").write_text("mu,sigma\n1,2\n")
    (tmp_path / "fit.pickle").write_bytes(pickle.dumps(FIT))
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match=f"{path.name}' is not a pullback fit"):
            pb.load(path)


def with_entry(name, content):
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(as_bytes(FIT))) as old, zipfile.ZipFile(file, "w") as new:
        for entry in old.namelist():
            new.writestr(entry, content if entry == name else old.read(entry))
    return file.getvalue()


def test_a_newer_version_asks_for_an_upgrade():
    with pytest.raises(ValueError, match=r"version 3.*Upgrade pullback"):
        read(with_entry("pullback.json", '{"version": 3}'))


def test_an_array_of_objects_is_not_unpickled():
    entry = io.BytesIO()
    np.save(entry, np.array([{}], object))
    with pytest.raises(ValueError, match="allow_pickle=False"):
        read(with_entry("draws/0.npy", entry.getvalue()))
