"""Posteriors that trap a sampler's control: its starts, restarts, retries and alarms.

Each answer is a closed form, a quadrature or an importance sample, made without pullback.
"""

import jax.numpy as jnp
import numpy as np
from jax.experimental.ode import odeint
from scipy import integrate, special, stats

import pullback as pb
from pullback.distributions.univariate import Univariate
from tests.hard_targets import HardTarget, against, mix
from tests.latent_targets import without_hessian
from tests.scoring import Moments


def _grid(*axes: np.ndarray) -> np.ndarray:
    """Every combination of the axes' values, one a row."""
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))


def _normal_scores(n: int, sd: float) -> np.ndarray:
    scores = stats.norm.ppf((np.arange(n) + 0.5) / n)
    return sd * scores / scores.std()


_DIAGONAL = np.full(20, 20**-0.5)


def thin_rotated_mode() -> HardTarget:
    """The heavier mode is far lower in density, and thin in a direction that no axis shows."""

    def log_density(x):
        along = x @ _DIAGONAL
        across = x - along * _DIAGONAL
        sphere = np.log(0.3) - jnp.sum((x + 8 * _DIAGONAL) ** 2) / 2
        disc = np.log(0.7 / (0.1 * 10.0**19)) - ((along / 0.1) ** 2 + across @ across / 100) / 2
        return jnp.logaddexp(sphere, disc)

    along = mix(np.log([0.3, 0.7]), np.array([-8.0, 0]), np.array([1, 0.1**2]))
    return HardTarget(
        pb.Model({"x": pb.real(20)}, log_density),
        against(along=(lambda d: d["x"] @ _DIAGONAL, along)),
    )


def thin_rotated_mode_started() -> HardTarget:
    """Two of four chains start in each mode."""
    # At the disc's own centre the sphere's density is the higher, so these are typical points.
    across = 10 * np.resize([1.0, -1.0], 20)
    starts = -8 * _DIAGONAL, -8 * _DIAGONAL, across, -across
    return thin_rotated_mode()._replace(init=[{"x": x} for x in starts])


_NOISE = 0.5


def normal_mixture_posterior(weights, locs, sds, y: float, noise: float = _NOISE):
    """The weight, mean and sd of each component, after y ~ N(x, noise)."""
    weights, locs, sds = np.broadcast_arrays(weights, locs, sds)
    gain = sds**2 / (sds**2 + noise**2)
    log_weights = np.log(weights) + stats.norm(locs, np.hypot(sds, noise)).logpdf(y)
    return special.softmax(log_weights), locs + gain * (y - locs), noise * gain**0.5


class _NormalWithoutCdf(pb.Normal):
    """In a mixture it places starts as a normal does, but the sampler cannot standardise it."""

    _tails = Univariate._tails


def _spike_and_slab(spike_sd: float, y: float, family=pb.Normal, **others) -> HardTarget:
    model = pb.Model(
        {"x": pb.Mixture([0.5, 0.5], family(0, [spike_sd, 1.0])), **others},
        lambda x: pb.Normal(x, _NOISE).log_prob(y),
    )
    weights, means, sds = normal_mixture_posterior(0.5, 0, [spike_sd, 1.0], y)
    return HardTarget(model, against(x=(lambda d: d["x"], mix(np.log(weights), means, sds**2))))


def spike() -> HardTarget:
    """The spike holds 0.058 of the mass, and a run that misses it looks the healthier."""
    return _spike_and_slab(0.01, 1.5)


def needle() -> HardTarget:
    """The spike holds 0.31 of the mass, and is too narrow for a chain to find by chance."""
    return _spike_and_slab(1e-5, 1.0)


def spike_without_cdf() -> HardTarget:
    return _spike_and_slab(0.01, 1.5, _NormalWithoutCdf)


def needle_without_cdf() -> HardTarget:
    return _spike_and_slab(1e-5, 1.0, _NormalWithoutCdf)


def hidden_needle_started() -> HardTarget:
    """The prior is in `log_density`, so only `init` leads a chain to the spike."""
    prior = pb.Mixture([0.5, 0.5], pb.Normal(0, [1e-5, 1.0]))
    model = pb.Model(
        {"x": pb.real()}, lambda x: prior.log_prob(x) + pb.Normal(x, _NOISE).log_prob(1.0)
    )
    return needle()._replace(model=model, init=[{"x": x} for x in (0.0, 0.5, 1.0, 1.5)])


_LOG_SCALES = np.linspace(-25, 5, 12001)
_HIDDEN_SCALE_Y = _normal_scores(10, 1.6)


def _log_scale_posterior(prior, y: np.ndarray) -> np.ndarray:
    """Log density of log tau on `_LOG_SCALES`, for x ~ N(0, tau) and y ~ N(x, 1)."""
    tau = np.exp(_LOG_SCALES)
    marginal = stats.norm(0, np.hypot(tau, 1)[:, None]).logpdf(y).sum(axis=1)
    return prior.logpdf(tau) + _LOG_SCALES + marginal


def _hierarchy_error(prior, y: np.ndarray, transform):
    log_weights = _log_scale_posterior(prior, y)
    gain = special.expit(2 * _LOG_SCALES)[:, None]
    return against(
        tau=(lambda d: transform(d["tau"]), mix(log_weights, transform(np.exp(_LOG_SCALES)))),
        x=(lambda d: d["x"], mix(log_weights, gain * y, gain)),
    )


def hidden_scale(**others) -> HardTarget:
    """A hierarchy written in `log_density`, with a neck that holds little mass."""

    def log_density(tau, x):
        return (pb.Normal(0, tau).log_prob(x) + pb.Normal(x, 1).log_prob(_HIDDEN_SCALE_Y)).sum()

    model = pb.Model({"tau": pb.HalfNormal(2), "x": pb.real(10), **others}, log_density)
    return HardTarget(model, _hierarchy_error(stats.halfnorm(scale=2), _HIDDEN_SCALE_Y, np.log))


def rough_hidden_scale() -> HardTarget:
    """With no second derivative, so that the kernel has to enter the neck by itself."""
    target = hidden_scale()
    return target._replace(model=without_hessian(target.model))


def hidden_scale_quantile(p):
    """The exact quantile of tau in `hidden_scale`, at a probability or an array of them."""
    density = special.softmax(_log_scale_posterior(stats.halfnorm(scale=2), _HIDDEN_SCALE_Y))
    cdf = integrate.cumulative_trapezoid(density, initial=0)
    return np.exp(np.interp(p, cdf, _LOG_SCALES))


COMPANY = {"other": pb.Normal(0, 1).expand(30)}


def spike_in_company() -> HardTarget:
    """With unrelated parameters, whose noise would drown a statistic of the whole posterior."""
    return _spike_and_slab(0.01, 1.5, **COMPANY)


def spike_in_company_without_cdf() -> HardTarget:
    return _spike_and_slab(0.01, 1.5, _NormalWithoutCdf, **COMPANY)


def _lotka_volterra(z, t, theta):
    prey, predators = z
    return jnp.stack(
        [(theta[0] - theta[1] * predators) * prey, (theta[3] * prey - theta[2]) * predators]
    )


def predator_prey_model(times: np.ndarray, y: np.ndarray) -> pb.Model:
    """Lotka-Volterra dynamics with lognormal errors. `y` has a row for each time, from 0."""

    def log_likelihood(theta, z_init, sigma, data):
        z = odeint(_lotka_volterra, z_init, data["times"], theta, rtol=1e-6, atol=1e-6, mxstep=500)
        return pb.LogNormal(jnp.log(z), sigma).log_prob(data["y"]).sum()

    return pb.Model(
        {
            "theta": pb.Normal([1, 0.05, 1, 0.05], [0.5, 0.05, 0.5, 0.05]).truncate(lower=0),
            "z_init": pb.LogNormal(np.log(10), 1).expand(2),
            "sigma": pb.LogNormal(-1, 1).expand(2),
        },
        log_likelihood,
        data={"times": times, "y": y},
    )


def _predator_prey_data() -> tuple[np.ndarray, np.ndarray]:
    def slope(z, t):
        return (0.55 - 0.028 * z[1]) * z[0], (0.024 * z[0] - 0.8) * z[1]

    times = np.arange(21.0)
    z = integrate.odeint(slope, [34, 6], times, rtol=1e-10, atol=1e-10)
    return times, z * np.random.default_rng(0).lognormal(0, 0.25, z.shape)


# Of the logs of theta, z_init and sigma, by importance sampling: a million draws from a
# multivariate t with 5 degrees of freedom, fitted at the main mode, with the equations solved
# by fourth-order Runge-Kutta in NumPy. The standard errors are by the delta method.
_PREDATOR_PREY = Moments(
    mean=np.array([-0.37906, -3.34506, -0.46548, -3.93459, 3.52301, 1.93386, -1.52818, -1.74256]),
    sd=np.array([0.09592, 0.11683, 0.08933, 0.12300, 0.07982, 0.06298, 0.17265, 0.17577]),
    mean_error=np.array([0.00012, 0.00015, 0.00011, 0.00016, 0.00010, 0.00008, 0.00023, 0.00023]),
    sd_error=np.array([0.00010, 0.00011, 0.00009, 0.00012, 0.00007, 0.00006, 0.00016, 0.00016]),
)


def predator_prey() -> HardTarget:
    """Starts that ignore the priors fall into minor modes, where the cycle has another period."""

    def logs(draws):
        return np.log(np.concatenate([draws[k] for k in ("theta", "z_init", "sigma")], axis=-1))

    model = predator_prey_model(*_predator_prey_data())
    return HardTarget(model, against(logs=(logs, _PREDATOR_PREY)))


def basis_gp() -> HardTarget:
    """A centred Hilbert-space GP, whose spectral density underflows at lengths over 1.3."""
    rng = np.random.default_rng(0)
    x, boundary = np.linspace(-0.5, 0.5, 80), 1.25
    frequencies = np.arange(1, 26) * np.pi / (2 * boundary)
    basis = np.sin(frequencies * (x[:, None] + boundary)) / np.sqrt(boundary)

    def spectral_density(amplitude, length, exp=np.exp):
        return amplitude**2 * np.sqrt(2 * np.pi) * length * exp(-((length * frequencies) ** 2) / 2)

    y = rng.normal(basis @ rng.normal(0, np.sqrt(spectral_density(50, 0.1))), 15)
    model = pb.Model(
        {
            "amplitude": pb.StudentT(3, 0, 36).truncate(lower=0),
            "length": pb.InverseGamma(1.1, scale=0.02),
            "sigma": pb.StudentT(3, 0, 36).truncate(lower=0),
            "beta": lambda amplitude, length: pb.Normal(
                0, jnp.sqrt(spectral_density(amplitude, length, jnp.exp))
            ),
        },
        lambda beta, sigma: pb.Normal(basis @ beta, sigma).log_prob(y).sum(),
    )

    # Given the hyperparameters y is normal, and one SVD serves each length.
    log_lengths = np.linspace(-8, 0, 101)
    log_scales = _grid(np.linspace(2, 9, 71), np.linspace(2, 3.6, 33))
    amplitude, sigma = np.exp(log_scales.T[..., None])
    rows = slice(None, None, 10)
    parts = []
    for length in np.exp(log_lengths):
        design = basis * np.sqrt(spectral_density(1, length))
        vectors, singular_values, _ = np.linalg.svd(design, full_matrices=False)
        signal, rotated = (amplitude * singular_values) ** 2, y @ vectors
        total = signal + sigma**2
        marginal = -(np.log(total) + rotated**2 / total).sum(axis=1) / 2
        unexplained, spare = y @ y - rotated @ rotated, len(y) - len(frequencies)
        marginal -= (spare * np.log(sigma) + unexplained / (2 * sigma**2))[:, 0]
        gain = signal / total
        parts.append(
            (marginal, gain * rotated @ vectors[rows].T, gain * sigma**2 @ vectors[rows].T ** 2)
        )
    marginal, curve_mean, curve_variance = map(np.concatenate, zip(*parts, strict=True))
    logs = np.column_stack(
        [np.repeat(log_lengths, len(log_scales)), np.tile(log_scales, (len(log_lengths), 1))]
    )
    log_weights = (
        marginal
        + stats.invgamma(1.1, scale=0.02).logpdf(np.exp(logs[:, 0]))
        + stats.t(3, 0, 36).logpdf(np.exp(logs[:, 1:])).sum(axis=1)
        + logs.sum(axis=1)
    )
    return HardTarget(
        model,
        against(
            logs=(
                lambda d: np.log(np.stack([d["length"], d["amplitude"], d["sigma"]], axis=-1)),
                mix(log_weights, logs),
            ),
            curve=(
                lambda d: d["beta"] @ basis[rows].T,
                mix(log_weights, curve_mean, curve_variance),
            ),
        ),
    )


def seam() -> HardTarget:
    """One mode on the circle, which the ends of the interval cut into two."""
    y = np.pi + _normal_scores(20, 0.5)
    model = pb.Model({"mu": pb.Uniform(-np.pi, np.pi)}, lambda mu: 4 * jnp.cos(y - mu).sum())
    mu = np.pi * (np.arange(-2000, 2000) + 0.5) / 2000
    exact = mix(4 * np.cos(y - mu[:, None]).sum(axis=1), mu)
    return HardTarget(model, against(mu=(lambda d: d["mu"], exact)))


def _poisson_regression(covariate: tuple[int, int], truth: list[float]) -> HardTarget:
    """Counts on an intercept, a covariate that is uniform over this range, and raw income."""
    rng = np.random.default_rng(0)
    X = np.column_stack(
        [np.ones(100), rng.integers(*covariate, 100, endpoint=True), rng.normal(5e4, 1e4, 100)]
    )
    y = rng.poisson(np.exp(X @ truth))
    model = pb.Model(
        {"b": pb.Normal(0, 10).expand(3)},
        lambda b, data: pb.Poisson(rate=jnp.exp(data["X"] @ b)).log_prob(data["y"]).sum(),
        data={"X": X, "y": y},
    )

    # The posterior is log-concave: Newton's method finds its mode, and whitens the grid.
    mode = np.array(truth)
    for _ in range(20):
        rate = np.exp(X @ mode)
        cov = np.linalg.inv(X.T * rate @ X + np.eye(3) / 100)
        mode = mode + cov @ ((y - rate) @ X - mode / 100)
    b = mode + _grid(*[np.linspace(-7, 7, 29)] * 3) @ np.linalg.cholesky(cov).T
    log_weights = b @ (y @ X) - np.exp(b @ X.T).sum(axis=1) - (b**2).sum(axis=1) / 200
    return HardTarget(model, against(b=(lambda d: d["b"], mix(log_weights, b))))


def raw_covariates() -> HardTarget:
    """With age and income unscaled, the rate overflows at nearly every start of order 1."""
    return _poisson_regression((20, 80), [-0.5, 0.02, 1e-5])


def calendar_years() -> HardTarget:
    """Years in place of age, so that the intercept is also nearly collinear with a slope."""
    return _poisson_regression((1990, 2020), [-9.5, 0.005, 1e-5])


def absorption() -> HardTarget:
    """One-compartment oral dosing. A leap to a huge rate makes the solver all but hang.

    The dose and the volume are known, so the rates cannot be exchanged.
    """
    times = np.array([0, 0.25, 0.5, 1, 2, 3.5, 5, 7, 9, 12, 18, 24])
    dose, volume, noise = 320.0, 32.0, 0.5

    def closed_form(ka, ke):
        t = times[1:]
        decay = np.exp(-np.minimum(ka, ke) * t) * special.exprel(-abs(ka - ke) * t)
        return dose / volume * ka * t * decay

    y = np.random.default_rng(0).normal(closed_form(1.5, 0.08), noise)

    def slope(amounts, t, ka, ke):
        gut, body = amounts
        return jnp.stack([-ka * gut, ka * gut - ke * body])

    def log_likelihood(ka, ke):
        amounts = odeint(slope, jnp.array([dose, 0.0]), times, ka, ke)
        return pb.Normal(amounts[1:, 1] / volume, noise).log_prob(y).sum()

    model = pb.Model({"ka": pb.LogNormal(0, 2), "ke": pb.LogNormal(0, 2)}, log_likelihood)
    logs = _grid(*[np.linspace(-6, 6, 401)] * 2)
    residuals = (closed_form(*np.exp(logs.T[..., None])) - y) / noise
    exact = mix(-(residuals**2).sum(axis=1) / 2 - (logs**2).sum(axis=1) / 8, logs)
    return HardTarget(
        model, against(logs=(lambda d: np.log(np.stack([d["ka"], d["ke"]], axis=-1)), exact))
    )


def exponential_group_sd() -> HardTarget:
    """Healthy, though log tau has a narrow bulk and a long left tail: every moment exists."""
    y = _normal_scores(50, 1.3)
    model = pb.Model(
        {"tau": pb.Exponential(rate=1), "x": lambda tau: pb.Normal(0, tau).expand(len(y))},
        lambda x: pb.Normal(x, 1).log_prob(y).sum(),
    )
    # The sd of log tau rests on a few rare draws, so tau itself is compared.
    return HardTarget(model, _hierarchy_error(stats.expon(), y, lambda tau: tau))


def student_vector() -> HardTarget:
    """Healthy, with a mean and a variance, but a hundred chances for a tail to look worse."""
    uniform = (lambda d: stats.t(3).cdf(d["x"]), Moments(0.5, 12**-0.5))
    return HardTarget(pb.Model({"x": pb.StudentT(3, 0, 1).expand(100)}), against(x=uniform))


# These must come out right, with no problems.
SOLVABLE = {
    build.__name__: build
    for build in (
        predator_prey,
        basis_gp,
        raw_covariates,
        calendar_years,
        absorption,
        exponential_group_sd,
        student_vector,
        spike,
        spike_in_company,
        needle,
    )
}
# These must come out right, or report a problem.
DEFEATING = {
    build.__name__: build
    for build in (
        thin_rotated_mode,
        thin_rotated_mode_started,
        spike_without_cdf,
        spike_in_company_without_cdf,
        needle_without_cdf,
        hidden_needle_started,
        hidden_scale,
        rough_hidden_scale,
        seam,
    )
}
