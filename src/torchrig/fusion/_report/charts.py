"""The geometry of the page's two charts, in percent for the bars and in SVG units for the plot."""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass
from typing import NamedTuple

from ..._format import size_text
from .._comparison import Row

WIDTH = 560
_MAX_BARS = 8  # On each side.
_PLOT_LEFT, _PLOT_RIGHT, _PLOT_TOP, _PLOT_BOTTOM = 58, 540, 16, 280


@dataclass(frozen=True)
class Mark:
    number: int  # Of its row in the table.
    row: Row
    x: float
    y: float
    size: float  # The dot's radius.


class Saving(NamedTuple):
    number: int
    row: Row
    left: float
    width: float


@dataclass(frozen=True)
class Bars:
    marks: list[Saving]
    zero: float
    omitted: int


@dataclass(frozen=True)
class Plot:
    device: str
    marks: list[Mark]
    peak: float
    peak_y: float
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    left: float = _PLOT_LEFT
    right: float = _PLOT_RIGHT
    top: float = _PLOT_TOP
    bottom: float = _PLOT_BOTTOM


class _Point(NamedTuple):
    number: int
    row: Row
    n_bytes: int
    gb_per_s: float
    total_us: float


def saving_bars(kernels: list[Row]) -> Bars | None:
    """Lay out a bar for each of the worst losses, then for each of the largest gains."""
    savings = [(row.saved_us, number) for number, row in enumerate(kernels) if row.saved_us]
    ranked = sorted(savings, key=operator.itemgetter(0))
    losses = [(saved, number) for saved, number in ranked if saved < 0][:_MAX_BARS]
    gains = [(saved, number) for saved, number in reversed(ranked) if saved > 0]
    shown = losses + gains[: 2 * _MAX_BARS - len(losses)]
    if not shown:
        return None
    low, high = min(0, ranked[0][0]), max(0, ranked[-1][0])
    scale = 100 / (high - low)
    marks = [
        Saving(number, kernels[number], (min(0, saved) - low) * scale, abs(saved) * scale) for saved, number in shown
    ]
    return Bars(marks, -low * scale, len(ranked) - len(shown))


def bandwidth_plot(kernels: list[Row], device: str, peak: float) -> Plot | None:
    """Lay out a dot for each kernel of one device: its bytes against its speed, and larger the more time it takes."""
    points = [
        _Point(number, row, row.bytes_moved, row.gb_per_s, row.total_us)
        for number, row in enumerate(kernels)
        if row.device == device and row.bytes_moved and row.gb_per_s is not None and row.fused_us
    ]
    if not points:
        return None
    first = math.floor(math.log10(min(point.n_bytes for point in points)))
    last = math.floor(math.log10(max(point.n_bytes for point in points))) + 1
    highest = 1.08 * max(peak, *(point.gb_per_s for point in points))
    step = 10 ** math.floor(math.log10(highest / 2))
    step *= next(factor for factor in (1, 2, 5) if highest / (step * factor) <= 6)

    def x(power: float) -> float:
        return _PLOT_LEFT + (power - first) / (last - first) * (_PLOT_RIGHT - _PLOT_LEFT)

    def y(gb_per_s: float) -> float:
        return _PLOT_BOTTOM - gb_per_s / highest * (_PLOT_BOTTOM - _PLOT_TOP)

    longest = max(point.total_us for point in points)
    marks = [
        Mark(number, row, x(math.log10(n_bytes)), y(speed), 3 + 9 * math.sqrt(time / longest))
        for number, row, n_bytes, speed, time in sorted(points, key=lambda point: -point.total_us)
    ]
    x_ticks = [(x(power), size_text(10**power, decimals=0)) for power in range(first, last + 1)]
    y_ticks = [(y(count * step), f"{count * step:,g}") for count in range(int(highest / step) + 1)]
    return Plot(device, marks, peak, y(peak), x_ticks, y_ticks)
