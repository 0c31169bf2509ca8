"""From what the runs measured to a verdict."""

from dataclasses import replace

import pytest

from torchrig._target.accuracy.record import CallRecord, Distance, ProcessRecord
from torchrig.accuracy._runs import Run
from torchrig.accuracy._tolerance import Yardstick, judge
from torchrig.accuracy._verdict import Evidence, summed_up


def off(size, kind="output", name="output", **fields):
    return Distance(kind, name, **{"count": 1000, "size": size, "peak": size, **fields})


def gradient(size, alignment):
    return off(size, "gradient", "fc.weight", alignment=alignment)


def call(*distances, kind="compiled", index=0, **fields):
    fields = {"precision": "float32", "compared": 1, **fields}
    return CallRecord(f"{kind} {index}", kind, "f", index, distances=list(distances), **fields)


def run(*calls, exit_code=0, **fields):
    process = ProcessRecord("0", "2.13.0", **{"graphs": 1, **fields})
    return Run(exit_code, {"0": process}, {("0", call.key): call for call in calls}, [])


def check(checked, eager=None, **more):
    eager = eager or run(*(replace(call, distances=[]) for call in checked.calls.values()))
    evidence = Evidence(eager=eager, checked=checked, **more)
    return summed_up(evidence, evidence.calls())


VALUES = {
    "below the floor": (off(5e-5), None, None, "float32", "rounding"),
    "1% in float32": (off(1e-2), off(1e-6), None, "float32", "wrong"),
    "1% in bfloat16": (off(1e-2), None, None, "bfloat16", "rounding"),
    "eager is as far off": (off(3e-2), off(2e-2), None, "float32", "rounding"),
    "ten times eager's error": (off(2e-1), off(2e-2), None, "bfloat16", "wrong"),
    "a tie moves it as far": (off(1e-1), off(1e-6), off(1e-1), "float32", "rounding"),
    "a tie moves it less": (off(1e-1), off(1e-6), off(1e-2), "float32", "wrong"),
    "a factor among ties": (gradient(1e-2, 0.99), gradient(4e-3, 0.01), gradient(1e-2, 0.02), "float32", "wrong"),
    "scatter among ties": (gradient(1e-2, 0.05), gradient(4e-3, 0.01), gradient(1e-2, 0.02), "float32", "rounding"),
    "eager has a factor too": (gradient(1e-2, 0.99), gradient(4e-3, -0.9), None, "float32", "rounding"),
    "a long sum": (gradient(2e-3, 0.1), gradient(2e-4, 0.1), None, "float32", "rounding"),
    "more than a long sum": (gradient(1e-2, 0.1), gradient(4e-4, 0.1), None, "float32", "wrong"),
    "one element": (off(5e-5, peak=0.5), off(1e-7), None, "float32", "wrong"),
    "one index": (off(1e-3, is_whole=True), None, None, "bfloat16", "wrong"),
    "a NaN": (off(0, lost=1), None, None, "float16", "wrong"),
    "eager overflows": (off(0, gained=9, overflown=9), None, None, "float16", "rounding"),
    "another dtype": (off(0, dtype="is float32, and in eager float64"), None, None, "float64", "wrong"),
    "eager is all error": (off(1.4), off(1.4), None, "float32", "unknown"),
    "unreadable": (off(0, problem="it cannot be read"), None, None, "float32", "unknown"),
}


@pytest.mark.parametrize(("value", "precise", "tie", "precision", "verdict"), VALUES.values(), ids=VALUES)
def test_values(value, precise, tie, precision, verdict):
    runs = [run(call(*filter(None, [found]), precision=precision)) for found in (value, precise, tie)]
    assert check(runs[0], precise=runs[1], ties=runs[2]).verdict == verdict


def test_a_result_that_eager_does_not_repeat_is_unknown():
    evidence = Evidence(eager=run(call()), checked=run(call(off(0.02))), precise=run(call(off(0.02))))
    assert evidence.is_surprising(evidence.calls())
    verdicts = [check(evidence.checked, precise=evidence.precise, again=run(call(off(x)))).verdict for x in (0, 0.02)]
    assert verdicts == ["rounding", "unknown"]


@pytest.mark.parametrize(("failed", "overflown", "verdict"), [(1, 0, "rounding"), (4, 5, "rounding"), (4, 0, "wrong")])
def test_float16_gradients_may_overflow_now_and_then_or_as_eagers_do(failed, overflown, verdict):
    gradients = [off(0, "gradient", lost=9 * (index < failed), overflown=overflown) for index in range(4)]
    passes = [call(found, kind="backward", index=index, precision="float16") for index, found in enumerate(gradients)]
    assert check(run(call(index=9), *passes)).verdict == verdict


def test_what_a_call_is_given_counts_unless_it_differs_in_every_run():
    checked = run(call(off(0.5, "input", "x at the start")))
    verdicts = [check(checked, precise=precise, whole_program=True).verdict for precise in (run(call()), checked)]
    assert verdicts == ["wrong", "same"]


def test_the_largest_error_takes_in_changed_inputs_but_not_those_that_a_call_was_given():
    forward = call(off(1e-7), off(0.25, "input", "x"), off(0.5, "input", "y at the start"))
    assert check(run(forward, call(off(0.75, "input", "loss"), kind="backward", index=1))).error == 0.25


def test_without_a_reference_only_a_gross_error_is_wrong():
    verdicts = [check(run(call(off(size))), precise=run(exit_code=1)).verdict for size in (1e-3, 0.5)]
    assert verdicts == ["unknown", "wrong"]


UNKNOWN = {
    "another course": (run(call()), run(call(), call(index=1))),
    "time ran out": (run(call(), exit_code=124), run(call(), call(index=1))),
    "raised KeyError": (run(call(), exit_code=1, exception="KeyError"), run(call())),
    "compiled nothing": (run(call(), graphs=0), run(call())),
    "nothing that is compiled": (run(call(kind="module")), run(call(kind="module"))),
    "nothing that can be compared": (run(call(compared=0)), run(call())),
    "in another way": (run(call(off(1), has_drawn=True, has_drawn_others=True)), run(call(has_drawn=True))),
    "another loss": (run(call(off(0.5, "input"), off(0.5, "gradient"), kind="backward")), None),
}


@pytest.mark.parametrize("words", UNKNOWN)
def test_what_was_not_compared_is_unknown_with_the_reason(words):
    result = check(*UNKNOWN[words], precise=run(call(), call(kind="backward")))
    assert result.verdict == "unknown"
    assert words in result.reason


def test_a_lower_precision_is_named_and_explains_only_so_much():
    def lowered(size):
        checked = run(call(off(size)), lowerings={"autocast": "bfloat16"})
        return check(checked, precise=run(call(off(2e-7))), has_recipe=True, whole_program=True)

    assert (lowered(0.03).verdict, lowered(0.03).lowered_to, lowered(0.3).verdict) == ("rounding", "bfloat16", "wrong")


def test_a_gradient_that_should_be_zero_grows_with_a_lower_precision():
    def backward(weight, bias):
        values = off(weight, "gradient", "conv.weight"), off(bias, "gradient", "conv.bias", scale=3e-7, count=16)
        return call(*values, kind="backward", precision="tf32")

    checked = run(backward(1e-2, 5e-3), call(index=1), lowerings={"autocast": "bfloat16"})
    assert check(checked, precise=run(backward(1e-6, 2e-7)), has_recipe=True).verdict == "rounding"


def test_a_recipe_may_not_change_a_batch_at_all():
    checked = run(call(off(1e-7), kind="data"), call(index=1))
    assert check(checked, has_recipe=True, whole_program=True).first_wrong.kind == "data"
    assert check(checked).verdict == "same"


def test_an_overwritten_output_is_wrong_although_the_program_failed():
    result = check(run(call(), exit_code=1, is_overwritten=True))
    assert (result.verdict, result.is_overwritten) == ("wrong", True)


@pytest.mark.parametrize(
    ("kind", "size", "verdict"), [("buffer", 0.1, "unknown"), ("buffer", 0.9, "wrong"), ("output", 0.1, "wrong")]
)
def test_a_lower_precision_leaves_doubt_about_a_moderate_error_inside_the_model(kind, size, verdict):
    yardstick = Yardstick(precision="bfloat16", lowered_from="float32", precise=[])
    assert judge(off(size, kind), replace(yardstick, is_final=True)).verdict == verdict
    assert judge(off(size, kind), yardstick).verdict == "wrong"  # So that the references are run.


@pytest.mark.parametrize("eagers", ["float32", "tf32"])
@pytest.mark.parametrize(("value", "verdict"), [(30, "rounding"), (1, "wrong")])
def test_a_settled_running_mean_may_be_off_by_a_lower_precision_of_its_size(eagers, value, verdict):
    step = value * 2.0**-23  # The change is of size 1.
    mean = off(0.03, "buffer", "norm.running_mean", count=16, step=step, peak_step=step)
    checked = run(call(mean, precision=eagers), lowerings={"autocast": "bfloat16"})
    assert check(checked, precise=run(call()), has_recipe=True).verdict == verdict
