"""Telling rounding from a fault, for one value.

A value may be as far from eager's as a floor for its precision allows. Past that, the yardstick is eager's own error
against a more precise reference: a value that is several times as far from eager is also further from that reference
than eager is. The last resort is what eager itself gives when its close decisions go the other way.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from .._target.accuracy.record import EPSILON, Distance, Precision
from ._results import Difference, Verdict

# Shares of a value's size. Long sums, fast approximations and constants in float32 stay below them.
FLOORS: dict[Precision, float] = {"float64": 1e-6, "float32": 1e-4, "tf32": 4e-3, "float16": 4e-3, "bfloat16": 1.6e-2}
_UPDATE_FLOOR = 1e-3  # A fused or compiled Adam works out `1 - beta ** step` in float32.
_TIMES_EAGER = 4
_TIMES_EAGER_IF_FEW, _FEW = 10, 256  # The errors of a few elements vary more.
# A compiled softmax over a vocabulary sums less exactly than eager's, and a trained model's gradients magnify that.
_TIMES_LONG_SUMS, _MAX_LONG_SUMS = 100, 5e-3
_TIMES_TIES = 1.5  # That run tips every close decision, and a real one only some.
_PEAK_SLACK = 3  # The largest of many errors, against the largest element.
_ROUNDINGS = 2  # Of the stored value, which an update in place may always be off by.
_ALIGNED, _SCATTERED = 0.9, 0.2  # Cosines between a difference and its value.
_MAX_LOWERED = 0.5  # What a lower precision can be blamed for.
_ALL_NOISE = 0.3  # Eager's own error, as a share of the value.
_UNREPEATABLE = 0.3  # If eager's own output moves this far, agreement with it says nothing.
_INNER = ("gradient", "buffer")  # Sums whose terms cancel, which magnifies what a lower precision does to each.


@dataclass(frozen=True, kw_only=True)
class Yardstick:
    precision: Precision
    lowered_from: Precision | None = None  # Eager's precision, if that is higher.
    precise: Sequence[Distance] | None = None  # Of the reference from eager: for this value, in calls like this one.
    ties: Distance | None = None
    again: Distance | None = None  # Of a second eager run from the first.
    least_scale: float = 0.0  # For a value that should be zero, such as the gradient of a bias before a norm.
    is_update: bool = False  # An optimizer's.
    has_overflow: bool = False  # In float16, as GradScaler provokes it.
    is_final: bool = False  # Every reference has run. Until then, only a wrong value asks for the next one.


def judge(distance: Distance, yardstick: Yardstick) -> Difference:
    scale = max(distance.scale, yardstick.least_scale) or distance.size or 1.0
    error = distance.size / scale
    eager_size = max((found.size for found in yardstick.precise or ()), default=0.0)
    eager_error = None if yardstick.precise is None else eager_size / scale
    allowed, allowed_peak = _allowed(distance, yardstick, scale)
    verdict, reason = _verdict(distance, yardstick, error, allowed / scale, allowed_peak)
    if verdict == "wrong" and _may_be_lowering(distance, yardstick, error):
        verdict, reason = "unknown", f"it is off by {_percent(error)}, which {yardstick.precision} alone may cause"
    if verdict == "rounding" and _is_scaled(distance, yardstick, error):
        allowed = FLOORS[yardstick.precision] * scale
        verdict, reason = (
            "wrong",
            f"is {_percent(error)} too {'large' if distance.alignment > 0 else 'small'} throughout",
        )
    is_output = distance.kind == "output" and not distance.is_whole and yardstick.ties is None
    if verdict == "rounding" and is_output and min(error, eager_error or 0.0) > _UNREPEATABLE and distance.count > _FEW:
        verdict, reason = "unknown", "eager's own result is nearly as far from a more precise one"
    spread = yardstick.again.size / scale if yardstick.again and distance.kind != "gradient" else 0.0
    if verdict != "wrong" and spread > max(_TIMES_EAGER * FLOORS[yardstick.precision], error / _TIMES_EAGER_IF_FEW):
        verdict, reason = "unknown", "eager's own result changes from one run to the next"
    has_numbers = not (distance.mismatch or distance.problem) and math.isfinite(error)
    return Difference(
        kind=distance.kind,
        name=distance.name,
        verdict=verdict,
        error=error if has_numbers and not (verdict == "wrong" and (distance.lost or distance.gained)) else None,
        reference_error=max(error - eager_error, 0.0) if has_numbers and eager_error is not None else None,
        eager_error=eager_error if has_numbers else None,
        allowed=allowed / scale if has_numbers else None,
        reason=reason,
    )


def _may_be_lowering(distance: Distance, yardstick: Yardstick, error: float) -> bool:
    """What a lower precision is allowed is worked out from a higher one, and not measured. Past it lies doubt."""
    is_numeric = not (distance.mismatch or distance.lost or distance.gained or distance.is_whole)
    is_unexplained = yardstick.is_final and distance.kind in _INNER
    return bool(yardstick.lowered_from) and is_unexplained and is_numeric and error <= _MAX_LOWERED


def _is_scaled(distance: Distance, yardstick: Yardstick, error: float) -> bool:
    """Whether a gradient is eager's times a factor. That shows even where ties scatter eager's own just as far."""
    if distance.kind != "gradient" or distance.count < _FEW or yardstick.lowered_from or not yardstick.precise:
        return False
    others = [*yardstick.precise, *([yardstick.ties] if yardstick.ties else [])]
    is_scattered = all(abs(found.alignment) < _SCATTERED for found in others)
    return is_scattered and abs(distance.alignment) > _ALIGNED and error > 2 * FLOORS[yardstick.precision]


def _allowed(distance: Distance, yardstick: Yardstick, scale: float) -> tuple[float, float]:
    """The size and the peak of a difference that rounding explains."""
    size = peak = 0.0
    peak_scale = max(distance.peak_scale, scale)
    if not distance.is_whole:
        floor = max(FLOORS[yardstick.precision], _UPDATE_FLOOR if yardstick.is_update else 0.0)
        size = max(floor * scale, _ROUNDINGS * distance.step)
        peak = max(_PEAK_SLACK * floor * peak_scale, _ROUNDINGS * distance.peak_step)
    times = _TIMES_EAGER_IF_FEW if distance.count < _FEW else _TIMES_EAGER
    higher = yardstick.lowered_from or yardstick.precision
    if yardstick.lowered_from == "tf32" and distance.kind in _INNER:  # TF32 leaves biases, sums and norms in float32.
        higher = "float32"
    growth = EPSILON[yardstick.precision] / EPSILON[higher]
    if yardstick.lowered_from and distance.kind == "buffer":
        # A running mean that has settled changes by little, yet its terms are rounded at their full size.
        size = max(size, min(growth * distance.step, _MAX_LOWERED * scale))
        peak = max(peak, min(growth * distance.peak_step, _MAX_LOWERED * peak_scale))
    for found in yardstick.precise or ():
        # A value that should be zero is nothing but rounding, and grows with it.
        limit = math.inf if found.size > _ALL_NOISE * distance.scale else _MAX_LOWERED
        size = max(size, times * found.size, min(growth * times * found.size, limit * scale))
        peak = max(peak, 2 * times * found.peak, min(growth * 2 * times * found.peak, limit * peak_scale))
        if distance.kind == "gradient":
            size = max(size, min(_TIMES_LONG_SUMS * found.size, _MAX_LONG_SUMS * scale))
            peak = max(peak, min(2 * _TIMES_LONG_SUMS * found.peak, _PEAK_SLACK * _MAX_LONG_SUMS * peak_scale))
    if (ties := yardstick.ties) is not None:
        size, peak = size + _TIMES_TIES * ties.size, peak + _TIMES_TIES * ties.peak
    return size, peak


def _verdict(
    distance: Distance, yardstick: Yardstick, error: float, allowed: float, allowed_peak: float
) -> tuple[Verdict, str | None]:
    others = [*(yardstick.precise or ()), *([yardstick.ties] if yardstick.ties else [])]
    if distance.problem:
        return "unknown", distance.problem
    if distance.mismatch:  # A shape or a gradient may come and go with a close decision.
        return ("rounding", None) if any(found.mismatch for found in others) else ("wrong", distance.mismatch)
    if distance.dtype and yardstick.lowered_from is None:
        return "wrong", distance.dtype
    if distance.lost + distance.gained:
        if yardstick.has_overflow:
            return "rounding", None
        if distance.lost + distance.gained > _TIMES_EAGER * max((it.lost + it.gained for it in others), default=0):
            what = "is NaN or infinite where eager's is not" if distance.lost else "is finite where eager's is not"
            return "wrong", f"{what}, in {_share(distance.lost or distance.gained, distance.count)}"
    if any(found.mismatch for found in others):
        return "rounding", None
    if not error <= allowed:
        if distance.is_whole:
            where = f" in {_share(round(error * distance.count), distance.count)}" if distance.count > 1 else ""
            return "wrong", f"differs from eager's{where}"
        return "wrong", f"is off by {_percent(error)}, where rounding explains {_percent(allowed)}"
    if distance.peak > allowed_peak:
        share = distance.peak / (distance.peak_scale or distance.peak)
        return "wrong", f"has elements that are off by {_percent(share)} of its largest"
    return "rounding", None


def _share(count: int, total: int) -> str:
    return f"{count:,} of {total:,} elements"


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.1 else f"{100 * share:.2g}%"
