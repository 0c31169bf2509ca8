"""Starting each taped call from eager's state, and measuring how far from eager's it ends."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, field
from typing import Any, Callable

import torch
from torch.utils.weak import WeakIdKeyDictionary

from ..internals import accuracy_hooks as private
from . import precision, randomness, tensors
from .calls import FORWARD, Call
from .follower import Follower
from .precise import PreciseMode
from .reach import Found
from .record import AT_START, NEVER_RAN, CallRecord, Distance, lowest
from .sharing import KeptOutputs, aliases
from .tape import Stored, TapedCall, TapeReader, Value
from .ties import TieMode

last_call_watchers: list[Callable[[Call], None]] = []  # Each is told as the call starts that is to end the run.


@dataclass
class _Open:
    taped: TapedCall
    record: CallRecord
    before: dict[str, Any] = field(default_factory=dict)  # Each tensor's fingerprint, and each counter.
    differing: list[tuple[Any, Stored]] = field(default_factory=list)
    tokens: int = 0
    has_ended: bool = False


class Comparer(Follower):
    def open(self, tape: str) -> None:
        self._tape = TapeReader(tape)
        self._last_index = max((taped.record.index for taped in self._tape.calls.values()), default=-1)
        self._reached = -1
        self._open: dict[Call, _Open] = {}
        self._mode = {"precise": PreciseMode, "ties": TieMode}.get(self.request.role, lambda: None)()
        self._is_in_mode = False
        self._kept = KeptOutputs()
        self._aliased: Any = WeakIdKeyDictionary()  # Tensors that share an output's memory, as they do not in eager.
        self._is_in_step = True  # Whether every call so far was taped.

    def begin(self, call: Call) -> None:
        if call.parent is None and self._is_over(call):
            self.stop()
        if (taped := self._tape.calls.get(call.key)) is None:
            self._is_in_step &= call.parent is not None
            return
        if self.request.skips_optimizers and call.kind == "optimizer" and call.parent is None:
            call.cleanup.callback(self._reach, taped.record)
            return
        self._open[call] = opened = _Open(taped, dataclasses.replace(taped.record, distances=[], has_drawn=False))
        with private.aside():
            state = self.scope.state(call)
            if opened.record.problem is None:
                self._force(call, opened, state)
            if call.kind != "data":
                randomness.restore(taped.random_before)
            if call.kind in FORWARD and call.parent is None:
                self._kept.before_call()
            for watch in last_call_watchers if call.key == self.request.until else ():
                watch(call)
        found = [value.content for value in state.values() if isinstance(value.content, torch.Tensor)]
        call.lowerings.update(precision.lowerings(found))
        if self._mode is not None and not self._is_in_mode and call.kind != "data":
            self._mode.start(lowest([taped.record.precision, self.request.lowered_to or "float64"]))
            call.cleanup.enter_context(self._mode)
            call.cleanup.callback(setattr, self, "_is_in_mode", False)
            self._is_in_mode = True

    def end(self, call: Call, result: Any, error: BaseException | None) -> None:
        if error is not None and private.OVERWRITTEN in str(error):
            self.record.is_overwritten = True
        if (opened := self._open.get(call)) is None:
            return
        opened.has_ended = True
        taped, record = opened.taped, opened.record
        if error is not None and taped.raised is None:
            record.problem = f"it raised {type(error).__name__}, and eager did not"
        elif error is None and taped.raised is not None:
            record.distances.append(Distance("output", "output", mismatch=f"is there, but eager raises {taped.raised}"))
        elif error is None and record.problem is None:
            with private.aside():
                self._compare(call, opened, result)
        self._finish(call, is_judged=taped.is_judged and not (error is not None and taped.raised is not None))

    def see_logits(self, call: Call, logits: Any) -> None:
        """Going on from eager's logits, the run takes the same tokens, however close the choice."""
        if (opened := self._open.get(call)) is not None and opened.tokens < len(opened.taped.logits):
            value = Value("output", opened.taped.logits[opened.tokens])
            opened.tokens += 1
            with private.aside():
                self._hold_against(opened, f"logits of token {opened.tokens}", logits, value, None)
                self._adopt(opened)

    def fail(self, call: Call, problem: str) -> None:
        if (opened := self._open.get(call)) is not None:
            opened.record.problem = problem
            if opened.has_ended:
                self._finish(call, is_judged=True)

    def _is_over(self, call: Call) -> bool:
        is_done = self._reached >= self._last_index and not self.has_ranks  # Ranks must stop together.
        if (ending := self._tape.ending) is None:  # The program ends by itself, and may yet fail.
            return is_done and self.request.role != "check" and bool(self._tape.calls)
        return is_done or call.key == ending.key or self.outermost_calls > 2 * ending.calls

    def _reach(self, record: CallRecord) -> None:
        self._reached = max(self._reached, record.index)

    def _finish(self, call: Call, *, is_judged: bool) -> None:
        record = self._open.pop(call).record
        self._reach(record)
        if call.kind != "optimizer":
            self.record.lowerings.update(call.lowerings)
        if self._mode is not None and call.kind != "optimizer":
            record.precision = lowest([record.precision, self._mode.lowest_seen])
        if is_judged:
            self.write(record)
        if call.key == self.request.until:
            self.stop()

    def _force(self, call: Call, opened: _Open, state: dict[str, Found]) -> None:
        record = opened.record
        for name, (kind, content) in state.items():
            is_tensor = isinstance(content, torch.Tensor)
            opened.before[name] = tensors.fingerprint(content) if is_tensor else content
            eager = opened.taped.before.get(name, Value(kind, None)).content
            if not (is_tensor and isinstance(eager, Stored)) or opened.before[name] == eager.fingerprint:
                continue
            if tuple(content.shape) != eager.shape:
                if kind in ("input", "parameter"):
                    record.problem = f"{name} had the shape {list(content.shape)}, and in eager {list(eager.shape)}"
            elif call.kind == "backward" and kind == "input":  # The loss.
                self._measure(opened, name, content, Value("output" if call.is_in_compiled else kind, eager), None)
            elif not eager.is_whole:
                record.problem = f"{name} is not the same in every run, and too large to be recorded"
            else:
                if content in self._aliased and self._is_in_step:
                    mismatch = f"was changed through {self._aliased[content]}, which in eager has memory of its own"
                    record.distances.append(Distance(kind, name, mismatch=mismatch))
                if call.is_in_compiled and kind == "gradient":  # Compiled code may have changed it since.
                    self._measure(opened, name, content, Value(kind, eager), None)
                elif self.request.whole_program and self._is_in_step and kind not in ("state", "hook"):
                    # A recipe may have changed what the program does between its calls.
                    self._measure(opened, name.removesuffix(".grad") + AT_START, content, Value(kind, eager), None)
                self._overwrite(content, eager)
                is_exact = content.dtype == eager.dtype
                opened.before[name] = eager.fingerprint if is_exact else tensors.fingerprint(content)

    def _compare(self, call: Call, opened: _Open, result: Any) -> None:
        taped, record = opened.taped, opened.record
        state, results = self.scope.state(call), self.scope.results(call, result)
        if call.kind == "optimizer":
            state = {name: value for name, value in state.items() if value.kind != "gradient"}
        if call.kind in FORWARD:
            self._watch_memory(call, opened, results, state)
        values = {**results, **state}
        for name, eager in taped.after.items():
            content = values[name].content if name in values else None
            if name not in values or (content is None) != (eager.content is None):
                self._note_missing(opened, name, eager, is_unreadable=name in values)
            elif isinstance(eager.content, Stored) and isinstance(content, torch.Tensor):
                self._hold_against(opened, name, content, eager, None if name in results else taped.before.get(name))
            elif content is None:
                record.distances.append(Distance(eager.kind, name, problem="it is a tensor that cannot be read"))
            else:
                self._compare_counter(opened, name, content, eager, is_result=name in results)
        for name, found in values.items():
            if name not in taped.after:
                self._check_untouched(opened, name, found, is_result=name in results)
        for name, has_run in call.late_hooks.items():
            if taped.late_hooks.get(name) and not has_run:
                record.distances.append(Distance("hook", name, mismatch=NEVER_RAN))
        random_after = randomness.states()
        record.has_drawn = bool(randomness.moved(taped.random_before, random_after))
        record.has_drawn_others = bool(randomness.moved(taped.random_after, random_after))
        randomness.restore(taped.random_after)
        self._adopt(opened)

    def _watch_memory(self, call: Call, opened: _Open, results: dict[str, Found], state: dict[str, Found]) -> None:
        for name, other in aliases(results, state) - opened.taped.aliases:
            if other in state and name in opened.taped.after:
                self._aliased[state[other].content] = f"the {name} of {call.name}"
        if call.parent is None:
            shared = {name for name, other in opened.taped.aliases if other not in results}
            if (overwritten := self._kept.after_call(call.key, results, shared)) is not None:
                opened.record.distances.append(overwritten)
            if self._kept.is_refused:
                self.note("The program keeps outputs that CUDA graphs have since overwritten. Reading one will raise.")

    def _hold_against(self, opened: _Open, name: str, tensor: Any, eager: Value, before: Value | None) -> None:
        stored = eager.content
        assert isinstance(stored, Stored)
        opened.record.compared += 1
        if tuple(tensor.shape) != stored.shape:
            mismatch = f"has the shape {list(tensor.shape)}, and in eager {list(stored.shape)}"
            opened.record.distances.append(Distance(eager.kind, name, mismatch=mismatch))
        elif tensors.fingerprint(tensor) != stored.fingerprint:
            self._measure(opened, name, tensor, eager, before)
            if stored.is_whole:
                opened.differing.append((tensor, stored))

    def _adopt(self, opened: _Open) -> None:
        """Make the results eager's, so that no error is carried on. Some share memory, so measure them all first."""
        while opened.differing:
            self._overwrite(*opened.differing.pop())

    def _overwrite(self, tensor: Any, stored: Stored) -> None:
        tensors.overwrite(tensor, self._tape.parts(stored))
        if self._mode is not None:
            self._mode.forget(tensor)

    def _measure(self, opened: _Open, name: str, tensor: Any, eager: Value, before: Value | None) -> None:
        stored, distance = eager.content, Distance(eager.kind, name)
        assert isinstance(stored, Stored)
        if tensor.dtype != stored.dtype:
            distance.dtype = f"is {tensor.dtype}, and in eager {stored.dtype}".replace("torch.", "")
        earlier = before and before.content
        befores = None
        if isinstance(earlier, Stored) and earlier.is_whole and stored.is_whole and eager.kind != "state":
            befores = self._tape.parts(earlier) if earlier.shape == stored.shape else None
        if stored.offset is None:
            distance.mismatch = "is changed by the call, and in eager it is not"
        else:
            tensors.measure(distance, stored.parts_of(tensor), self._tape.parts(stored), befores)
        if distance.size or distance.lost or distance.gained or distance.dtype or distance.mismatch:
            opened.record.distances.append(distance)

    def _compare_counter(self, opened: _Open, name: str, content: Any, eager: Value, *, is_result: bool) -> None:
        opened.record.compared += 1
        ours, eagers = content, eager.content
        if not (isinstance(ours, int) and isinstance(eagers, int)):
            opened.record.distances.append(Distance(eager.kind, name, mismatch="is of another type than in eager"))
            return
        our_start, eager_start = opened.before.get(name), opened.taped.before.get(name, eager._replace(content=None))[1]
        if not is_result and ours != eagers and isinstance(our_start, int) and isinstance(eager_start, int):
            ours, eagers = ours - our_start, eagers - eager_start
        if ours != eagers:
            opened.record.distances.append(Distance(eager.kind, name, size=1.0, is_whole=True))

    def _note_missing(self, opened: _Open, name: str, eager: Value, *, is_unreadable: bool) -> None:
        stored = eager.content
        if is_unreadable:
            opened.record.distances.append(Distance(eager.kind, name, problem="it is a tensor that cannot be read"))
        elif eager.kind == "gradient" and isinstance(stored, Stored):  # No gradient is as good as one of zeros.
            if any(bool(part.any()) for part in self._tape.parts(stored)):
                opened.record.distances.append(Distance(eager.kind, name, mismatch="is missing"))
        elif eager.kind != "state" or not name.rpartition(".")[2].startswith("_"):  # Not a private cache.
            opened.record.distances.append(Distance(eager.kind, name, mismatch="is missing"))

    def _check_untouched(self, opened: _Open, name: str, found: Found, *, is_result: bool) -> None:
        """Look at a value that eager's call did not give or change."""
        kind, content = found
        before = opened.taped.before.get(name)
        if not isinstance(content, torch.Tensor):
            if before is not None and isinstance(content, int) and content != opened.before.get(name, content):
                opened.record.distances.append(Distance(kind, name, size=1.0, is_whole=True))
        elif before is None:
            is_extra = kind == "gradient" and name not in opened.before and bool(content.any())
            if is_extra or (is_result and kind == "output"):
                opened.record.distances.append(Distance(kind, name, mismatch="is there, and in eager it is not"))
        elif isinstance(before.content, Stored) and name in opened.before:
            if tensors.fingerprint(content) == opened.before[name]:
                opened.record.compared += 1
            else:
                self._hold_against(opened, name, content, before, None)
