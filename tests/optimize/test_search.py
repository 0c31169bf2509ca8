"""The search's decisions and its reports, for a program whose times are made up."""

import json
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pytest

from torchrig._cli.common import console
from torchrig._recipes import changes
from torchrig._recipes.writer import MadeFor
from torchrig._search.budget import Budget, OutOfTime
from torchrig._search.runner import Failure
from torchrig._search.timing import Timing
from torchrig._target.steps.compile_record import Event
from torchrig._target.steps.record import StepRecord
from torchrig.accuracy import Check, _baseline
from torchrig.errors import Terminated
from torchrig.optimize import _objective
from torchrig.optimize._bundles import Bundler
from torchrig.optimize._report import files, text
from torchrig.optimize._report.terminal import print_optimization
from torchrig.optimize._result import Optimization
from torchrig.optimize._run import search_recipe
from torchrig.optimize._traits import Traits

COMPILE, BLOCKS, GRAPHS = changes.Compile(("Net",)), changes.CompileBlocks(("Net",)), changes.CudaGraphs()
FUSED, ATTENTION, TF32 = changes.FusedOptimizer(), changes.Attention("cudnn"), changes.Tf32()
TRAITS = Traits(
    step_ms=40,
    parts_ms={"forward": 30, "optimizer": 10},
    busy_ms=12,
    on_gpu=True,
    has_triton=True,
    cores=16,
    uncompiled=("Net",),
    optimizers=("AdamW",),
    work_ms={"flash_fwd_kernel": 1, "ampere_sgemm_128x64_tn": 6},
)
SAVED_MS = {COMPILE: 10, BLOCKS: 6, GRAPHS: 15, FUSED: 5, TF32: 2}
FIXTURE = Path(__file__).parents[1] / "fixtures" / "optimize-v1.json"


def held_by(recipe):
    return set(recipe.read_text(encoding="utf-8").splitlines()) if recipe else set()


class MadeUp:
    """Stands in for the race and the gate. It reads each recipe's file, which lists the changes by name."""

    def __init__(self, saved_ms=SAVED_MS, crashing=(), wrong=(), length=None, room=8, before_round=lambda race: None):
        self.saved_ms, self.crashing, self.wrong, self.length = saved_ms, crashing, wrong, length
        self.room, self.before_round = room, before_round
        self.max_steps, self.min_steps, self.warnings, self.rounds, self.checked = None, 100, [], [], []

    def run(self, entrants, deadline, patience, lasting_s=0):
        self.before_round(self)
        self.rounds.append([held_by(entrant.recipe) for entrant in entrants])
        return [self.timing(held) for held in self.rounds[-1]]

    def timing(self, held):
        if held & set(map(str, self.crashing)):
            return Failure("the program failed with RuntimeError")
        ms = 40 - sum(saved for change, saved in self.saved_ms.items() if str(change) in held)
        record = StepRecord(pid=1, torch="2.11.0", device="H100", peak_memory_bytes=10**9 * (1 + (str(GRAPHS) in held)))
        record.compile_us = 1e6
        startup_s = 3 + 12 * (str(COMPILE) in held) + 5 * (str(BLOCKS) in held)
        times = {"turns_us": (1e3 * ms,) * 8, "startup_s": startup_s, "warm_up_s": startup_s}
        return Timing(heat=len(self.rounds), record=record, **times)

    def timing_s(self, step_ms, entrants):
        return entrants

    def count_steps(self, entrant, wanted, deadline):
        if self.length and self.length < wanted:
            self.max_steps = self.length
        self.min_steps = self.max_steps or wanted

    def begin(self, recipe):
        pass

    def cancel(self):
        pass

    def result(self, recipe):
        self.checked.append(held := held_by(recipe))
        if held & set(map(str, self.wrong)):
            return Check(verdict="wrong", reason="the output of Net differs by 40%")
        if str(TF32) in held:
            return Check(verdict="rounding", error=3e-4, lowered_to="tf32")
        return Check(verdict="rounding", error=2e-7, gradient_error=5e-7)


@pytest.fixture
def optimize(monkeypatch, tmp_path):
    monkeypatch.setattr(_objective, "recipe_text", lambda held, made_for, notes: "\n".join(map(str, held)))
    monkeypatch.chdir(tmp_path)

    def run(program, allowed=(), budget=None, total_steps=None, traits=TRAITS):
        objective = _objective.StepTime(
            traits=traits,
            bundler=Bundler(TRAITS.compiles, allowed),
            race=program,
            gate=program,
            budget=budget or Budget(600),
            made_for=MadeFor("2.11.0"),
            folder=Path(),
            recipe=Path("recipe.py"),
            total_steps=total_steps,
            say=print,
        )
        fields = {"device_busy_ms": 12, "device": "H100", "torch": "2.11.0", "warnings": [], "peak_memory_bytes": 10**9}
        profile = SimpleNamespace(step_ms=40, anchor=SimpleNamespace(name="AdamW"), **fields)
        result = search_recipe(objective, SimpleNamespace(traits=TRAITS, profile=profile))
        assert held_by(Path(result.apply)) == {kept.change for kept in result.changes}
        assert not result.changes or held_by(Path(result.apply)) in program.checked
        return result

    return run


def kept(result):
    return {own.change for own in result.changes}


def names(*some):
    return set(map(str, some))


def test_the_likely_changes_come_first_together_and_their_shares_later(optimize):
    result = optimize(program := MadeUp())
    assert program.rounds[0][:2] == [set(), names(COMPILE, GRAPHS, FUSED)]
    assert (result.verdict, result.before_ms, result.after_ms, result.is_confirmed) == ("faster", 40, 10, True)
    shares = {own.change: round(30 * own.share) for own in result.changes}
    assert shares == {str(COMPILE): 10, str(GRAPHS): 15, str(FUSED): 5}
    assert (result.added_startup_s, result.break_even_steps) == (12, 400)
    assert (result.before_peak_bytes, result.after_peak_bytes) == (10**9, 2 * 10**9)


@pytest.mark.parametrize("room", [1, 3, 8])
def test_a_variation_that_gains_is_added_whatever_the_room(optimize, room):
    result = optimize(MadeUp({**SAVED_MS, ATTENTION: 1}, room=room))
    assert (kept(result), result.after_ms) == (names(COMPILE, GRAPHS, FUSED, ATTENTION), 9)


@pytest.mark.parametrize("fused_ms", [0, -3])
def test_a_member_of_the_bundle_that_saves_nothing_is_dropped(optimize, fused_ms):
    result = optimize(MadeUp({**SAVED_MS, FUSED: fused_ms}))
    assert (kept(result), result.after_ms) == (names(COMPILE, GRAPHS), 15)


def test_a_member_that_helps_only_in_its_second_timing_stays_with_the_mean_of_both(optimize):
    def help_later(program):
        program.saved_ms = {**SAVED_MS, FUSED: 2 if program.rounds else 0}

    result = optimize(MadeUp(before_round=help_later))
    assert {own.change: round(25 * own.share) for own in result.changes}[str(FUSED)] == 1


@pytest.mark.parametrize("room", [1, 8])
@pytest.mark.parametrize("fault", ["crashing", "wrong"])
@pytest.mark.parametrize(
    ("culprit", "rest"), [(FUSED, (COMPILE, GRAPHS)), (GRAPHS, (COMPILE, FUSED)), (COMPILE, (BLOCKS, GRAPHS, FUSED))]
)
def test_a_bad_member_costs_only_its_own_gain(optimize, room, fault, culprit, rest):
    result = optimize(MadeUp(**{fault: [culprit]}, room=room))
    assert kept(result) == names(*rest)
    first = next(trial for trial in result.trials if trial.change == f"{COMPILE} + {GRAPHS} + {FUSED}")
    assert not first.kept
    assert ("its results are wrong: the output of Net" if fault == "wrong" else "RuntimeError") in first.reason
    assert (first.numerics == "wrong") == (fault == "wrong") == ("accuracy --recipe" in " ".join(text.summary(result)))


def test_a_change_that_stands_in_for_a_wrong_one_gets_its_own_share_and_an_idle_one_is_dropped(optimize):
    traits = replace(TRAITS, parts_ms={"forward": 10, "backward": 20, "optimizer": 10})
    result = optimize(program := MadeUp(wrong=[COMPILE]), traits=traits)
    assert str(changes.BackwardInThread()) in program.rounds[0][1]
    shares = {own.change: round(26 * own.share) for own in result.changes}
    assert shares == {str(BLOCKS): 6, str(GRAPHS): 15, str(FUSED): 5}


def test_lower_precision_is_reported_and_left_off_unless_it_is_allowed(optimize):
    result = optimize(MadeUp())
    (offer,) = result.offers
    assert (offer.allow, offer.speedup, offer.error) == ("tf32", pytest.approx(1.25), 3e-4)
    (trial,) = [trial for trial in result.trials if trial.change == str(TF32)]
    assert (trial.kept, trial.numerics, result.numerics) == (False, "lossy", "rounding")
    allowed = optimize(MadeUp(), allowed=["tf32"])
    assert (str(TF32) in kept(allowed), allowed.after_ms, allowed.numerics, allowed.offers) == (True, 8, "lossy", [])


def test_a_change_that_lowers_precision_unasked_is_rejected(optimize):
    program = MadeUp({FUSED: 5})
    program.result = lambda recipe: Check(verdict="rounding", lowered_to="bfloat16")
    result = optimize(program)
    assert not result.changes
    assert any("needs --allow bf16" in trial.reason for trial in result.trials)


def test_the_report_says_that_dropout_was_checked_with_other_masks_than_the_recipes(optimize):
    program = MadeUp({FUSED: 5})
    assert not optimize(program).warnings
    program.checked = [{str(FUSED)}]
    program.result = lambda recipe: Check(verdict="rounding", notes=[_baseline._EAGERS_RANDOM])
    note, consequence = optimize(program).warnings
    assert "fallback_random" in note and "may draw other random numbers" in consequence


def test_when_nothing_helps_nothing_changes(optimize):
    result = optimize(program := MadeUp({FUSED: 0.8}))
    assert (result.verdict, result.after_ms, result.break_even_steps, program.checked) == (
        "nothing-helps",
        40,
        None,
        [],
    )


def test_a_gain_that_a_new_process_does_not_show_is_dropped(optimize):
    def lose_the_gain(program):
        if held_by(Path("recipe.py")):
            program.saved_ms = {}

    result = optimize(MadeUp({FUSED: 5}, before_round=lose_the_gain))
    assert (result.verdict, result.after_ms) == ("nothing-helps", 40)
    assert not any(trial.kept for trial in result.trials)
    assert any("but in a new process the step went from 40.0 to 40.0" in trial.reason for trial in result.trials)


@pytest.mark.parametrize(
    ("own", "recipes", "times"), [(1.4, 1, (40, 35)), (1.4, 1.4, (56, 49)), (1.6, 1.4, (56, 49)), (0.95, 1, (38, 35))]
)
def test_one_slow_run_of_the_program_as_it_is_does_not_swell_the_gain(optimize, own, recipes, times):
    program = MadeUp({FUSED: 5})
    timing = program.timing

    def slowed_at_the_end(held):
        factor = (recipes if held else own) if program.rounds[-1] == [set(), names(FUSED)] else 1
        return replace(timed := timing(held), turns_us=tuple(factor * us for us in timed.turns_us))

    program.timing = slowed_at_the_end
    result = optimize(program)
    assert (result.before_ms, result.after_ms) == pytest.approx(times)


def test_one_quick_run_of_the_program_as_it_is_does_not_shrink_the_gain(optimize):
    program = MadeUp({FUSED: 15})
    timing = program.timing

    def quick_at_first(held):
        factor = 0.8 if len(program.rounds) == 1 and not held else 1
        return replace(timed := timing(held), turns_us=tuple(factor * us for us in timed.turns_us))

    program.timing = quick_at_first
    result = optimize(program)
    assert (result.before_ms, result.after_ms) == (40, 25)


@pytest.mark.parametrize(("fails_anyway", "verdict"), [(False, "nothing-helps"), (True, "faster")])
def test_a_recipe_is_blamed_for_a_late_failure_only_if_the_program_runs_without_it(optimize, fails_anyway, verdict):
    program = MadeUp({FUSED: 5})
    timing = program.timing

    def failing_at_the_end(held):
        is_last = held_by(Path("recipe.py")) and program.rounds[-1] == [set(), names(FUSED)]
        return Failure("the program failed with KeyError") if is_last and (held or fails_anyway) else timing(held)

    program.timing = failing_at_the_end
    result = optimize(program)
    assert (result.verdict, result.is_confirmed) == (verdict, False)


def test_the_report_says_when_the_machine_has_slowed_since_the_profile(optimize):
    program = MadeUp({FUSED: 5})
    timing = program.timing
    program.timing = lambda held: replace(own := timing(held), turns_us=tuple(3 * us for us in own.turns_us))
    (warning,) = optimize(program).warnings
    assert "from 40.0 to 120 ms in different runs" in warning


@pytest.mark.parametrize(("idle", "rest"), [(1.9, [FUSED, changes.Threads(1)]), (1.0, [FUSED])])
def test_fewer_threads_are_not_kept_for_what_they_gain_beside_other_programs(optimize, monkeypatch, idle, rest):
    monkeypatch.setattr(_objective, "idle_cores", lambda: idle)
    on_cpu = replace(TRAITS, on_gpu=False, cores=2, threads=2)
    assert kept(optimize(MadeUp({FUSED: 5, changes.Threads(1): 20}), traits=on_cpu)) == names(*rest)


def test_a_busy_machine_is_the_reason_for_every_bundle_with_fewer_threads(optimize, monkeypatch):
    monkeypatch.setattr(_objective, "idle_cores", lambda: 1.0)
    on_cpu = replace(TRAITS, on_gpu=False, cores=8, threads=8, has_recompiled=True)
    on_cpu = replace(on_cpu, names=frozenset({"aten::convolution"}), models=("Net",))
    layout = changes.ChannelsLast(("Net",))
    program = MadeUp({COMPILE: 4, FUSED: 5, layout: 12, changes.Threads(4): 10}, room=5)
    result = optimize(program, traits=on_cpu)
    assert kept(result) == names(COMPILE, FUSED, layout)
    reasons = [trial.reason for trial in result.trials if str(changes.Threads(4)) in trial.change]
    assert reasons[2:] and all("other programs are using the cores" in reason for reason in reasons[1:]), reasons


def test_a_program_that_ends_before_the_start_up_is_repaid_is_left_alone(optimize):
    result = optimize(MadeUp({COMPILE: 10}, length=150))
    assert (result.verdict, result.after_ms, result.unrepaid_ms) == ("too-short", 40, 30)
    assert (result.break_even_steps, result.program_steps) == (1200, 150)
    assert str(COMPILE) in held_by(Path(result.unrepaid_recipe))
    assert not any(trial.kept for trial in result.trials)


def test_a_short_rehearsal_of_a_long_run_gets_its_recipe(optimize):
    result = optimize(MadeUp({COMPILE: 10}, length=150), total_steps=5000)
    assert (result.verdict, result.after_ms, result.program_steps) == ("faster", 30, 5000)


@pytest.mark.parametrize(("length", "rest"), [(110, [FUSED]), (300, [BLOCKS, GRAPHS, FUSED])])
def test_a_short_program_gets_what_starts_sooner(optimize, length, rest):
    assert kept(optimize(MadeUp(length=length))) == names(*rest)


@pytest.mark.parametrize(("stop", "code"), [(KeyboardInterrupt(), 130), (Terminated(15), 143)])
def test_an_interrupted_search_keeps_its_best(optimize, stop, code):
    def interrupt(program):
        if program.rounds:
            raise stop

    result = optimize(MadeUp(room=3, before_round=interrupt))
    assert (result.after_ms, result.exit_code, result.interrupted, result.is_confirmed) == (10, code, True, False)
    assert [own.share for own in result.changes] == [None] * 3


def test_the_budget_keeps_time_for_a_new_process(optimize):
    budget = Budget(80)

    def spend(program):
        budget.deadline -= 50 if not program.rounds else 15

    result = optimize(program := MadeUp(before_round=spend), budget=budget)
    assert (len(program.rounds), result.after_ms, result.is_confirmed) == (2, 10, True)
    assert str(TF32) in result.untried


def test_trials_that_ran_out_of_time_are_not_said_to_be_useless(optimize):
    program = MadeUp()
    timing = program.timing
    program.timing = lambda held: Failure("it was still warming up", is_late=True) if held else timing(held)
    result = optimize(program)
    assert (result.verdict, result.changes) == ("unfinished", [])
    assert "still warming up" in text.summary(result)[-1]


def test_a_gain_that_there_was_no_time_to_check_is_reported_and_not_kept(optimize):
    program, budget = MadeUp(), Budget(600)

    def too_late(recipe):
        budget.deadline -= 600
        raise OutOfTime

    program.result = too_late
    result = optimize(program, budget=budget)
    assert (result.verdict, result.changes) == ("unfinished", [])
    assert any("40.0 to 10.0 ms, but the budget ran out before" in trial.reason for trial in result.trials)


@pytest.mark.parametrize("room", [1, 8])
def test_without_a_compiler_the_recipe_does_not_compile(optimize, room):
    program = MadeUp({FUSED: 5}, room=room)
    timing = program.timing

    def failing(held):
        (timed := timing(held)).record.compile_events.failures.append(Event("Net", None, None, "cl is not found."))
        return timed

    program.timing = failing
    result = optimize(program)
    assert kept(result) == names(FUSED)
    assert "compiling failed: cl is not found;" in result.trials[0].reason


def test_without_a_budget_nothing_is_tried(optimize):
    result = optimize(MadeUp(), budget=Budget(0))
    assert (result.verdict, result.trials, result.after_ms) == ("unfinished", [], 40)


def stored():
    return msgspec.convert(json.loads(FIXTURE.read_bytes()), Optimization)


def test_a_stored_result_opens_whole_and_a_new_one_has_its_fields(optimize, tmp_path):
    fields = json.loads(FIXTURE.read_bytes())
    again = json.loads(json.dumps({"schema": 1, **files.json_fields(stored())}))
    assert {name: again[name] for name in fields if name != "summary"} == {
        name: value for name, value in fields.items() if name != "summary"
    }
    with files.reserve_files(tmp_path / "out") as paths:
        result = files.write_files(optimize(MadeUp()), paths)
    new = json.loads(Path(result.files["json"]).read_bytes())
    assert new.keys() >= fields.keys() >= {"before_ms", "after_ms", "break_even_steps", "apply", "trials"}
    assert new["trials"][0].keys() >= fields["trials"][0].keys() >= {"change", "kept", "reason", "numerics"}


def test_the_terminal_gives_the_answer_first(capsys):
    print_optimization(stored(), console())
    lines = capsys.readouterr().out.splitlines()
    assert lines[0] == "4.00x as fast: a step takes 10.0 ms with the recipe, and 40.0 without."
    assert lines[1].startswith("With --allow tf32, a step would be 1.25x as fast again; the relative error is 3.0e-04")
    assert ["use", "CUDA", "graphs", "50%", "rounding"] in map(str.split, lines)


@pytest.mark.browser
@pytest.mark.slow
def test_the_page_needs_no_other_file_and_fits_a_phone(browser):
    page = browser.new_page(viewport={"width": 360, "height": 700})
    requests = []
    page.on("request", requests.append)
    page.set_content(files.page_text(stored()))
    before, after = (bar.bounding_box()["width"] for bar in page.locator("#step i").all()[:2])
    assert before / after == pytest.approx(4, rel=0.02)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert (page.locator("#changes tbody tr").count(), requests) == (3, [])
