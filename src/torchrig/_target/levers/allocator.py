"""The settings of the C library's allocator, from which torch takes the memory of tensors on a CPU."""

from __future__ import annotations

import ctypes
import platform

from .machine import warn

# From glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


def keep_freed_memory() -> None:
    if platform.system() != "Linux" or platform.libc_ver()[0] != "glibc":
        warn("keep_freed_memory is left out, since it needs Linux with glibc")
        return
    set_option = ctypes.CDLL(None).mallopt
    set_option(_M_MMAP_THRESHOLD, 32 * 2**20)  # The most that it takes. A larger block is given back when it is freed.
    set_option(_M_TRIM_THRESHOLD, 2**30)
