"""Running programs side by side and timing them alone, with real processes that need no torch."""

import sys
import time
from pathlib import Path

import psutil
import pytest

from torchrig._interpreter import Interpreter
from torchrig._measure.launcher import launch
from torchrig._search import room, runner, turns
from torchrig._search.budget import Budget, OutOfTime
from torchrig._search.race import Race
from torchrig._search.runner import Entrant, Program
from torchrig._search.timing import Timing, saving_between
from torchrig._search.turns import Turns
from torchrig._target.observation import Observation
from torchrig._target.steps.record import StepRecord

PYTHON = Interpreter(Path(sys.executable), "the tests'")
SCRIPTED = Path(__file__).parents[1] / "programs" / "scripted_steps.py"


@pytest.fixture
def race(monkeypatch, tmp_path):
    monkeypatch.setattr(turns, "_SETTLE_S", 0)
    monkeypatch.chdir(tmp_path)

    def run(*behaviours, length=10_000, patience_s=300, lasting_s=0, **options):
        entrants = [Entrant(None, tmp_path / "torchrig_optimize_plain.log")]
        for behaviour in behaviours:
            (recipe := tmp_path / f"torchrig_recipe_{behaviour}").write_text(behaviour, encoding="utf-8")
            entrants.append(Entrant(recipe, recipe.with_suffix(".log")))
        with Turns(print) as own:
            program = Program([sys.executable, str(SCRIPTED), str(length)], PYTHON, step_kind="optimizer")
            run.race = Race(turns=own, program=program, say=print, **{"room": 8, "budget": Budget(600), **options})
            return run.race.run(entrants, time.monotonic() + 300, time.monotonic() + patience_s, lasting_s=lasting_s)

    return run


@pytest.mark.slow
def test_a_crash_or_a_straggler_costs_only_its_own_trial_and_compiling_is_not_timed(race):
    plain, late, straggler = race("late", "hang", patience_s=0)
    assert (plain.ms, late.ms, saving_between(plain, late).is_gain) == (40, 20, True)
    assert plain.record.step_count == late.record.step_count
    assert "still warming up" in straggler.reason
    plain, crashed = race("crash")
    assert plain.ms == 40
    assert "failed with RuntimeError: no such kernel" in crashed.reason


@pytest.mark.slow
def test_a_run_that_does_no_work_is_taken_to_hang(monkeypatch, tmp_path):
    monkeypatch.setattr(runner, "_LOOK_EVERY_S", 0)
    with Turns(print) as own:
        program = Program([sys.executable, "-c", "import time; time.sleep(600)"], PYTHON)
        race = Race(turns=own, program=program, budget=Budget(600), say=print, room=1, max_idle_s=0.2)
        (hung,) = race.run([Entrant(None, tmp_path / "log")], time.monotonic() + 300, 0)
    assert hung.reason.startswith("it hung")


@pytest.mark.slow
def test_a_run_that_lacks_memory_beside_others_runs_again_alone(race):
    plain, large = race("large")
    assert (large.ms, race.race.room, plain.heat == large.heat) == (20, 1, False)


@pytest.mark.slow
def test_the_turns_are_fitted_to_a_program_that_ends(race):
    plain, other = race("20000", length=12)
    assert (race.race.max_steps, len(plain.turns_us), other.ms) == (12, 4, 20)


@pytest.mark.slow
def test_turns_that_are_to_last_fit_the_fastest_run_and_go_on_until_the_program_ends(race):
    assert [len(own.turns_us) for own in race("20000", length=70)] == [4, 4]
    plain, other = race("20000", length=70, lasting_s=200)
    assert (len(plain.turns_us), len(other.turns_us), other.ms, race.race.max_steps) == (12, 12, 20, 70)


@pytest.mark.slow
def test_a_preamble_is_not_timed(race):
    assert race("preamble")[1].ms == 20


@pytest.mark.slow
def test_compiling_after_the_warm_up_counts_as_start_up(race):
    _, recompiling = race("recompile")
    assert recompiling.ms == 20
    assert recompiling.startup_s > 8000


@pytest.mark.slow
def test_the_turns_end_with_the_budget(race):
    with pytest.raises(OutOfTime):
        race(budget=Budget(0))


def becomes(job, is_stopped):
    for _ in range(3000):
        if (tree := job.supervision.tree()) and (tree[0].status() == psutil.STATUS_STOPPED) == is_stopped:
            return True
        time.sleep(0.01)
    return False


@pytest.mark.slow
def test_in_a_turn_every_other_program_is_paused_and_those_of_another_search_too():
    def sleep():
        return launch([sys.executable, "-c", "import time; time.sleep(600)"], PYTHON, Observation())

    with Turns(print) as first, Turns(print) as second:
        timed, compiling, others = jobs = first.start(sleep), first.start(sleep), second.start(sleep)
        assert all(becomes(job, is_stopped=False) for job in jobs)
        processes = [job.supervision.tree()[0] for job in jobs]
        with first.alone():
            first.give_turn(timed)
            assert becomes(compiling, is_stopped=True) and becomes(others, is_stopped=True)
            assert becomes(timed, is_stopped=False)
            assert compiling.supervision.clock() == compiling.supervision.clock()
        assert all(becomes(job, is_stopped=False) for job in jobs)
        first.park(timed)
        assert becomes(timed, is_stopped=True)
    assert not any(process.is_running() for process in processes)


def test_a_turn_begins_only_when_another_search_has_paused_its_programs(monkeypatch, tmp_path):
    monkeypatch.setenv(turns.LOCK_VARIABLE, str(tmp_path / "turn [1].lock"))
    monkeypatch.setattr(turns, "_SETTLE_S", 0)
    (tmp_path / "turn [1].lock.killed.running").touch()
    paused = []
    with Turns(print) as first, Turns(print) as slow:
        job = slow.start(lambda: None)
        job.supervision.pause = lambda: (time.sleep(0.3), paused.append(job))
        turns.wait_until(lambda: first._running.is_locked and slow._running.is_locked)
        with first.alone():
            assert paused
    assert not list(tmp_path.glob("*.running"))


def timing(turns_ms, heat=0, device=None):
    record = StepRecord(pid=1, torch="2.13.0", device=device)
    return Timing(turns_us=tuple(1e3 * ms for ms in turns_ms), heat=heat, startup_s=0, warm_up_s=0, record=record)


SIZES = [10, 30, 15, 50, 20, 12, 40, 25]
STEADY = [10, 10.1] * 4


@pytest.mark.parametrize(
    ("before", "after", "is_gain"),
    [
        (timing(SIZES), timing([0.9 * ms for ms in SIZES]), True),  # Each turn has the same batches on both sides.
        (timing(STEADY), timing([0.98 * ms for ms in STEADY]), False),
        (timing(STEADY), timing([8, 8, 8, 8, 8, 12, 12, 12]), False),
        (timing(STEADY), timing([8] * 7 + [90]), True),  # One stall.
        (timing(STEADY), timing([9] * 8, heat=1), False),
        (timing(STEADY, device="H100"), timing([9] * 8, heat=1, device="H100"), True),
    ],
)
def test_a_gain_must_be_beyond_noise(before, after, is_gain):
    assert saving_between(before, after).is_gain == is_gain


GIB = 2**30


@pytest.mark.parametrize(
    ("fields", "host_gib", "runs"),
    [
        ({}, 1, 8),
        ({}, 20, 3),
        ({"usable_gpu_bytes": 24 * GIB, "peak_memory_bytes": 2 * GIB}, 1, 4),
        ({"usable_gpu_bytes": 24 * GIB, "peak_memory_bytes": 20 * GIB}, 1, 1),
        ({"rank": 0}, 1, 1),
    ],
)
def test_cores_memory_and_ranks_bound_the_runs_at_once(monkeypatch, fields, host_gib, runs):
    monkeypatch.setattr(room, "usable_cores", lambda: 64)
    memory = psutil.virtual_memory()._replace(available=64 * GIB)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    assert room.room_for(StepRecord(pid=1, torch="2.13.0", **fields), host_gib * GIB) == runs
