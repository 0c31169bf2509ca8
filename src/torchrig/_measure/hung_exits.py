"""Ending the processes that torchrig has stopped, but that hang in a native library's clean-up.

Their own watchdog is a Python thread, which is gone by then.
"""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

_GRACE_S = 30  # More than their own watchdog gives them.
_POLL_S = 1


@contextlib.contextmanager
def ending_hung_exits(note: Path) -> Iterator[threading.Event]:
    """Watch those of our descendants that add their id to `note`. The event is set if one has to be killed."""
    is_over, has_killed = threading.Event(), threading.Event()

    def watch() -> None:
        stopped_at: dict[int, float] = {}
        while not is_over.wait(_POLL_S):
            with contextlib.suppress(OSError, psutil.Error):
                for pid in map(int, note.read_bytes().split()):
                    stopped_at.setdefault(pid, time.monotonic())
                late = {pid for pid, at in stopped_at.items() if time.monotonic() - at > _GRACE_S}
                for process in psutil.Process().children(recursive=True) if late else ():
                    if process.pid in late and process.status() != psutil.STATUS_ZOMBIE:
                        has_killed.set()
                        process.kill()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield has_killed
    finally:
        is_over.set()
        watcher.join()
