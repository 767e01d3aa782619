"""The time that JAX spends tracing and compiling, which it does inside a first call."""

_spans: list[tuple[float, float]] = []


def listen(event: str, start: float, end: float, **_) -> None:
    """For ``jax.monitoring.register_event_time_span_listener``."""
    if event.startswith("/jax/core/compile/"):
        _spans.append((start, end))


def take() -> float:
    """The seconds since the last call. Spans nest and overlap, and count once."""
    total = reached = 0.0
    for start, end in sorted(_spans):
        total += max(0.0, end - max(start, reached))
        reached = max(reached, end)
    _spans.clear()
    return total
