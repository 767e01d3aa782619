"""Pytrees, argument checks and precision: what every other layer stands on."""
