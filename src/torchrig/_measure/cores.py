"""How many of the cores that this process may use are left by other programs."""

from __future__ import annotations

import os

import psutil

from .._process import usable_cores

_WATCH_S = 0.2


def idle_cores() -> float:
    """Ask while the user's program is not running."""
    loads = psutil.cpu_percent(_WATCH_S, percpu=True)
    usable = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(len(loads))
    idle = [1 - load / 100 for core, load in enumerate(loads) if core in usable]
    return sum(idle) if idle else usable_cores()
