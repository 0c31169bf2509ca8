"""How many runs of a program fit on this machine at once."""

from __future__ import annotations

import psutil

from .._process import usable_cores
from .._target.steps.record import StepRecord

_MIN_RUNS, _MAX_RUNS = 3, 8
_CORES_EACH = 2
_COMPILER_BYTES = 2**30  # Of the host's memory, beside the program's own.
_CONTEXT_BYTES = 2**30  # Of the GPU's, for CUDA's context and libraries.
_GPU_HEADROOM = 2  # CUDA graphs and the allocator's cache hold more than the peak of what is in use.


def room_for(record: StepRecord, host_bytes: int, runs: int | None = None) -> int:
    """Return how many runs fit, by cores (or as `runs` says), by memory and by the GPU's memory."""
    if record.rank is not None:  # Two launches would meet at one port.
        return 1
    limits = [runs or max(_MIN_RUNS, min(_MAX_RUNS, usable_cores() // _CORES_EACH))]
    limits.append(psutil.virtual_memory().available // (host_bytes + _COMPILER_BYTES))
    if record.usable_gpu_bytes is not None:
        limits.append(record.usable_gpu_bytes // (_GPU_HEADROOM * (record.peak_memory_bytes or 0) + _CONTEXT_BYTES))
    return max(1, min(limits))
