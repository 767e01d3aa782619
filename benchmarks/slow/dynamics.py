"""The differential equations, in arithmetic alone, so that every library solves them alike."""

LORENZ_STEP = 0.02
STEPS_A_YEAR = 4
# Where peers start. From the prior, some of their chains get caught in a minor mode.
ROUGH_RATES = (0.5, 0.03, 0.8, 0.03)


def lorenz_step(a, b, c):
    """One Euler step of the Lorenz system, without its noise."""
    drift = 10 * (b - a), a * (28 - c) - b, a * b - 8 / 3 * c
    return [x + LORENZ_STEP * slope for x, slope in zip((a, b, c), drift, strict=True)]


def predation_step(log_prey, log_predators, theta, exp):
    """One Runge-Kutta step of the Lotka-Volterra equations. Logs keep the populations positive."""
    h = 1 / STEPS_A_YEAR

    def slopes(du, dv):
        prey, predators = exp(log_prey + du), exp(log_predators + dv)
        return theta[0] - theta[1] * predators, theta[3] * prey - theta[2]

    u1, v1 = slopes(0.0, 0.0)
    u2, v2 = slopes(h / 2 * u1, h / 2 * v1)
    u3, v3 = slopes(h / 2 * u2, h / 2 * v2)
    u4, v4 = slopes(h * u3, h * v3)
    return (
        log_prey + h / 6 * (u1 + 2 * u2 + 2 * u3 + u4),
        log_predators + h / 6 * (v1 + 2 * v2 + 2 * v3 + v4),
    )
