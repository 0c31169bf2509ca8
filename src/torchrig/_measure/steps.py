"""Timing a program's whole steps: running it under the step timer, and summing up what each process recorded."""

from __future__ import annotations

import json
import logging
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from .._interpreter import Interpreter
from .._target.observation import Observation
from .._target.steps.pacing import steady_steps
from .._target.steps.record import RECORD_PATTERN, Mode, Part, Schedule, Step, StepRecord, StepRequest
from .cores import idle_cores
from .launcher import INTERRUPTED_CODES, launch
from .samples import Measured

_MIN_COMPARED = 3  # Steps of one mode, for a time that can be held against another.
_MAX_COMPARED = 60
_COMPARED_MODES: tuple[Mode, ...] = ("eager", "compiled")
_VARYING_SHARE, _MIN_CORRELATION = 0.1, 0.7
_MIN_STEADY = 5
_MIN_IDLE_CORES = 0.5
_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class StepOptions:
    steps: int | None = None
    anchor: str | None = None
    recipe: str | None = None
    timeout_s: float | None = None
    output_to_stderr: bool = False
    observe: bool = True  # Whether to end with steps under the profiler.
    turnstile: str | None = None  # The folder of a Turnstile, which holds the program until its turn.


@dataclass(frozen=True, kw_only=True)
class ProcessSteps:
    """One process's steps. A program that ends before the timer has finished runs again, and `later` is that run's."""

    record: StepRecord
    later: StepRecord | None = None
    trace: Path | None = None  # Of the observed steps.

    @property
    def steady(self) -> list[Step]:
        return steady_steps(self.record.steps)

    @property
    def step(self) -> Measured | None:
        return _measured([step.us for step in self.steady])

    @property
    def parts_us(self) -> dict[Part, float]:
        """Each part's median, scaled so that they sum to the step's."""
        steady = self.steady
        names = dict.fromkeys(part for step in steady for part in step.parts_us)
        medians = {part: statistics.median(step.parts_us.get(part, 0.0) for step in steady) for part in names}
        scale = self.step.us / sum(medians.values()) if self.step and any(medians.values()) else 0.0
        return {part: us * scale for part, us in medians.items()}

    @property
    def is_still_compiling(self) -> bool:
        """Whether it recompiled too often, or too late, for a steady stretch to follow."""
        plain = [step for step in self.record.steps if step.mode == "plain"]
        return any(step.compile_us for step in plain[2:][-_MIN_STEADY:])

    def of_mode(self, mode: Mode) -> list[Step]:
        return [step for step in (self.later or self.record).steps if step.mode == mode and not step.is_warm_up]

    @property
    def eager(self) -> Measured | None:
        """The step with `torch.compile` switched off, which is what the program would take without it."""
        return self._as_steady("eager")

    @property
    def compiled(self) -> Measured | None:
        """The step to hold against `eager`: those that took turns with it, or failing that the steady ones."""
        return self._as_steady("compiled") if self.took_turns else self.step

    @property
    def took_turns(self) -> bool:
        """Whether eager and compiled steps were timed in one process, so that the machine's drift hit both."""
        return len(self.of_mode("compiled")) >= _MIN_COMPARED

    @property
    def _has_varying_sizes(self) -> bool:
        """Whether long steps of the first run were long in the second too, as chance would not make them."""
        pairs = [pair for mode in _COMPARED_MODES for pair in self._pairs(mode)]
        if len(pairs) < _MIN_COMPARED or self.step is None or self.step.spread_us < _VARYING_SHARE * self.step.us:
            return False
        first, later = zip(*pairs, strict=True)
        return min(len(set(first)), len(set(later))) > 1 and statistics.correlation(first, later) > _MIN_CORRELATION

    def _pairs(self, mode: Mode) -> list[tuple[float, float]]:
        """The time of each step of the second run in this mode, after that of the same step in the first."""
        both = zip(self.record.steps, self.later.steps if self.later else (), strict=False)
        usable = ((first, later) for first, later in both if not (first.is_warm_up or later.is_warm_up))
        return [(first.us, later.us) for first, later in usable if (first.mode, later.mode) == ("plain", mode)]

    def _as_steady(self, mode: Mode) -> Measured | None:
        """One mode's times. Where sizes vary, each is scaled to what it would be for the median step."""
        if self.step is not None and self._has_varying_sizes:
            return _measured([self.step.us * later / first for first, later in self._pairs(mode)])
        return _measured([step.us for step in self.of_mode(mode)])


@dataclass(frozen=True)
class TimedProgram:
    exit_code: int
    processes: list[ProcessSteps] = field(default_factory=list)  # Those that imported torch; by rank, then by steps.
    problems: list[str] = field(default_factory=list)  # What kept a part of it from being measured.
    is_busy: bool = False  # Other programs filled the cores, before the run and after it.


def time_steps(
    command: Sequence[str],
    interpreter: Interpreter,
    folder: Path,
    options: StepOptions,
    announce: Callable[[str], None] = lambda text: None,
) -> TimedProgram:
    """Run a program until its steps are timed. `folder` is an empty one, which takes the records and the traces."""
    was_busy = idle_cores() < _MIN_IDLE_CORES
    timed = _time_steps(command, interpreter, folder, options, announce)
    return replace(timed, is_busy=was_busy and idle_cores() < _MIN_IDLE_CORES)


def _time_steps(
    command: Sequence[str],
    interpreter: Interpreter,
    folder: Path,
    options: StepOptions,
    announce: Callable[[str], None],
) -> TimedProgram:
    warnings: list[str] = []
    warn = warnings.append
    request = StepRequest(str(folder / "first"), steps=options.steps, anchor=options.anchor, observe=options.observe)
    request = replace(request, turnstile=options.turnstile)
    exit_code, records = _run(command, interpreter, request, options, warn)
    processes = [ProcessSteps(record=record, trace=_trace(request, record)) for record in records]
    if exit_code or not records or (schedule := _rest_of(records[0], options.observe)) is None:
        return _judged(exit_code, processes, warnings)
    announce("The program ended before all was measured. Running it again")
    _log.debug("chose %s for the second run", schedule)
    again = replace(request, folder=str(folder / "second"), schedule=schedule)
    later_code, later = _run(command, interpreter, again, replace(options, output_to_stderr=True), warn)
    by_rank = {record.rank: record for record in reversed(later)}
    for index, process in enumerate(processes):
        if (record := by_rank.pop(process.record.rank, None)) is not None:
            processes[index] = replace(process, later=record, trace=_trace(again, record))
    return _judged(later_code, processes, warnings, is_second_run=True)


def _judged(
    exit_code: int, processes: list[ProcessSteps], warnings: list[str], *, is_second_run: bool = False
) -> TimedProgram:
    """A failure is not the program's if it came only once torchrig had changed how it runs."""
    records = [process.later or process.record for process in processes]
    problems = list(dict.fromkeys([*warnings, *(problem for record in records for problem in record.problems)]))
    mode = records[0].mode if records else "plain"
    if not exit_code or exit_code in INTERRUPTED_CODES or (mode == "plain" and not is_second_run):
        return TimedProgram(exit_code, processes, problems)
    if not (records and records[0].stopped):
        how = {"plain": "again", "observed": "under the profiler"}.get(mode, "with torch.compile switched off")
        problems.append(f"The program exited with code {exit_code} when it ran {how}, so some figures are missing.")
    return TimedProgram(0, processes, problems)


def _run(
    command: Sequence[str],
    interpreter: Interpreter,
    request: StepRequest,
    options: StepOptions,
    warn: Callable[[str], None],
) -> tuple[int, list[StepRecord]]:
    folder = Path(request.folder)
    folder.mkdir()
    exit_code = launch(
        command,
        interpreter,
        Observation(steps=request, prelude=options.recipe),
        cut_short=True,
        hold_writes=True,
        warn=warn,
        timeout_s=options.timeout_s,
        output_to_stderr=options.output_to_stderr,
    )
    return exit_code, read_records(folder)


def read_records(folder: Path) -> list[StepRecord]:
    """Return what each process has recorded so far: by rank, and then by steps."""
    # Read by json, since msgspec refuses the surrogates in a path that is not UTF-8.
    records = [msgspec.convert(json.loads(path.read_bytes()), StepRecord) for path in folder.glob(RECORD_PATTERN)]
    return sorted(records, key=lambda record: (not record.steps, record.rank or 0, -record.step_count))


def _trace(request: StepRequest, record: StepRecord) -> Path | None:
    return Path(request.folder, record.trace) if record.trace else None


def _rest_of(record: StepRecord, observe: bool) -> Schedule | None:
    """Fit the phases that a short program did not reach into its last steps. None if there is no need or room."""
    steady = len(steady_steps(record.steps))
    if record.stopped or record.trace or steady < 2:
        return None
    observed = 0 if not observe else 1 if steady < 10 else 3
    compiles = any(step.compiled_calls for step in record.steps)
    compared = min(steady - observed, _MAX_COMPARED) if compiles else 0
    warm_up = sum(step.mode == "plain" for step in record.steps) - steady
    return Schedule(plain=warm_up, compared=compared, observed=observed) if compared or observed else None


def _measured(times: list[float]) -> Measured | None:
    return Measured(tuple(times * 2 if len(times) == 1 else times)) if times else None  # A spread needs two.
