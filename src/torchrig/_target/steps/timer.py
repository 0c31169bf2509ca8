"""From the calls that the hooks announce to timed steps, and to a record of them on disk."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib.util
import itertools
import json
import os
import sys
import threading
import time
import warnings
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import Callable

import torch

from ..._files import write_atomically
from .. import internals
from ..common.devices import device_name
from ..internals import step_hooks
from ..observe.stopping import stop_program
from . import pacing
from .anchor import AnchorFinder
from .clock import StepClock, used_gpu
from .host_memory import page_faults, peak_host_bytes
from .observer import Observer
from .record import Callee, Kind, Mode, Part, Schedule, Step, StepRecord, StepRequest
from .sites import site_of
from .turnstile import Turnstile

_MAX_STEPS = 4000  # That are kept.
_MAX_CALLEES = 512
_SAVE_EVERY_S = 2.0
_READ_EVERY_S = 0.02  # Reading a GPU's events cools the host's caches, which slows the next step.
_RANKS_WARM_UP, _RANKS_STEADY, _RANKS_COMPARED, _RANKS_OBSERVED = 10, 30, 25, 3
# While an optimizer has yet to step, the program may only be accumulating gradients or validating.
_MAX_STEPS_BEFORE_TRAINING = 1024


@dataclasses.dataclass
class _OpenCall:
    callee: Callee
    started: float


class StepTimer:
    def __init__(self, request: StepRequest) -> None:
        self.record = StepRecord(pid=os.getpid(), torch=str(torch.__version__))
        self.is_finding_modules = True
        self.on_new_step: Callable[[], None] = lambda: None
        self._expects_optimizer = False
        self._request = request
        self._finder = AnchorFinder(request.anchor)
        self._turnstile = Turnstile(request.turnstile) if request.turnstile else None
        self._clock = StepClock()
        self._callees: dict[Hashable, Callee] = {}
        self._open: list[_OpenCall] = []
        self._thread: int | None = None  # The one whose calls are open.
        self._step = Step("plain", is_warm_up=True)
        self._step_has_ended = False
        self._modes: Iterator[Mode] = iter(())
        self._eager = contextlib.ExitStack()
        self._observer: Observer | None = None
        self._compile_work = 0.0
        self._page_faults = 0
        self._saved_at = self._read_at = time.perf_counter()

    def is_inside(self, *kinds: Kind) -> bool:
        return any(call.callee.kind in kinds for call in self._open)

    def is_inside_compiled(self) -> bool:
        return any(call.callee.compiled for call in self._open)

    def expect_optimizer(self) -> None:
        self._expects_optimizer = True

    def enter(self, kind: Kind, key: Hashable, name: str, since: float, *, compiled: bool = False) -> bool:
        """Note that a call starts, whose hook began at `since`. Returns whether it counts, and so needs a `leave`."""
        if self.record.pid != os.getpid():  # A data loader's worker.
            return False
        if self.record.stopped:
            stop_program()  # It caught the first request.
        if self._open and self._thread != threading.get_ident():
            return False
        if (callee := self._callees.get((kind, key))) is None:
            if len(self._callees) >= _MAX_CALLEES:
                return False
            callee = self._callees[kind, key] = Callee(kind, name, site_of(sys._getframe()), compiled)
            self.record.callees.append(callee)
        callee.calls += 1
        self._step.compiled_calls += compiled
        self._thread = threading.get_ident()
        self._open.append(_OpenCall(callee, since))
        self._switch(since)
        return True

    def leave(self, succeeded: bool) -> None:
        """Note that the latest call has ended. If that ends the last step that is needed, stop the program."""
        since = time.perf_counter()
        call = self._open.pop()
        if (work := step_hooks.compile_work()) != self._compile_work:
            self._compile_work = work
            self._note_compiling((since - call.started) * 1e6)
        # A module that runs within another call, as a loss does in an optimizer's closure, makes no step of its own.
        if succeeded and (not self._open or call.callee.kind == "optimizer" or self._request.anchor):
            self._step_has_ended |= self._finder.ends_step(call.callee)
        if self._step_has_ended and not self.is_inside("forward") and not internals.is_capturing_cuda_graph():
            self._step_has_ended = False
            self._next_step(since)
        else:
            self._switch(since)

    def close(self) -> None:
        """Keep what there is, as the process ends."""
        if self.record.pid == os.getpid() and not self.record.stopped:
            with contextlib.suppress(RuntimeError):  # The program may have died of a CUDA error.
                self._read(wait=True)
                self._finish_observing()
                if self.record.steps:
                    self._look_for_unused_gpu()
            self.save()

    def save(self) -> None:
        self._note_device()
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            self.record.rank = torch.distributed.get_rank()
        path = Path(self._request.folder, f"steps-{self.record.pid}.json")
        write_atomically(path, json.dumps(dataclasses.asdict(self.record)).encode())
        self._saved_at = time.perf_counter()

    def _note_device(self) -> None:
        record = self.record
        if (gpu := self._clock.gpu) is not None and record.mode == "plain":
            with contextlib.suppress(RuntimeError):  # The program may have reset the peak since the last time.
                earlier = record.peak_memory_bytes if record.device else 0
                record.device = torch.cuda.get_device_name(gpu)
                record.peak_memory_bytes = max(earlier or 0, torch.cuda.max_memory_allocated(gpu))
                if self._turnstile is not None:
                    record.usable_gpu_bytes = torch.cuda.mem_get_info(gpu)[0] + torch.cuda.memory_reserved(gpu)
        elif record.mode == "plain":
            record.peak_memory_bytes = peak_host_bytes()
        if self._turnstile is not None and record.steps and record.cpu is None:
            record.cpu, record.threads = device_name("cpu"), torch.get_num_threads()
            record.has_triton = "triton" in sys.modules or importlib.util.find_spec("triton") is not None

    def _part(self) -> Part:
        """The innermost call's, except that what a backward pass computes again belongs to that pass."""
        if not self._open:
            return "other"
        kind = self._open[-1].callee.kind
        return "backward" if kind == "forward" and self.is_inside("backward") else kind

    def _switch(self, since: float) -> None:
        if self._observer is not None:
            self._observer.switch(self._part())
        self._clock.switch(self._part(), since)

    def _note_compiling(self, us: float) -> None:
        self._step.is_warm_up = True
        self._step.compile_us += us
        if self._step.mode == "plain":
            self.record.compile_us += us
        for outer in self._open:  # Or an outer call that compiles too would count this time again.
            outer.started += us / 1e6

    def _next_step(self, since: float) -> None:
        """End a step and begin the next. What the timer does between the two counts for neither."""
        ended = self._step
        self._clock.end(ended, since)
        ended.page_faults = page_faults() - self._page_faults
        if self._observer is not None:
            self._observer.switch(None)
        is_new_anchor = self._finder.anchor is not self.record.anchor
        if is_new_anchor:
            self._start_over()
        else:
            self.record.step_count += 1
            if self._clock.gpu is None or since - self._read_at > _READ_EVERY_S:
                self._read_at = since
                self._read(wait=False)
        self.is_finding_modules = is_new_anchor
        self.on_new_step()
        self._wait_for_turn()
        mode = "plain" if self._is_before_training() else next(self._modes, None)
        if mode is None or (mode == "observed" and not self._request.observe):
            self._stop()
        elif mode != ended.mode:
            self._change_mode(mode)
        elif time.perf_counter() - self._saved_at > _SAVE_EVERY_S and mode == "plain":
            self.save()
        self._step = Step(mode or "plain", is_warm_up=is_new_anchor or mode != ended.mode)
        if self._observer is not None:
            self._observer.switch(self._part())
        self._page_faults = page_faults()
        self._clock.begin(self._part())

    def _wait_for_turn(self) -> None:
        turnstile, count = self._turnstile, self.record.step_count
        if turnstile is not None and not self._is_before_training() and turnstile.is_closed(count):
            self._read(wait=True)
            self.save()
            if self._clock.gpu is not None and turnstile.is_long_wait:
                torch.cuda.empty_cache()
            turnstile.wait(count)

    def _is_before_training(self) -> bool:
        anchor = self._finder.anchor
        if self._request.anchor or not self._expects_optimizer or (anchor and anchor.kind == "optimizer"):
            return False
        return self.record.step_count < _MAX_STEPS_BEFORE_TRAINING

    def _start_over(self) -> None:
        self._clock = StepClock()
        self._finish_observing()
        record = self.record
        record.anchor, record.steps, record.step_count = self._finder.anchor, [], 1
        record.trace, record.lines = None, []
        if self._request.is_endless:
            self._modes = itertools.repeat("plain")
            return
        schedule = self._request.schedule
        if schedule is None and int(os.environ.get("WORLD_SIZE") or 1) > 1:
            plain = _RANKS_WARM_UP + (self._request.steps or _RANKS_STEADY)
            compiles = any(callee.compiled for callee in record.callees)
            schedule = Schedule(plain, _RANKS_COMPARED if compiles else 0, _RANKS_OBSERVED)
        self._modes = pacing.scheduled(schedule) if schedule else pacing.paced(record.steps, self._request.steps)

    def _read(self, *, wait: bool) -> None:
        self.record.steps.extend(self._clock.timed(wait=wait))
        del self.record.steps[:-_MAX_STEPS]

    def _change_mode(self, mode: Mode) -> None:
        self._eager.close()
        # Or a host that ran ahead of the GPU in one mode would lend its lead to the steps of the next.
        self._read(wait=True)
        self._note_device()
        is_new_phase = self.record.mode == "plain" or mode == "observed"
        self.record.mode = mode
        if is_new_phase:  # Nothing is then lost if the program cannot run eagerly or under a profiler.
            self.save()
        if mode == "eager":
            self._eager.enter_context(torch.compiler.set_stance("force_eager"))
        elif mode == "observed":
            try:
                self._observer = Observer(self._clock.gpu)
            except RuntimeError as error:  # The program has a profiler of its own running.
                self.record.problems.append(f"The profiler could not start: {error}")

    def _finish_observing(self) -> None:
        if self._observer is not None:
            observer, self._observer = self._observer, None
            name = f"trace-{self.record.pid}.json"
            try:
                trace, self.record.lines = observer.finish()
                write_atomically(Path(self._request.folder, name), trace)
            except (RuntimeError, OSError) as error:
                self.record.problems.append(f"The profiler gave no trace: {error}")
            else:
                self.record.trace = name

    def _look_for_unused_gpu(self) -> None:
        """Only at the end, because a process that has asked this cannot use CUDA in a later fork."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self.record.has_unused_gpu = used_gpu() is None and torch.cuda.is_available()

    def _stop(self) -> None:
        self._read(wait=True)
        if self._turnstile is not None:
            self._turnstile.finish()
        self._finish_observing()
        self._eager.close()
        self._look_for_unused_gpu()
        self.record.stopped = True
        self.save()
        stop_program()
