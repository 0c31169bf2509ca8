"""Recording a program's eager run once, and checking other runs against it."""

from __future__ import annotations

import contextlib
import itertools
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from .._interpreter import Interpreter
from .._measure.launcher import TIMED_OUT_CODE
from .._target.accuracy.record import RUNS, TAPES, AccuracyRequest, Precision, Role
from ..errors import ProgramError
from ._results import Check, ComparedCall
from ._runs import CallId, Run, run_program
from ._verdict import Evidence, summed_up

MAX_BYTES = 32 << 30  # Of the recording, and at most half of the free space.
_LOG_LINES = 20
_DOING = {"precise": "Running a more precise reference", "ties": "Looking for ties", "again": "Running eager again"}
_EAGERS_RANDOM = "Inductor's fallback_random was set, so that compiled code draws eager's random numbers."
_FIXED_DROPOUT = "Dropout drew other masks than in eager, so both sides were given fixed ones, and none in attention."
_MASKS_ERROR = 0.05  # An output that is further off needs no reference to show that it is not rounding.


@dataclass(frozen=True, kw_only=True)
class Options:
    steps: int | None = None
    # Whether to compare every outermost module, `generate`, optimizer step and batch, as any recipe may change them.
    whole_program: bool = False
    timeout_s: float | None = None  # Of each run.
    max_bytes: int = MAX_BYTES


@dataclass
class Baseline:
    command: Sequence[str]
    interpreter: Interpreter
    options: Options
    folder: Path  # Deleted with the baseline. Others may keep scratch files in it.
    announce: Callable[[str], None] = lambda text: None
    _request: AccuracyRequest = field(init=False)
    _eager: Run = field(init=False)
    _references: dict[tuple[Role, Precision | None, bool], Run] = field(init=False)
    _numbers: Iterator[int] = field(init=False, default_factory=itertools.count)

    def check(
        self,
        recipes: Sequence[Path] = (),
        *,
        backend: str | None = None,
        until: ComparedCall | None = None,
        timeout_s: float | None = None,
        output: Path | int | None = None,
    ) -> Check:
        """Run the program after `recipes`, and compare it with the eager run.

        `backend` replaces that of each `torch.compile`, and the run ends after the call `until`. The program's output
        goes to the file `output`, or to our own stream 1 or 2. By default it is dropped.
        """
        has_drawn = any(call.has_drawn and call.kind != "data" for call in self._eager.calls.values())
        last = self._key_of(until) if until else None
        request = replace(self._request, role="check", backend=backend, until=last, eagers_random=has_drawn)
        request = replace(request, recipes=[str(recipe.resolve()) for recipe in recipes])
        evidence = Evidence(
            eager=self._eager,
            checked=self._run(request, timeout_s, output),
            whole_program=self.options.whole_program,
            has_recipe=bool(recipes),
            last_index=until.index if until else None,
        )
        may_fix_dropout = until is None and not self._request.fixed_dropout
        has_other_masks = may_fix_dropout and evidence.may_be_random(evidence.calls(), _MASKS_ERROR)
        if not has_other_masks:
            evidence, calls = self._explained(evidence, timeout_s)
            has_other_masks = may_fix_dropout and evidence.may_be_random(calls, 0.0)
        if has_other_masks:
            self.announce("Random numbers may differ from eager's. Comparing again with fixed dropout masks")
            self._record(fixed_dropout=True)
            return self.check(recipes, backend=backend, timeout_s=timeout_s)
        check = summed_up(evidence, calls)
        notes = [_EAGERS_RANDOM] if has_drawn and check.graphs else []
        if self._request.fixed_dropout:
            check = replace(check, verdict="rounding") if check.verdict == "same" else check
            notes.append(_FIXED_DROPOUT)
        return replace(check, notes=[*check.notes, *notes])

    def _record(self, *, fixed_dropout: bool = False) -> None:
        folder = self.folder / RUNS
        shutil.rmtree(folder, ignore_errors=True)
        (self.folder / TAPES).mkdir(parents=True)
        options = self.options
        self._request = AccuracyRequest(
            folder=str(self.folder),
            run="",
            role="record",
            steps=options.steps,
            whole_program=options.whole_program,
            max_bytes=min(options.max_bytes, shutil.disk_usage(folder).free // 2),
            fixed_dropout=fixed_dropout,
        )
        log = folder / "eager.log"
        self._eager, self._references = self._run(self._request, None, log), {}
        if self._eager.exit_code and not self._eager.calls:
            code = self._eager.exit_code
            ending = "\n".join(log.read_text(encoding="utf-8", errors="replace").splitlines()[-_LOG_LINES:])
            how = "ran out of time" if code == TIMED_OUT_CODE else f"exited with code {code}"
            raise ProgramError(f"the program {how} before any call could be recorded:\n{ending}".strip(":\n"), code)

    def _run(self, request: AccuracyRequest, timeout_s: float | None, output: Path | int | None = None) -> Run:
        request = replace(request, run=f"{RUNS}/{next(self._numbers)}-{request.role}")
        return run_program(self.command, self.interpreter, request, timeout_s or self.options.timeout_s, output)

    def _key_of(self, wanted: ComparedCall) -> str | None:
        """None if not every rank makes that call there. One that stopped alone would fail the others."""
        ranks = {name: process.rank for name, process in self._eager.processes.items()}
        there = [(ranks[name], key) for (name, key), call in self._eager.calls.items() if call.index == wanted.index]
        key = next((key for rank, key in there if rank == wanted.rank), None)
        is_shared = all((rank, key) in there for rank in ranks.values() if rank is not None)
        return key if is_shared else None

    def _explained(self, evidence: Evidence, timeout_s: float | None) -> tuple[Evidence, dict[CallId, ComparedCall]]:
        """Judge a run. The runs that show what rounding can do are made only once a call needs them."""
        calls = evidence.calls()
        if _is_suspect(calls):
            evidence = replace(evidence, precise=self._reference("precise", None, calls, timeout_s))
            calls = evidence.calls()
        if _is_suspect(calls):
            evidence = replace(evidence, ties=self._reference("ties", evidence.lowered_to, calls, timeout_s))
            calls = evidence.calls()
        if not _is_suspect(calls) and evidence.is_surprising(calls):
            evidence = replace(evidence, again=self._reference("again", None, calls, timeout_s))
            calls = evidence.calls()
        return evidence, calls

    def _reference(
        self, role: Role, lowered_to: Precision | None, calls: dict[CallId, ComparedCall], timeout_s: float | None
    ) -> Run:
        """Optimizers are the slowest part of a reference, and are left out unless one is in doubt."""
        is_needed = any(call.kind == "optimizer" and call.verdict == "wrong" for call in calls.values())
        skips = not (is_needed or role == "again" or (role, lowered_to, False) in self._references)
        if (key := (role, lowered_to, skips)) not in self._references:
            self.announce(_DOING[role])
            request = replace(self._request, role=role, lowered_to=lowered_to, skips_optimizers=skips)
            self._references[key] = self._run(request, timeout_s)
        return self._references[key]


def _is_suspect(calls: dict[CallId, ComparedCall]) -> bool:
    return any(call.verdict == "wrong" for call in calls.values())


@contextlib.contextmanager
def record_baseline(
    command: Sequence[str],
    interpreter: Interpreter,
    options: Options,
    announce: Callable[[str], None] = lambda text: None,
) -> Iterator[Baseline]:
    """Run the program with `torch.compile` switched off. Raises ProgramError if it fails before any call."""
    with tempfile.TemporaryDirectory(prefix="torchrig-held-accuracy-", ignore_cleanup_errors=True) as folder:
        baseline = Baseline(command, interpreter, options, Path(folder).resolve(), announce)
        announce("Recording the eager run")
        baseline._record()
        yield baseline
