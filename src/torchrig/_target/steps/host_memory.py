"""What Linux counts of this process's memory."""

from __future__ import annotations

import sys

if sys.platform == "linux":
    import resource


def page_faults() -> int:
    """Count the times so far that the process first touched a page of memory."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt if sys.platform == "linux" else 0


def peak_host_bytes() -> int | None:
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss if sys.platform == "linux" else None
