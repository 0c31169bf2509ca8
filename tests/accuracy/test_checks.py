"""Whole checks of real programs."""

import contextlib
import os
import sys
from pathlib import Path

import pytest

from torchrig._interpreter import find_interpreter
from torchrig._recipes import changes
from torchrig._recipes.writer import MadeFor, recipe_text
from torchrig.accuracy import Options, record_baseline

PROGRAMS = Path(__file__).parent.parent / "programs" / "accuracy"
NET = ("Net",)


@contextlib.contextmanager
def baseline_of(folder, program, *words, python=sys.executable, launcher=(), **options):
    interpreter = find_interpreter(python)
    command = [str(interpreter.executable), *launcher, str(PROGRAMS / program), *words]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        with record_baseline(command, interpreter, Options(**options)) as baseline:
            yield baseline


def recipe(baseline, *listed, text=""):
    import torch

    path = baseline.folder / f"recipe-{len(list(baseline.folder.iterdir()))}.py"
    path.write_text(recipe_text(listed, MadeFor(torch.__version__)) + text)
    return [path]


# Each name, with the first call that is wrong and the value that shows it.
FAULTS = {
    "wrong_beside_mask": (1, "output", "output"),
    "wrong_index": (1, "output", "output"),
    "wrong_one_element": (1, "output", "output"),
    "wrong_nan": (1, "output", "output"),
    "wrong_input": (1, "input", "x"),
    "wrong_alias": (2, "input", "x"),
    "wrong_hook": (3, "hook", "len(seen)"),
    "wrong_printing_hook": (12, "hook", "printing.forward_pre_hooks[0]"),
    "wrong_shape_only": (18, "output", "output"),
    "WrongBuffer": (1, "buffer", "total"),
    "WrongGradient": (1, "gradient", "last.weight"),
}
HEALTHY = {
    "healthy_exact": "same",
    "HealthyCounter": "same",
    "healthy_hook": "same",
    "Adam": "same",
    "healthy_dropout": "rounding",
    "healthy_cancelling": "rounding",
    "healthy_tie": "rounding",
    "healthy_zero_sum": "rounding",
    "healthy_mask": "rounding",
}


@pytest.mark.slow
def test_each_fault_is_found_and_nothing_else(tmp_path):
    with baseline_of(tmp_path, "many_calls.py") as baseline:
        check = baseline.check()
    found, verdicts = {}, {}
    for call in check.calls:
        verdicts.setdefault(call.name, set()).add(call.verdict)
        for value in call.differences:
            if value.verdict == "wrong":
                found.setdefault(call.name, (call.number, value.kind, value.name))
    assert found == FAULTS
    # By chance, one call of a function that rounds differently may agree bit for bit.
    assert {name: verdicts[name] | {"same"} for name in HEALTHY} == {name: {it, "same"} for name, it in HEALTHY.items()}
    assert all(verdict in verdicts[name] for name, verdict in HEALTHY.items())
    backward = next(call for call in check.calls if call.kind == "backward")
    assert [value.name for value in backward.differences if value.verdict == "wrong"] == ["last.weight"]
    assert backward.worst.error == pytest.approx(0.01, rel=0.01)
    assert next(call for call in check.calls if call.step == 18 and call.name == "wrong_shape_only").is_new_shape
    assert check.first_wrong.file == str(PROGRAMS / "many_calls.py")
    assert not list(tmp_path.iterdir())
    assert not baseline.folder.exists()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_recipes_are_held_against_a_program_that_never_compiles(tmp_path):
    reversing = "\ntorch.utils.data.RandomSampler.__iter__ = lambda self: reversed(range(len(self.data_source)))\n"
    hasty = "\ntorch.optim.AdamW.__init__.__defaults__ = (2e-3, *torch.optim.AdamW.__init__.__defaults__[1:])\n"
    with baseline_of(tmp_path, "convnet.py", whole_program=True, steps=3) as baseline:
        nothing = baseline.check(recipe(baseline))
        lowered = baseline.check(recipe(baseline, changes.Bfloat16(NET)))
        reordered = baseline.check(recipe(baseline, text=reversing))
        overshooting = baseline.check(recipe(baseline, text=hasty))
        unclipped = baseline.check(recipe(baseline, text="\ntorch.nn.utils.clip_grad_norm_ = lambda *args: None\n"))
        failing = baseline.check(recipe(baseline, text="\ntorch.nn.Linear.forward = None\n"))
        listed = changes.ChannelsLast(NET), changes.Compile(NET), changes.FusedOptimizer(), changes.LoaderWorkers(1)
        faster = baseline.check(recipe(baseline, *listed))
    assert (nothing.verdict, nothing.steps) == ("same", 3)
    assert (lowered.verdict, lowered.lowered_to) == ("rounding", "bfloat16")
    assert (reordered.verdict, reordered.first_wrong.kind) == ("wrong", "data")
    assert (overshooting.verdict, overshooting.first_wrong.kind) == ("wrong", "optimizer")
    assert (unclipped.first_wrong.kind, unclipped.first_wrong.worst.kind) == ("optimizer", "gradient")
    assert (failing.verdict, failing.exit_code, failing.exception) == ("unknown", 1, "TypeError")
    assert (faster.verdict, faster.lowered_to, bool(faster.graphs)) == ("rounding", None, True)
    assert any("Dropout drew other masks" in note for note in faster.notes)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_bfloat16_is_rounding_also_once_a_running_mean_has_settled(tmp_path):
    with baseline_of(tmp_path, "convnet.py", whole_program=True, steps=32) as baseline:
        check = baseline.check(recipe(baseline, changes.Bfloat16(NET)))
    assert (check.verdict, check.lowered_to, check.notes) == ("rounding", "bfloat16", []), check.reason


@pytest.mark.slow
@pytest.mark.exhaustive
def test_ranks_are_compared_each_with_its_own(tmp_path):
    launcher = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2"]
    words = "compiled", "ranks", "evaluates"
    with baseline_of(tmp_path, "convnet.py", *words, launcher=launcher, steps=3) as baseline:
        check = baseline.check(backend="aot_eager")
        of_one_rank = next(call for call in check.calls if call.name == "softmax")
        cut_short = baseline.check(backend="eager", until=of_one_rank)
    assert check.agrees, check.reason
    assert cut_short.agrees, cut_short.reason
    assert sorted(call.rank for call in check.calls if call.kind == "backward") == [0, 0, 0, 1, 1, 1]


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_full_recording_ends_early_and_says_so(tmp_path):
    with baseline_of(tmp_path, "convnet.py", "compiled", max_bytes=250_000) as baseline:
        check = baseline.check(backend="aot_eager")
        size = sum(file.stat().st_size for file in baseline.folder.rglob("*.data"))
    assert check.agrees, check.reason
    assert check.steps < 3
    assert any("reached its limit" in note for note in check.notes)
    assert size < 400_000


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("python", ["own", pytest.param("old", marks=pytest.mark.old_python)])
def test_gradients_are_compared_inside_a_step_that_is_compiled_whole(tmp_path, python):
    python = os.environ["TORCHRIG_TEST_OLD_PYTHON"] if python == "old" else sys.executable
    with baseline_of(tmp_path, "whole_step.py", "wrong", python=python) as baseline:
        check = baseline.check()
        uncompiled = baseline.check(recipe(baseline, changes.DontCompile()), until=check.first_wrong)
    assert (check.first_wrong.kind, check.first_wrong.worst.kind) == ("optimizer", "gradient")
    assert (uncompiled.verdict, len(uncompiled.calls)) == ("same", 2)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_outputs_that_a_later_call_overwrites_are_wrong(tmp_path):
    with baseline_of(tmp_path, "reuses_output.py") as baseline:
        check = baseline.check()
    assert (check.verdict, check.is_overwritten) == ("wrong", True)


def test_a_program_that_compiles_nothing_is_unknown(cli, tmp_path):
    (tmp_path / "plain.py").write_text("print('hello')")
    done = cli("accuracy", "--json", "plain.py", cwd=tmp_path)
    assert (done.returncode, done.json["verdict"], done.json["stage"], done.json["apply"]) == (1, "unknown", None, None)
    assert "hello" in done.stderr


def test_a_program_that_fails_gives_its_own_exit_code_and_words(cli, tmp_path):
    (tmp_path / "fails.py").write_text("print('no data set here')\nraise SystemExit(7)")
    done = cli("accuracy", "--json", "fails.py", cwd=tmp_path)
    assert done.returncode == 7
    assert "no data set here" in done.json["reason"]
    assert [path.name for path in tmp_path.iterdir()] == ["fails.py"]
