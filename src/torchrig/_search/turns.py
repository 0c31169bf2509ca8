"""Running programs side by side, and pausing all but one while it is timed.

The turn is a lock file, so the searches of one user on one machine pause for each other too. Each holds a second lock
while its programs may run, and a turn begins when the others have let go of theirs.
"""

from __future__ import annotations

import contextlib
import getpass
import glob
import os
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Any, Generic, TypeVar

import filelock

from .._measure.supervision import SUPERVISION, Supervision

LOCK_VARIABLE = "TORCHRIG_TURN_LOCK"
_WATCH_S = 0.1
_SETTLE_S = 0.25  # For other searches to see that the turn is taken.
_MAX_SETTLE_S = 10  # For them to pause their programs. One may itself have been stopped, as by Ctrl+Z.
_POLL_S = 0.01
_LONG_WAIT_S = 60
_Result = TypeVar("_Result")


def lock_path() -> Path:
    """Return the lock's file. It is not under the home folder, which several machines may share."""
    user = os.getuid() if hasattr(os, "getuid") else getpass.getuser()
    return Path(os.environ.get(LOCK_VARIABLE) or Path(tempfile.gettempdir(), f"torchrig-held-turn-{user}.lock"))


def wait_until(is_over: Callable[[], object]) -> None:
    """Wait in short sleeps, which Ctrl+C can break on Windows too."""
    while not is_over():
        time.sleep(_POLL_S)


class Job(Generic[_Result]):
    """A function that launches programs, in a thread of its own."""

    def __init__(self, work: Callable[[], _Result]) -> None:
        self.supervision = Supervision()
        self.future: Future[_Result] = Future()
        self._thread = threading.Thread(target=self._run, args=(work,), daemon=True)
        self._thread.start()

    def cancel(self) -> None:
        self.supervision.cancel()
        self._thread.join()

    def _run(self, work: Callable[[], _Result]) -> None:
        SUPERVISION.set(self.supervision)
        try:
            self.future.set_result(work())
        except BaseException as error:  # It is raised again where the result is asked for.
            self.future.set_exception(error)


class Turns:
    """Owns a search's running programs. None outlives its `with` block."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._own = Supervision()  # Of what the calling thread launches itself.
        self._jobs: list[Job[Any]] = []
        self._parked: set[Job[Any]] = set()
        self._timed: Job[Any] | None = None
        self._has_turn = self._is_others_turn = False
        self._running = filelock.FileLock(f"{lock_path()}.{uuid.uuid4().hex}.running", thread_local=False)
        self._mutex = threading.Lock()
        self._closed = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> Turns:
        self._token = SUPERVISION.set(self._own)
        self._watcher.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._watcher.join()
        self._own.resume()
        SUPERVISION.reset(self._token)
        for job in self._jobs:
            job.cancel()
        self._running.release()
        with contextlib.suppress(OSError):
            os.unlink(self._running.lock_file)

    def start(self, work: Callable[[], _Result]) -> Job[_Result]:
        job = Job(work)
        self._jobs = [other for other in self._jobs if not other.future.done()] + [job]
        return job

    def park(self, job: Job[Any]) -> None:
        """Pause a job but for its own turns. Its data loaders would otherwise work ahead, and flatter it."""
        self._parked.add(job)
        self._settle()

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """Take the turn. In the block only the calling thread's programs run, and the job that is given the turn."""
        lock = filelock.FileLock(lock_path())
        wait_until(lambda: _took(lock))
        try:
            self._has_turn = True
            self._settle()
            time.sleep(_SETTLE_S)
            _wait_for_others_to_pause()
            yield
        finally:
            lock.release()
            self._has_turn, self._is_others_turn, self._timed = False, False, None
            self._settle()

    def give_turn(self, job: Job[Any]) -> None:
        self._timed = job
        self._settle()

    def _settle(self) -> None:
        with self._mutex:
            is_free = not (self._has_turn or self._is_others_turn)
            runs = {self._own: self._has_turn or is_free}
            for job in self._jobs:
                runs[job.supervision] = job is self._timed or (is_free and job not in self._parked)
            for supervision in sorted(runs, key=runs.__getitem__):  # Pausing comes first.
                (supervision.resume if runs[supervision] else supervision.pause)()
            if not is_free:
                self._running.release()
            elif not self._running.is_locked:
                with contextlib.suppress(OSError):  # `alone` reports a lock that cannot be made.
                    _took(self._running)

    def _watch(self) -> None:
        lock, waits = filelock.FileLock(lock_path()), 0
        while not self._closed.wait(_WATCH_S):
            if not self._has_turn:
                with contextlib.suppress(OSError):  # `alone` reports a lock that cannot be made.
                    is_free = _took(lock)
                    if not (is_free or self._is_others_turn):  # Another search may only have been looking too.
                        time.sleep(_POLL_S)
                        is_free = _took(lock)
                    lock.release()
                    self._is_others_turn = not (is_free or self._has_turn)
            waits = waits + 1 if self._is_others_turn and not self._has_turn else 0
            if waits == round(_LONG_WAIT_S / _WATCH_S):
                self._say(f"Waiting for another search, which holds {lock_path()}")
            self._settle()


def _wait_for_others_to_pause() -> None:
    deadline = time.monotonic() + _MAX_SETTLE_S
    for path in glob.glob(f"{glob.escape(str(lock_path()))}.*.running"):
        with contextlib.suppress(OSError):
            with filelock.FileLock(path, timeout=max(0, deadline - time.monotonic())):
                pass
            os.unlink(path)  # Its search may have been killed. If not, it makes the file again.


def _took(lock: filelock.BaseFileLock) -> bool:
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        return False
    return True
