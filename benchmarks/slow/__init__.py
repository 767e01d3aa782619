"""The slow posteriors: hierarchies, state spaces, fields and an ODE, where users wait."""
