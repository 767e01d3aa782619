"""Warm-up: a policy that chooses stages on the host, and what the device learns from each."""
