"""A mean curve that every library's model shares. ``xp`` is its module of array functions."""

DOSE = 300


def log_concentration(log_absorption, log_clearance, log_volume, hours, xp):
    """In one compartment, after one oral dose."""
    absorption, elimination = xp.exp(log_absorption), xp.exp(log_clearance - log_volume)
    gap = absorption - elimination
    rise = -xp.expm1(-gap * hours) / gap
    return xp.log(DOSE * rise) + log_absorption - log_volume - elimination * hours
