"""What a user gets: the built files, and installs from them in empty environments."""

import os
import re
import shlex
import subprocess
import sys
import tarfile
import zipfile

import pytest

from tests.pages import ROOT, examples, same_words

EXAMPLE = examples((ROOT / "README.md").read_text())[0]
IMPORT_EVERYTHING = """
import pkgutil, pullback
for module in pkgutil.walk_packages(pullback.__path__, "pullback."):
    __import__(module.name)
"""
# In this order, since the last extra brings the others with it.
NEEDS_EXTRA = {
    "pandas": "fit.summary().to_pandas()",
    "plot": "pb.plots.truncation(pb.Normal(0, 1).truncate(0, 1))",
    "arviz": "fit.to_arviz()",
}


def run(*command, cwd, check=True):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def tracked(*paths):
    return set(run("git", "ls-files", *paths, cwd=ROOT).stdout.splitlines())


class Environment:
    def __init__(self, folder, requirement):
        self.folder = folder
        run(sys.executable, "-m", "venv", "venv", cwd=folder)
        self.python("-m", "pip", "install", "--no-compile", requirement)

    def python(self, *arguments, check=True):
        return run(self.folder / "venv/bin/python", *arguments, cwd=self.folder, check=check)

    def assert_runs_the_readme_example(self, then=""):
        (self.folder / "example.py").write_text(EXAMPLE.code + then)
        result = self.python("example.py")
        assert same_words(EXAMPLE.shown, result.stdout), result.stdout
        assert "Warning" not in result.stderr


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """The sdist, and the wheel that is built from it."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, cwd=ROOT)
    return next(folder.glob("*.tar.gz")), next(folder.glob("*.whl"))


def test_the_built_files_hold_the_source_and_nothing_stray(dist):
    with tarfile.open(dist[0]) as sdist, zipfile.ZipFile(dist[1]) as wheel:
        in_sdist = {name.partition("/")[2] for name in sdist.getnames()}
        in_wheel = set(wheel.namelist())
    assert in_sdist - tracked() == {"PKG-INFO"}
    assert in_sdist >= tracked("src", "tests", "LICENSE", "README.md")
    metadata = {name for name in in_wheel if ".dist-info/" in name}
    assert {f"src/{name}" for name in in_wheel - metadata} == tracked("src")
    assert "pullback/py.typed" in in_wheel
    assert any(name.endswith("/LICENSE") for name in metadata)


def test_a_git_url_installs_and_runs_the_example(tmp_path):
    Environment(tmp_path, f"git+{ROOT.as_uri()}").assert_runs_the_readme_example()


def test_the_wheel_needs_no_extra_and_each_missing_one_names_its_cure(dist, tmp_path):
    environment = Environment(tmp_path, dist[1])
    environment.assert_runs_the_readme_example(then="fit.save('fit.npz')")
    environment.python("-c", IMPORT_EVERYTHING)
    for extra, call in NEEDS_EXTRA.items():
        script = f"import pullback as pb; fit = pb.load('fit.npz'); {call}"
        error = environment.python("-c", script, check=False).stderr
        command = re.search(rf"ImportError: .*(pip install \S+\[{extra}\]\S*)", error)
        assert command, error
        environment.python("-m", *shlex.split(command[1]), "--no-compile")
        environment.python("-c", script)
