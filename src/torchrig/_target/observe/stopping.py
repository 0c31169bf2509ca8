"""Stopping the program from inside, once enough has been seen."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from typing import NoReturn

from ..hold.layout import STOPPED

_GRACE_S = 20
_asked = threading.Event()
_notes: list[str] = []


def note_stop_in(held_writes: str) -> None:
    """Have a stop noted beside the held writes, which are then not those of a whole run."""
    _notes.append(os.path.join(held_writes, STOPPED))


def stop_program() -> NoReturn:
    """Ask the program to exit with 0, so that it can clean up. If it does not, end its process."""
    for note in _notes:
        with open(note, "ab") as stopped:
            stopped.write(b"%d\n" % os.getpid())
    if _asked.is_set() or threading.current_thread() is not threading.main_thread():
        _exit_now()  # The program caught the first request, or would not hear this one.
    _asked.set()
    watchdog = threading.Timer(_GRACE_S, _exit_now)
    watchdog.daemon = True
    watchdog.start()
    raise SystemExit(0)


def _exit_now() -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    os._exit(0)
