"""Device time from CUDA events, for a torch whose profiler sees no kernels.

Events around a plain call would measure the Python launch. So a spinning kernel holds the stream while the host queues
a burst of calls, which then run back to back.
"""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from typing import Any, Callable

import torch

from .cases import Case, TimingError

_BURST_US = 300  # Long enough to hide the events' own cost, and short enough for the driver's queue of launches.
_MAX_CALLS = 32
_FIRST_HOLD_CYCLES = 2**20  # About half a millisecond. It doubles until the host stays ahead.
_MAX_HOLD_CYCLES = 2**29
# Events also count the idle gap between two launches, which the profiler does not. That gap is the time from one tiny
# kernel to the next, less about what the profiler gives such a kernel.
_TINY_KERNEL_US = 1.0


def event_samples(cases: Sequence[Case], order: Sequence[int], tiny_kernel: Callable[[], object]) -> list[float]:
    """A sample, in microseconds, for each index in `order`."""
    clock = _HeldStream()
    tiny_in_burst_us, tiny_alone_us = (
        statistics.median(clock.us_per_call(Case(tiny_kernel, restore), _MAX_CALLS) for _ in range(5))
        for restore in (None, tiny_kernel)
    )
    bursts = [_burst_length(clock, case) for case in cases]

    def sample(case: Case, calls: int) -> float:
        us, tiny_us = clock.us_per_call(case, calls), tiny_alone_us if case.restore else tiny_in_burst_us
        gap_us = max(0.0, tiny_us - _TINY_KERNEL_US)
        return 0.0 if us < tiny_us / 2 and case.restore is None else max(us - gap_us, _TINY_KERNEL_US)

    return [sample(cases[index], bursts[index]) for index in order]


def _burst_length(clock: _HeldStream, case: Case) -> int:
    return max(1, min(_MAX_CALLS, round(_BURST_US / max(clock.us_per_call(case, 1), 1.0))))


class _HeldStream:
    def __init__(self) -> None:
        self._pairs = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(_MAX_CALLS)]
        self._events_us = 0.0
        self._events_us = statistics.median(self.us_per_call(Case(lambda: None), 1) for _ in range(5))

    def us_per_call(self, case: Case, calls: int) -> float:
        # A restore stays outside the events. Timed apart, it would find more in the cache, and too little be taken off.
        pairs, calls_each = (self._pairs[:calls], 1) if case.restore else (self._pairs[:1], calls)
        cycles = _FIRST_HOLD_CYCLES
        while not _queued_in_time(case, pairs, calls_each, cycles):
            if (cycles := 2 * cycles) > _MAX_HOLD_CYCLES:
                raise TimingError("it makes the host wait for the GPU, so CUDA events cannot time it")
        return sum(1e3 * float(start.elapsed_time(end)) - self._events_us for start, end in pairs) / calls


def _queued_in_time(case: Case, pairs: list[list[Any]], calls_each: int, cycles: int) -> bool:
    """Run one burst. Returns whether all of it was queued before the GPU began, so that it holds no idle time."""
    torch.cuda._sleep(cycles)
    for _ in range(2):  # As under the profiler, the L2 cache is warm.
        case.reset_and_run()
    for start, end in pairs:
        case.reset()
        start.record()
        for _ in range(calls_each):
            case.run()
        end.record()
    end.query()  # Windows holds launches back until something asks about them.
    in_time = not pairs[0][0].query()
    end.synchronize()
    return in_time
