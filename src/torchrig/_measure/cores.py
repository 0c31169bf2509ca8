"""How many cores this process may use, and how many of those other programs leave."""

from __future__ import annotations

import os

import psutil

_WATCH_S = 0.2


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def idle_cores() -> float:
    """Ask while the user's program is not running."""
    loads = psutil.cpu_percent(_WATCH_S, percpu=True)
    usable = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(len(loads))
    idle = [1 - load / 100 for core, load in enumerate(loads) if core in usable]
    return sum(idle) if idle else usable_cores()
