"""Special functions in log space."""
