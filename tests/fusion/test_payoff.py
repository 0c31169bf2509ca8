"""The first lines of a report, on made-up steps and dumps with known times."""

import gzip
import json
import re
from pathlib import Path

import pytest

from torchrig._measure import cores
from torchrig._measure.samples import Measured
from torchrig._measure.steps import ProcessSteps, TimedProgram
from torchrig._target.protocol import CheckResult
from torchrig._target.steps.compile_record import CompileCall, CompileEvents, Event
from torchrig._target.steps.record import Callee, Step, StepRecord
from torchrig.fusion import _whole_step
from torchrig.fusion._compare.measure import Measurements
from torchrig.fusion._dump.format import Dump
from torchrig.fusion._pipeline import judge


def timing(compiled_ms, eager_ms, *, compile_s=2.0, busy=False, exit_code=0, compiled_calls=1, stopped=True, **events):
    """Ten plain steps, then those of each kind in turns. A list gives each of those its own time."""

    def steps(mode, times):
        times = times if isinstance(times, list) else [times] * 10
        return [Step(mode, us=ms * 1e3, compiled_calls=compiled_calls) for ms in times]

    record = StepRecord(
        pid=1,
        torch="2.13.0",
        anchor=Callee("forward", "Model", None),
        steps=[*steps("plain", compiled_ms), *steps("eager", eager_ms), *steps("compiled", compiled_ms)],
        compile_us=compile_s * 1e6,
        stopped=stopped,
        compile_events=CompileEvents(**events),
    )
    return _whole_step.timing_of(TimedProgram(exit_code, [ProcessSteps(record=record)]), is_busy=busy)


def compared(timed=None, *, model_us=1000, uncompiled_count=10, recorded_us=((), ()), busy=False, wrong=False, **more):
    """One kernel of 500 us replaces a traced `softmax` of 1000 us, ten times. Uncompiled, the model runs `flash`."""
    group = {"function": "Model", "phase": "forward"}
    index = {
        "torch": "2.13.0",
        "missed": {},
        "calls": {"k": {"kernel": "k"}, "softmax": {"op": "aten.softmax.int"}, "flash": {"op": "aten.flash.default"}},
        "runs": {"r": {"ops": {"0": {"call": "softmax", "phase": "forward"}}}},
        "passes": {
            "p": {
                "run": "r",
                "phase": "forward",
                "calls": 10,
                "launches": [{"name": "k", "call": "k", "site": 1, "ops": ["0"]}],
            }
        },
        "checks": {"check": {"steps": [{"call": "k"}]}},
        "ran_uncompiled": True,
        "wholes": {
            "c": {**group, "compiled": True, "calls": 10, "samples_us": list(recorded_us[0]), "work": {"p": 1}},
            "u": {
                **group,
                "compiled": False,
                "calls": uncompiled_count,
                "samples_us": list(recorded_us[1]),
                "work": {"flash": 1},
            },
        },
        **more,
    }
    times = {key: Measured((us, us)) for key, us in {"k": 500, "softmax": 1000, "flash": model_us}.items()}
    measurements = Measurements(times, busy=busy)
    measurements.checks["check"] = CheckResult(status="wrong" if wrong else "ok", error=1.0, eager_error=0.0)
    return judge(Dump(Path("d"), index), measurements, "python", {}, timed)


@pytest.mark.parametrize(
    ("compiled_ms", "eager_ms", "verdict", "opening"),
    [
        (0.6, 1.0, "paid", "0.6 ms, 0.60x eager's 1 ms, and 2.0 s of compiling are repaid after 5,000 steps"),
        (20, 1.0, "lost", "did not pay: a step takes 20 ms, 20.00x eager's 1 ms, after 2.0 s of compiling"),
        (1.01, 1.0, "same", "gained nothing for 2.0 s of compiling: a step takes 1.01 ms, 1.01x"),
        ([1, 9] * 5, [1.2, 9.2] * 5, "unknown", "not known: the steps' times vary"),
        (0.6, [5.0], "unknown", "not known: the program has too few steady steps"),
        ([], [], "unknown", "not known: the program has no steady step"),
    ],
)
def test_the_whole_step_gives_the_verdict(compiled_ms, eager_ms, verdict, opening):
    payoff = compared(timing(compiled_ms, eager_ms), steps=10).payoff
    assert payoff.verdict == verdict
    assert opening in payoff.summary[0]


def test_no_ratio_is_shown_for_steps_that_decide_nothing():
    summary = compared(timing([1, 9] * 5, [1.2, 9.2] * 5), ran_uncompiled=False).payoff.summary
    assert summary[1] == "A step takes 5 ms, after 2.0 s of compiling."
    assert not re.search(r"\dx", " ".join(summary))


def test_kernels_that_halve_a_sliver_of_the_step_have_not_paid():
    payoff = compared(timing(200, 200.5), steps=10).payoff
    assert payoff.verdict == "same"
    assert "add up to under 1% of a step" in payoff.summary[1]


@pytest.mark.parametrize(
    ("compile_s", "capture", "verdict", "opening"),
    [
        (24, {}, "mixed", "Compiling did not pay in a run of 10 steps"),
        (0.003, {}, "paid", "Compiling paid"),
        (24, {"steps": 10}, "paid", "Compiling pays"),  # It was stopped, so its length is not known.
        (24, {"failed": True}, "paid", "Compiling pays"),
        (0.003, {"processes": 2}, "mixed", "Compiling did not pay in a run of 5 steps"),
    ],
)
def test_compile_time_must_be_repaid_within_the_program(compile_s, capture, verdict, opening):
    payoff = compared(timing(0.6, 1.0, compile_s=compile_s), **capture).payoff
    assert (payoff.verdict, payoff.summary[0].partition(":")[0]) == (verdict, opening)


def test_wrong_values_never_pay():
    comparison = compared(timing(0.6, 1.0), wrong=True, steps=10)
    assert comparison.kernels[0].is_wrong
    assert comparison.payoff.verdict == "unknown"
    assert "wrong values" in comparison.payoff.summary[0]


@pytest.mark.parametrize(("while_timing", "while_replaying"), [(True, False), (False, True)])
def test_a_busy_machine_gives_no_verdict(while_timing, while_replaying):
    payoff = compared(timing(1.15, 1.0, busy=while_timing), busy=while_replaying).payoff
    assert payoff.verdict == "unknown"
    assert "other programs" in payoff.summary[0]


@pytest.mark.parametrize(("loads", "idle"), [([100, 90, 0], 0.1), ([100, 5, 100], 0.95)])
def test_only_the_cores_that_may_be_used_count_as_idle(monkeypatch, loads, idle):
    monkeypatch.setattr(cores.psutil, "cpu_percent", lambda *_, **__: loads)
    monkeypatch.setattr(cores.os, "sched_getaffinity", lambda pid: {0, 1}, raising=False)
    assert cores.idle_cores() == pytest.approx(idle)


@pytest.mark.parametrize(
    ("options", "reason"), [({"exit_code": 3}, "exited with code 3"), ({"compiled_calls": 0}, "run no compiled code")]
)
def test_a_step_with_no_eager_one_says_why(options, reason):
    comparison = compared(timing(4.0, [], **options))
    assert (comparison.payoff.verdict, comparison.step.step_ms, comparison.step.eager_ms) == ("unknown", 4.0, None)
    assert reason in comparison.payoff.summary[0]


def test_a_fall_back_to_eager_is_named():
    payoff = compared(timing(1.0, 1.0, limits=[Event("f", "/home/me/train.py", 3)]), steps=10).payoff
    assert payoff.verdict == "same"
    assert payoff.summary[1].startswith("f at train.py:3 reached the recompile limit")


@pytest.mark.parametrize(("stopped", "count"), [(False, 1), (True, 0)])
def test_a_compile_that_never_ran_is_named_only_if_the_whole_program_was_seen(stopped, count):
    calls = [CompileCall("Head", "train.py", 9), CompileCall("Model", "train.py", 8, ran=True)]
    warnings = compared(timing(1.0, 1.0, stopped=stopped, calls=calls)).warnings
    assert sum("never ran compiled: Head at train.py:9." in warning for warning in warnings) == count


def test_what_went_wrong_in_the_timing_run_is_warned_of():
    timed = _whole_step.timing_of(TimedProgram(0, [], ["model.h5 changed while the program ran"]), is_busy=False)
    assert compared(timed).warnings == ["model.h5 changed while the program ran"]


def test_the_documented_fields_hold_whole_steps():
    stored = compared(timing(0.6, 1.2)).to_dict()
    compiled, uncompiled = stored["payoff"]["compiled"], stored["payoff"]["uncompiled"]
    assert (compiled["sum_us"], compiled["elapsed_us"], compiled["remainder_us"]) == (5000, 6000, 1000)
    assert (uncompiled["sum_us"], uncompiled["elapsed_us"]) == (10000, 12000)
    assert (stored["step"]["step_ms"], stored["step"]["compile_s"], stored["step"]["verdict"]) == (0.6, 2.0, "faster")


@pytest.mark.parametrize("recorded_us", [((550, 551), (1050, 1051)), ((3000, 3001), (1050, 1051)), ((), ())])
def test_a_dump_alone_gives_no_verdict_even_with_calls_timed_by_the_recorder(recorded_us):
    payoff = compared(recorded_us=recorded_us).payoff
    assert payoff.verdict == "unknown"
    assert payoff.summary == [
        "Whether compiling paid is not known: only kernels were timed here. "
        "`fusion run` times a program's whole step against eager."
    ]


def test_a_traced_graph_that_is_not_the_model_is_named():
    payoff = compared(model_us=200).payoff
    assert (payoff.uncompiled.sum_us, payoff.captured_us, payoff.compiled.sum_us) == (2000, 10000, 5000)
    assert "2.50x the uncompiled" in payoff.summary[1]
    assert "5.00x as long, run eagerly, with more time in softmax, where the model runs flash" in payoff.summary[-1]


def test_a_run_with_other_counts_is_scaled():
    assert compared(model_us=200, uncompiled_count=37).payoff.uncompiled.sum_us == 2000


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"uncompiled_count": 0}, "did not use Model"),
        ({"outside_wholes": True}, "outside any function"),
        ({"missed": {"too many sizes": 3}}, "left out"),
    ],
)
def test_sums_that_cannot_be_compared_leave_the_verdict_standing(change, reason):
    payoff = compared(timing(0.6, 1.0), steps=10, **change).payoff
    assert (payoff.verdict, payoff.uncompiled) == ("paid", None)
    assert reason in payoff.summary[1]


def test_bert_as_recorded_on_a_gpu():
    recorded = json.loads(gzip.decompress((Path(__file__).parents[1] / "fixtures/h100-bert.json.gz").read_bytes()))
    results = {key: Measured(**fields) for key, fields in recorded["samples"].items()}
    found = judge(Dump(Path("d"), recorded["dump"]), Measurements(results), "python", {}).payoff
    assert found.uncompiled.sum_us / recorded["steps"] == pytest.approx(recorded["uncompiled_us"], rel=0.1)
    assert found.uncompiled.sum_us * 2 < found.compiled.sum_us < found.captured_us / 2
    assert found.summary[1].startswith("The compiled work takes 2.3")
    assert "attention" in found.more_when_uncompiled[0].op


def test_work_in_no_row_is_named_without_a_guess_at_its_cause():
    line = compared(model_us=100_000).payoff.summary[-1]
    assert line == "99% of the uncompiled model's compute time is in no row, such as flash."
