"""A profile as one HTML page, which needs no other file and no network."""

from __future__ import annotations

from pathlib import Path

from ..._causes.catalogue import cause
from ..._reports.pages import Bar, render_page
from .._profile import PartTime, Profile
from . import text

_MAX_HEIGHT = 3  # Times the median step. Warm-up can take a thousand times as long, and would flatten the rest.


def page_text(profile: Profile) -> str:
    longest_ms = max(profile.steps_ms, default=profile.step_ms)
    return render_page(
        Path(__file__).parent,
        "profile.html",
        profile=profile,
        wording=text,
        cause=cause,
        bars=step_bars(profile),
        height_ms=min(max(longest_ms, profile.step_ms), _MAX_HEIGHT * profile.step_ms),
    )


def step_bars(profile: Profile) -> list[Bar]:
    def pieces(parts: list[PartTime]) -> list[tuple[str, float]]:
        return [(part.name, part.ms) for part in parts]

    bars = [Bar(f"Rank {row.rank}", pieces(row.parts)) for row in profile.ranks]
    bars = bars or [Bar("Step", pieces(profile.parts))]
    if profile.device_busy_ms is not None:
        bars.append(Bar("GPU busy", [("busy", profile.device_busy_ms)]))
    if profile.payoff is not None:  # Timed in turns, and so comparable with each other more than with the step.
        bars.append(Bar("Compiled", [("compiled", profile.payoff.compiled_ms)]))
        bars.append(Bar("Eager", [("eager", profile.payoff.eager_ms)]))
    return bars
