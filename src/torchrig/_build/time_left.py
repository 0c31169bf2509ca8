"""How long a build will yet take, from the pace of its finished steps."""

from __future__ import annotations

_MIN_STEPS = 3
_MIN_S = 30  # The first steps of a build say little of the rest.


class TimeLeft:
    """The clock starts at the first count, since what comes before it, such as configuring, is not repeated."""

    def __init__(self) -> None:
        self._first: tuple[float, int] | None = None

    def estimate_s(self, now_s: float, done: int, total: int | None) -> float | None:
        """Note a count, and estimate from all so far. None while there is too little to go by."""
        self._first = self._first or (now_s, done)
        elapsed_s, steps = now_s - self._first[0], done - self._first[1]
        if total is None or done >= total or steps < _MIN_STEPS or elapsed_s < _MIN_S:
            return None
        return (total - done) * elapsed_s / steps


def duration_text(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"


def time_left_text(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"about {duration_text(seconds)} left" if seconds >= 100 else "under 2 min left"
