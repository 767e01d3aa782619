"""Write reference values for (truncated) univariate distributions, using 70-digit mpmath.

    python make_oracle.py --seed 1 --out cases.json

Each case has family, params, lower, upper (null: no bound), fn, x, value, tier and, for
gradients, wrt. For quantile and grad_quantile, x is the probability. Gradients hold x and
every other input fixed. Inputs are exact float64 values; value is the nearest float64.

A case is kept only if moving any one input by one ulp moves the answer by less than 1e-11
relative, and if returning zero (gradients) or a bound (quantiles) would not pass.
"""

import argparse
import json
import math
import random
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from mpmath import mp, mpf

mp.dps = 70
FRACTION_TOL = mpf(10) ** -62
STEP = mpf(10) ** -16  # relative step of central differences, so their error is about 1e-32
MAX_SENSITIVITY = 1e-11
ANCHOR_SEED = 1  # this seed has the named examples verbatim; the others perturb them

PARAMS: dict[str, tuple[str, ...]] = {
    "Normal": ("loc", "scale"),
    "LogNormal": ("loc", "scale"),
    "StudentT": ("df", "loc", "scale"),
    "Cauchy": ("loc", "scale"),
    "Logistic": ("loc", "scale"),
    "Laplace": ("loc", "scale"),
    "Exponential": ("rate",),
    "Gamma": ("shape", "rate"),
    "InverseGamma": ("shape", "scale"),
    "Beta": ("a", "b"),
    "Weibull": ("shape", "scale"),
}
REAL_LINE = frozenset({"Normal", "StudentT", "Cauchy", "Logistic", "Laplace"})

Case = dict[str, Any]
Theta = tuple[mpf, ...]
Tails = tuple[mpf, mpf]  # (cdf, sf), each accurate in relative terms


def tolerance(fn: str, value: float) -> float:
    """The largest absolute error with which an implementation passes a case."""
    if fn == "log_prob":
        return 1e-9 * max(1.0, abs(value))
    if fn.startswith("grad_"):
        return 1e-6 * max(1e-3, abs(value))
    return 1e-9 * abs(value)


# Special functions

log_gamma = cache(mp.loggamma)


def log_beta(a: mpf, b: mpf) -> mpf:
    return log_gamma(a) + log_gamma(b) - log_gamma(a + b)


def continued_fraction(b0: mpf, term: Callable[[int], tuple[mpf, mpf]]) -> mpf:
    """b0 + a1 / (b1 + a2 / (b2 + ...)) by Lentz's method, where term(n) = (an, bn)."""
    total, c, d = b0, b0, mpf(0)
    for n in range(1, 100_000):
        an, bn = term(n)
        c, d = bn + an / c, 1 / (bn + an * d)
        ratio = c * d
        total *= ratio
        if abs(ratio - 1) < FRACTION_TOL:
            return total
    raise ArithmeticError("continued fraction did not converge")


def gamma_tails(a: mpf, x: mpf) -> Tails:
    front = mp.exp(a * mp.log(x) - x - log_gamma(a))
    if x < a + 15 + 4 * mp.sqrt(a):
        lower = front / a * mp.hyp1f1(1, a + 1, x, maxterms=10**6)
        return lower, 1 - lower
    b0 = x + 1 - a
    upper = front / continued_fraction(b0, lambda n: (n * (a - n), b0 + 2 * n))
    return 1 - upper, upper


def beta_tails(a: mpf, b: mpf, x: mpf, y: mpf) -> Tails:
    """y is 1 - x, passed separately so that neither loses digits."""
    swap = x > (a + 1) / (a + b + 2)
    if swap:
        a, b, x, y = b, a, y, x

    def term(n: int) -> tuple[mpf, mpf]:
        m = n // 2
        top = -(a + m) * (a + b + m) if n % 2 else m * (b - m)
        return top * x / ((a + (n - 1)) * (a + n)), mp.one

    if x < 0.7 and a + b < 2000:
        series = mp.hyp2f1(a + b, 1, a + 1, x, maxterms=10**6)
    else:
        series = 1 / continued_fraction(mp.one, term)
    tail = mp.exp(a * mp.log(x) + b * mp.log(y) - log_beta(a, b)) / a * series
    return (1 - tail, tail) if swap else (tail, 1 - tail)


# Untruncated families


def log_density(family: str, theta: Theta, x: mpf) -> mpf:
    if family == "LogNormal":
        return log_density("Normal", theta, mp.log(x)) - mp.log(x)
    if family in REAL_LINE:
        z = abs(x - theta[-2]) / theta[-1]
        if family == "Normal":
            standard = -z * z / 2 - mp.log(2 * mp.pi) / 2
        elif family == "StudentT":
            df = theta[0]
            standard = -(df + 1) / 2 * mp.log1p(z * z / df) - mp.log(df) / 2
            standard -= log_beta(df / 2, mpf(0.5))
        elif family == "Cauchy":
            standard = -mp.log(mp.pi * (1 + z * z))
        elif family == "Logistic":
            standard = -z - 2 * mp.log1p(mp.exp(-z))
        else:
            standard = -z - mp.ln2
        return standard - mp.log(theta[-1])
    if family == "Exponential":
        return mp.log(theta[0]) - theta[0] * x
    a, b = theta
    if family == "Beta":
        return (a - 1) * mp.log(x) + (b - 1) * mp.log1p(-x) - log_beta(a, b)
    if family == "Weibull":
        return mp.log(a / x) + a * mp.log(x / b) - (x / b) ** a
    z = b * x if family == "Gamma" else b / x
    return a * mp.log(z) - z - log_gamma(a) - mp.log(x)


@cache
def tails(family: str, theta: Theta, x: mpf) -> Tails:
    if family == "LogNormal":
        return tails("Normal", theta, mp.log(x))
    if family in REAL_LINE:
        z = abs(x - theta[-2]) / theta[-1]
        if family == "Normal":
            tail = mp.erfc(z / mp.sqrt(2)) / 2
        elif family == "StudentT":
            df, total = theta[0], theta[0] + z * z
            tail = beta_tails(df / 2, mpf(0.5), df / total, z * z / total)[0] / 2
        elif family == "Cauchy":
            tail = mp.atan2(1, z) / mp.pi
        elif family == "Logistic":
            tail = 1 / (1 + mp.exp(z))
        else:
            tail = mp.exp(-z) / 2
        return (tail, 1 - tail) if x < theta[-2] else (1 - tail, tail)
    if family == "Gamma":
        return gamma_tails(theta[0], theta[1] * x)
    if family == "InverseGamma":
        sf, cdf = gamma_tails(theta[0], theta[1] / x)
        return cdf, sf
    if family == "Beta":
        return beta_tails(theta[0], theta[1], x, 1 - x)
    hazard = theta[0] * x if family == "Exponential" else (x / theta[1]) ** theta[0]
    return -mp.expm1(-hazard), mp.exp(-hazard)


# Truncation, quantiles and gradients


@dataclass(frozen=True)
class Dist:
    family: str
    theta: Theta
    lower: mpf | None = None
    upper: mpf | None = None

    def inputs(self) -> dict[str, mpf]:
        named = dict(
            zip(PARAMS[self.family], self.theta, strict=True), lower=self.lower, upper=self.upper
        )
        return {name: value for name, value in named.items() if value is not None}

    def moved(self, name: str, by: mpf | float) -> Dist:
        if name in ("lower", "upper"):
            return replace(self, **{name: getattr(self, name) + by})
        pairs = zip(PARAMS[self.family], self.theta, strict=True)
        return replace(self, theta=tuple(v + by if n == name else v for n, v in pairs))

    def mass(self, left: mpf | None, right: mpf | None) -> mpf:
        """Untruncated probability of (left, right), subtracting in the smaller tail."""
        cdf_l, sf_l = (mp.zero, mp.one) if left is None else tails(self.family, self.theta, left)
        cdf_r, sf_r = (mp.one, mp.zero) if right is None else tails(self.family, self.theta, right)
        return cdf_r - cdf_l if cdf_r < sf_l else sf_l - sf_r

    def log_prob(self, x: mpf) -> mpf:
        return log_density(self.family, self.theta, x) - mp.log(self.mass(self.lower, self.upper))

    def log_odds(self, x: mpf) -> mpf:
        return mp.log(self.mass(self.lower, x) / self.mass(x, self.upper))

    def log_cdf(self, x: mpf) -> mpf:
        return -mp.log1p(mp.exp(-self.log_odds(x)))

    def log_sf(self, x: mpf) -> mpf:
        return -mp.log1p(mp.exp(self.log_odds(x)))

    def odds_slope(self, x: mpf) -> mpf:
        """The derivative of log_odds in x."""
        density = mp.exp(log_density(self.family, self.theta, x))
        return density / self.mass(self.lower, x) + density / self.mass(x, self.upper)

    def partial(self, name: str, f: Callable[[Dist], mpf]) -> mpf:
        unit = self.theta[-1] if name == "loc" else abs(self.inputs()[name]) or mp.one
        if name in ("lower", "upper") and self.lower is not None and self.upper is not None:
            unit = min(unit, self.upper - self.lower)
        h = STEP * unit
        return (f(self.moved(name, h)) - f(self.moved(name, -h))) / (2 * h)

    def centre(self) -> tuple[mpf, mpf]:
        """Roughly the log median and the spread of log x, for a positive family."""
        a, b = self.theta[0], self.theta[-1]
        if self.family == "LogNormal":
            return a, b
        if self.family == "Exponential":
            return -mp.log(a), mp.one
        if self.family == "Weibull":
            return mp.log(b), min(1 / a, mp.one)
        sign = 1 if self.family == "Gamma" else -1
        return sign * mp.log(a / b), min(1 / mp.sqrt(a), mp.one)

    def chart(self, t: mpf) -> mpf:
        """An increasing map from the real line onto the support, for root finding."""
        if self.family == "Beta":
            return (self.lower or 0) + ((self.upper or 1) - (self.lower or 0)) / (1 + mp.exp(-t))
        if self.lower is not None and self.upper is not None:
            return self.lower + (self.upper - self.lower) / (1 + mp.exp(-t))
        if self.family in REAL_LINE:
            loc, scale = self.theta[-2:]
            if self.lower is not None:
                return self.lower + (scale + abs(self.lower - loc)) * mp.exp(t)
            if self.upper is not None:
                return self.upper - (scale + abs(self.upper - loc)) * mp.exp(-t)
            return loc + scale * mp.sinh(t + 0.125)
        centre, spread = self.centre()
        if self.lower is not None:
            return self.lower * (1 + mp.exp(t)) ** spread
        if self.upper is not None:
            return self.upper / (1 + mp.exp(-t)) ** spread
        return mp.exp(centre + spread * t)

    def solve(self, log_odds: mpf) -> mpf | None:
        """The x with these log odds, or None when float64 cannot usefully hold it."""
        lo, hi, t, reach = -mp.inf, mp.inf, mp.zero, mp.one
        for _ in range(300):
            x = self.chart(t)
            if self.family == "Beta" and 1 - x < 1e-40:
                return None
            miss = self.log_odds(x) - log_odds
            huge = abs(x) > 1e300 and miss * x < 0
            tiny = self.family not in REAL_LINE and x < 1e-300 and miss > 0
            near_one = self.family == "Beta" and 1 - x < 1e-20 and miss < 0
            if huge or tiny or near_one:
                return None
            if abs(miss) < 1e-36:
                return x if 1e-300 < abs(x) < 1e300 else None
            lo, hi = (t, hi) if miss < 0 else (lo, t)
            slope = self.odds_slope(x) * (self.chart(t + 1e-20) - x) / 1e-20
            if slope == 0:
                return None
            step = -miss / slope
            if mp.isinf(hi - lo):
                t += max(-reach, min(reach, step))
                reach *= 2
            else:
                inside = lo < t + step < hi and abs(miss) < 10 + abs(log_odds)
                t = t + step if inside else (lo + hi) / 2
        raise ArithmeticError(f"no quantile found for {self} at log odds {log_odds}")


def logit(p: mpf) -> mpf:
    return mp.log(p) - mp.log1p(-p)


def evaluate(dist: Dist, fn: str, x: mpf, wrt: str, root: mpf) -> mpf:
    """The answer to one case. For quantiles, root is already within 1e-11 of it."""
    if fn == "grad_log_prob":
        return dist.partial(wrt, lambda d: d.log_prob(x))
    if not fn.endswith("quantile"):
        return getattr(dist, fn)(x)
    q = root - (dist.log_odds(root) - logit(x)) / dist.odds_slope(root)
    if fn == "quantile":
        return q
    if wrt == "loc" and dist.family in REAL_LINE:
        # Shifting loc and the bounds together shifts q. A step in loc would be lost in a huge q.
        bounds = [name for name in dist.inputs() if name in ("lower", "upper")]
        return 1 - mp.fsum(evaluate(dist, fn, x, name, root) for name in bounds)
    return -dist.partial(wrt, lambda d: d.log_odds(q)) / dist.odds_slope(q)


def make_case(dist: Dist, tier: str, fn: str, x: float, wrt: str, root: mpf) -> Case | str:
    """A case, or the reason for leaving it out."""
    exact = evaluate(dist, fn, mpf(x), wrt, root)
    if not 1e-305 < abs(exact) < 1e305:
        return "out of range"
    value = float(exact)
    lazy = [0] if wrt else [dist.lower, dist.upper] if fn == "quantile" else []
    if any(v is not None and abs(v - value) < 100 * tolerance(fn, value) for v in lazy):
        return "trivial"
    nudged = [(dist, mpf(x) + math.ulp(x))]
    nudged += [(dist.moved(n, math.ulp(float(v))), mpf(x)) for n, v in dist.inputs().items()]
    if any(abs(evaluate(d, fn, y, wrt, root) / exact - 1) >= MAX_SENSITIVITY for d, y in nudged):
        return "ill-conditioned"
    return {
        "family": dist.family,
        "params": dict(zip(PARAMS[dist.family], map(float, dist.theta), strict=True)),
        "lower": None if dist.lower is None else float(dist.lower),
        "upper": None if dist.upper is None else float(dist.upper),
        "fn": fn,
        **({"wrt": wrt} if wrt else {}),
        "x": x,
        "value": value,
        "tier": tier,
    }


# Choosing the cases


def rounded(x: mpf | float, digits: int) -> float:
    return float(f"{float(x):.{digits}g}")


def make_dist(
    family: str, theta: list[float], lower: float | None = None, upper: float | None = None
) -> Dist:
    bounds = [None if v is None else mpf(v) for v in (lower, upper)]
    return Dist(family, tuple(map(mpf, theta)), *bounds)


class Sampler:
    """Draws the distributions and the points at which they are evaluated."""

    def __init__(self, seed: int) -> None:
        self.rng = random.Random(seed)
        self.exact_anchors = seed == ANCHOR_SEED

    def between(self, low: float, high: float) -> float:
        return rounded(math.exp(self.rng.uniform(math.log(low), math.log(high))), 3)

    def base(self, family: str, **ranges: tuple[float, float]) -> Dist:
        def draw(name: str) -> float:
            if name == "loc":
                return rounded(self.rng.uniform(-1.5, 1.5), 3)
            usual = {"scale": (0.5, 3), "rate": (0.3, 3), "df": (2, 30)}.get(name, (0.6, 12))
            return self.between(*ranges.get(name, usual))

        return make_dist(family, [draw(name) for name in PARAMS[family]])

    def odd_shapes(self, family: str) -> list[Dist]:
        small, large = (0.01, 0.03), (3e3, 1e4)
        if family == "Beta":
            pairs = [(small, small), (large, large), (small, large), (large, (0.6, 12))]
            return [self.base(family, a=a, b=b) for a, b in pairs]
        names = [name for name in PARAMS[family] if name in ("shape", "df")]
        return [self.base(family, **{name: size}) for name in names for size in (small, large)]

    def cut(self, base: Dist, low: float | None, high: float | None) -> Dist | None:
        """Truncate at two log odds; None if the bounds are too large or small to use."""
        bounds: list[float | None] = []
        for odds in (low, high):
            x = None if odds is None else base.solve(mpf(odds))
            if odds is not None and (x is None or not 1e-100 < abs(x) < 1e100):
                return None
            if x is not None and base.family == "Beta" and x > 0.999:
                return None
            bounds.append(None if x is None else rounded(x, 7))
        return make_dist(base.family, list(base.theta), *bounds)

    def tail_cut(self, family: str, depth: float, two_sided: bool) -> Dist:
        """Truncate to a tail at log odds near depth, or as deep as the family allows."""
        base = self.base(family, a=(100, 900), b=(100, 900))
        depth *= self.rng.uniform(1, 1.3)
        while True:
            far = depth + math.copysign(3, depth) if two_sided else None
            dist = self.cut(base, depth, far) if depth > 0 else self.cut(base, far, depth)
            if dist is not None:
                return dist
            depth /= 2

    def narrow(self, family: str) -> Dist:
        """A window of width 1e-9. It is well conditioned only close to zero."""
        start = self.between(1e-9, 1e-8) if family in REAL_LINE else self.between(2e-6, 8e-6)
        base = self.base(family, shape=(0.01, 0.1), a=(0.01, 0.1))
        return replace(base, lower=mpf(start), upper=mpf(start + 1e-9))

    def anchors(self) -> Iterator[tuple[Dist, str]]:
        named: list[tuple[str, list[float], float | None, float | None, str]] = [
            ("Beta", [10, 10], 0.35, 0.6, "ordinary"),
            ("Normal", [0, 1], 38, 39, "extreme"),
            ("Normal", [0, 1], -39, -38, "extreme"),
            ("Gamma", [2, 1], 800, None, "extreme"),
            ("Beta", [500, 500], 0.01, 0.02, "extreme"),
            ("Gamma", [0.01, 0.01], None, None, "extreme"),
            ("Gamma", [1e4, 1], None, None, "extreme"),
        ]
        for family, theta, lower, upper, tier in named:
            if not self.exact_anchors:
                theta = [rounded(v * self.rng.uniform(0.85, 0.99), 4) for v in theta]
            yield make_dist(family, theta, lower, upper), tier

    def distributions(self) -> Iterator[tuple[Dist, str]]:
        yield from self.anchors()
        for family in PARAMS:
            yield self.base(family), "ordinary"
            yield self.base(family), "ordinary"
            for low, high in ((-1, 1), (-1, None), (None, 1)):
                odds = [None if s is None else s * self.rng.uniform(0.2, 2) for s in (low, high)]
                while (dist := self.cut(self.base(family), *odds)) is None:
                    pass
                yield dist, "ordinary"
            yield self.base(family), "extreme"
            for base in self.odd_shapes(family):
                yield base, "extreme"
                if (dist := self.cut(base, -1.0, -0.1)) is not None:
                    yield dist, "extreme"
            first = self.rng.random() < 0.5
            for depth, two_sided in (
                (40, first),
                (800, not first),
                (-40, not first),
                (-800, first),
            ):
                yield self.tail_cut(family, depth, two_sided), "extreme"
            yield self.narrow(family), "extreme"

    def questions(self, dist: Dist, tier: str) -> Iterator[tuple[mpf, float | None, list[str]]]:
        """(log odds, probability if float64 can hold it, functions to ask for) per point."""
        values = ["log_prob", "log_cdf", "log_sf", "quantile"]
        grads = ["grad_log_prob", "grad_quantile"]
        low, high = (rounded(self.rng.uniform(*r), 3) for r in ((0.02, 0.5), (0.5, 0.98)))
        if tier == "ordinary" or dist.lower is not None or dist.upper is not None:
            fns = self.rng.sample(values, 4)
            yield logit(mpf(low)), low, fns[:3] + grads
            yield logit(mpf(high)), high, fns[2:] + self.rng.sample(grads, 2)[: 1 + (high > 0.7)]
            return
        rare = 10.0 ** -self.rng.randint(12, 60)
        body = self.rng.choice([low, high])
        yield logit(mpf(body)), body, values + grads
        yield logit(mpf(rare)), rare, values + grads[1:]
        yield logit(mpf(1e-300)), 1e-300, ["log_prob", "log_cdf", "quantile"]
        yield logit(mpf(0.9999)), 0.9999, ["quantile"]
        yield mpf(self.rng.uniform(40, 300)), None, ["log_cdf", "log_sf", "grad_log_prob"]
        yield mpf(self.rng.uniform(800, 3000)), None, ["log_sf"]
        yield -mpf(self.rng.uniform(800, 3000)), None, ["log_cdf"]


def generate(seed: int) -> tuple[list[Case], Counter[str]]:
    sampler, cases, dropped = Sampler(seed), [], Counter[str]()
    for dist, tier in sampler.distributions():
        names = list(dist.inputs())
        turn = {fn: sampler.rng.randrange(60) for fn in ("grad_log_prob", "grad_quantile")}
        for odds, p, fns in sampler.questions(dist, tier):
            root = dist.solve(odds)
            if root is None or (dist.family == "Beta" and root > 1 - 1e-9):
                dropped["out of range"] += len(fns)
                continue
            for fn in fns:
                wrt = ""
                if fn in turn:
                    turn[fn] += 1
                    wrt = names[turn[fn] % len(names)]
                x = p if p is not None and fn.endswith("quantile") else rounded(root, 11)
                result = make_case(dist, tier, fn, x, wrt, root)
                if isinstance(result, str):
                    dropped[result] += 1
                else:
                    cases.append(result)
    return cases, dropped


def main() -> None:
    parser = argparse.ArgumentParser(description="Write high-precision reference cases.")
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    cases, dropped = generate(args.seed)
    lines = [json.dumps(case, separators=(",", ":"), allow_nan=False) for case in cases]
    args.out.write_text("[\n" + ",\n".join(lines) + "\n]\n")
    print(f"{len(cases)} cases, {args.out.stat().st_size} bytes; left out: {dict(dropped)}")


if __name__ == "__main__":
    main()
