import contextlib
import sys
from pathlib import Path

import pytest

from torchrig._interpreter import find_interpreter
from torchrig._recipes import changes
from torchrig._recipes.writer import MadeFor, recipe_text
from torchrig.accuracy import Options, record_baseline

pytestmark = [pytest.mark.gpu, pytest.mark.slow]
PROGRAMS = Path(__file__).parent.parent / "programs" / "accuracy"
NET = ("Net",)


@pytest.fixture
def checked(tmp_path, monkeypatch):
    import torch

    monkeypatch.chdir(tmp_path)

    def check(program, *words, recipe=()):
        path = tmp_path / "recipe.py"
        path.write_text(recipe_text(recipe, MadeFor(torch.__version__, (torch.cuda.get_device_name(),))))
        command, options = [sys.executable, str(PROGRAMS / program), *words], Options(whole_program=bool(recipe))
        with record_baseline(command, find_interpreter(sys.executable), options) as baseline:
            result = baseline.check([path] if recipe else [], output=2)
            for log in baseline.folder.rglob("*.log"):
                with contextlib.suppress(OSError):
                    print(log.parent.name, log.read_text()[-2000:])
        print(described(result))
        return result

    return check


def described(check):
    """The verdict, and each value where it came nearest to its limit."""
    lines = [f"{check.verdict}: {check.reason}", f"lowered to {check.lowered_to}, reference {check.reference}"]
    found = [(call, value) for call in check.calls for value in call.differences]
    found.sort(key=lambda pair: (pair[1].verdict != "rounding", (pair[1].error or 0) / (pair[1].allowed or 1)))
    for call, value in {(call.kind, value.name): (call, value) for call, value in found}.values():
        numbers = f"error {value.error}, allowed {value.allowed}, eager's own {value.eager_error}"
        lines.append(f"{call.kind} {call.number}, {value.kind} {value.name}: {value.verdict}, {numbers}")
    return "\n".join([*lines, *check.notes])


@pytest.mark.parametrize("words", [["graphs"], ["float16"]])
def test_healthy_training_is_rounding(checked, words):
    check = checked("convnet.py", "cuda", "compiled", *words)
    assert (check.verdict, check.lowered_to) == ("rounding", None), check.reason
    assert {call.kind for call in check.calls} == {"compiled", "backward", "optimizer"}


def test_reading_an_overwritten_output_is_wrong(checked):
    check = checked("convnet.py", "cuda", "compiled", "graphs", "keeps")
    assert (check.verdict, check.is_overwritten) == ("wrong", True), check.reason


@pytest.mark.parametrize("words", [[], ["float16"]])
def test_a_recipe_that_keeps_the_precision_passes(checked, words):
    recipe = [changes.Compile(NET), changes.CudaGraphs(), changes.ChannelsLast(NET), changes.FusedOptimizer()]
    recipe += [changes.CudnnBenchmark(), changes.PinMemory(), changes.BackwardInThread()]
    check = checked("convnet.py", "cuda", *words, recipe=recipe)
    assert (check.verdict, check.lowered_to) == ("rounding", None), check.reason
    assert check.graphs


@pytest.mark.parametrize("precision", ["tf32", "bfloat16"])
def test_a_lower_precision_is_named_and_is_rounding(checked, precision):
    check = checked("convnet.py", "cuda", recipe=[changes.Tf32() if precision == "tf32" else changes.Bfloat16(NET)])
    assert (check.verdict, check.lowered_to) == ("rounding", precision), described(check)


def test_generate_with_a_static_cache_passes(checked):
    pytest.importorskip("transformers")
    check = checked("generating.py", recipe=[changes.StaticGenerate()])
    assert check.agrees, check.reason
    assert check.graphs


def test_a_model_that_fills_the_gpu_is_compared(checked):
    check = checked("fills_gpu.py")
    assert check.agrees, check.reason
    assert len(check.calls) == 4
