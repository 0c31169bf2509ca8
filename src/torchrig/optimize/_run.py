"""Optimizing a program: profile, search, time the recipe afresh, and see whether the program repays its start-up."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path

from .._format import ms, plural
from .._measure.steps import StepOptions
from .._recipes.changes import CompiledOptimizer
from .._recipes.writer import MadeFor
from .._search.budget import Budget, OutOfTime
from .._search.engine import Searched, exit_code_of, search
from .._search.race import Race
from .._search.room import room_for
from .._search.runner import Entrant, Failure, Program
from .._search.timing import Timing, saving_between
from .._search.turns import Turns
from ._bundles import Bundle, Bundler
from ._candidates import COMPILING, candidates_for
from ._gate import Gate
from ._objective import State, StepTime
from ._outcome import Finish, optimization_of
from ._result import Optimization
from ._start import Start, profile_start

_MIN_IDLE_S = 30
_MIN_PROFILE_S = 120  # Without a profile there is no answer at all.
_LOADER_TURN_STEPS = 24  # Workers deliver in bursts, which a turn must span.
_MAX_COUNTING_S = 30
_LAST_TIMING_S = 6  # A shared host's speed can change by half, for seconds on end.
_MAX_EXTRA_GAIN = 1.05  # That the last timing may show beyond the earlier ones.
_NEARLY_REPAID = 3  # Within this factor, compiling less may be repaid.


@dataclass(frozen=True, kw_only=True)
class Request:
    program: Program
    budget_s: float
    allowed: Collection[str] = ()
    runs: int | None = None  # At once. By default, as the cores allow.
    total_steps: int | None = None  # Of the real run. By default, as many as the program is seen to do.
    may_write: bool = False
    output_to_stderr: bool = False


def optimize(request: Request, folder: Path, recipe: Path, say: Callable[[str], None]) -> Optimization:
    """Write the best recipe to `recipe`, and the trials' own to `folder`."""
    budget, program = Budget(request.budget_s), request.program
    with Turns(say) as turns, contextlib.closing(Gate(turns, program, budget)) as gate:
        say("Profiling the program as it is. Its writes are held back, but not its calls to a network or a database")
        timeout_s = max(request.budget_s, _MIN_PROFILE_S)
        options = StepOptions(anchor=program.anchor, timeout_s=timeout_s, output_to_stderr=request.output_to_stderr)
        start = profile_start(turns, program, options, say, may_write=request.may_write)
        record, traits = start.record, start.traits
        race = Race(
            turns=turns,
            program=replace(program, step_kind=start.profile.anchor.kind),
            budget=budget,
            say=say,
            room=room_for(record, start.host_bytes, request.runs),
            max_idle_s=max(_MIN_IDLE_S, 2 * start.warm_up_s),
            min_turn_steps=_LOADER_TURN_STEPS if traits.found_ms("input-wait") else 2,
            max_steps=None if record.stopped else record.step_count,
            min_steps=record.step_count,
        )
        changes, runs = plural(len(candidates_for(traits)), "change"), plural(race.room, "run")
        say(f"A step takes {ms(traits.step_ms)} ms. {changes} may help, and there is room for {runs} at once")
        devices = {"cuda": record.device} if record.device else {"cpu": record.cpu or ""}
        objective = StepTime(
            traits=traits,
            bundler=Bundler(traits.compiles, request.allowed),
            race=race,
            gate=gate,
            budget=budget,
            made_for=MadeFor.of(record.torch, devices),
            folder=folder,
            recipe=recipe,
            total_steps=request.total_steps,
            say=say,
        )
        return search_recipe(objective, start)


def search_recipe(objective: StepTime, start: Start) -> Optimization:
    """If the best recipe starts too slowly for the program's length, search again without what makes it so."""
    as_it_is, unrepaid = State(step_ms=start.traits.step_ms), None
    searched: Searched[State, Bundle] = Searched(as_it_is)
    while True:
        objective.keep(as_it_is)
        latest = search(objective, as_it_is, objective.budget, objective.say)
        searched = replace(latest, attempts=[*(replace(old, kept=None) for old in searched.attempts), *latest.attempts])
        finish = _finish(objective, searched)
        if finish is None or not finish.is_too_short:
            break
        unrepaid = unrepaid or finish
        objective.say(f"The program ends after {plural(finish.program_steps or 0, 'step')}, too soon to repay that")
        if searched.interrupted_code or not _ban_slow_starters(objective, finish):
            break
    is_applied = finish is not None and finish.is_gain and not finish.is_too_short
    if not is_applied:
        objective.keep(as_it_is)
    return optimization_of(objective, start, searched, finish if is_applied else unrepaid or finish)


def _finish(objective: StepTime, searched: Searched[State, Bundle]) -> Finish | None:
    """Time the recipe's own file in a new process. The search's figure was picked for being good."""
    best, race, budget = searched.best, objective.race, objective.budget
    if best.timing is None or objective.as_it_is is None:
        return None
    objective.gate.cancel()
    objective.keep(best)
    finish = Finish(state=best, before=objective.as_it_is, after=best.timing, program_steps=objective.program_steps)
    plain = Entrant(None, objective.folder / "as-it-is.log")
    try:
        if searched.interrupted_code or budget.left_s <= 0:
            return finish
        objective.say(f"Timing the recipe in a new process ({budget.left_s:.0f} s left)")
        entrants = [plain, Entrant(objective.recipe, objective.folder / "recipe.log")]
        before, after = race.run(entrants, budget.deadline, budget.deadline, lasting_s=_LAST_TIMING_S)
        if isinstance(before, Failure) or isinstance(after, Failure):
            fails_anyway = isinstance(before, Failure) and not before.is_late  # At a step that no trial reached.
            is_to_blame = budget.left_s > 0 and not fails_anyway
            return replace(finish, problem=after.reason) if isinstance(after, Failure) and is_to_blame else finish
        is_gain = saving_between(before, after).is_gain
        before = _unflattering(before, after, finish, objective.traits.step_ms)
        finish = replace(finish, before=before, after=after, is_confirmed=True)
        if not is_gain or before.ms <= after.ms:
            return replace(
                finish, problem=f"the step went from {ms(before.ms)} to {ms(after.ms)} ms, which is no sure gain"
            )
        if objective.program_steps is None and race.min_steps < finish.break_even_steps and budget.left_s > 0:
            objective.say(
                f"Seeing whether the program runs the {finish.break_even_steps:,} steps that repay its start-up"
            )
            deadline = min(budget.deadline, time.monotonic() + before.startup_s + _MAX_COUNTING_S)
            race.count_steps(plain, finish.break_even_steps, deadline)
    except OutOfTime:
        pass
    except KeyboardInterrupt as stop:
        searched.interrupted_code = exit_code_of(stop)
    return replace(finish, program_steps=objective.program_steps)


def _unflattering(before: Timing, after: Timing, earlier: Finish, profiled_ms: float) -> Timing:
    """A run of the program as it is that is slower than both earlier ones had bad luck, unless the recipe's is too."""
    machine_slowdown = max(1.0, after.ms / earlier.after.ms)
    usual_ms = max(machine_slowdown * earlier.before.ms, profiled_ms)
    if before.ms > _MAX_EXTRA_GAIN * usual_ms:
        return replace(before, turns_us=tuple(us * usual_ms / before.ms for us in before.turns_us))
    return before


def _ban_slow_starters(objective: StepTime, finish: Finish) -> bool:
    """Return whether the recipe held any."""
    bundler, best = objective.bundler, finish.state.changes
    is_near = finish.break_even_steps <= _NEARLY_REPAID * (finish.program_steps or 0)
    slow = [
        candidate.change
        for candidate in candidates_for(objective.traits)
        if candidate.slot == COMPILING or candidate.is_last or isinstance(candidate.change, CompiledOptimizer)
    ]
    bundler.start_over(best, [change for change in slow if change in best or not is_near])
    return any(change in best for change in slow)
