"""Writing recipes, and running programs with them."""

import ast
import builtins
import dataclasses
import json
import os
import platform
import subprocess
import symtable
import sys
import threading
from pathlib import Path

import pytest
import torch

from torchrig._recipes import changes
from torchrig._recipes.reading import check_recipe
from torchrig._recipes.writer import MadeFor, recipe_text
from torchrig._target.levers import machine
from torchrig.errors import InputError

STORED = Path(__file__).parents[1] / "fixtures" / "recipe-v2.py"
HERE = MadeFor(str(torch.__version__))
SAMPLES = {
    "tuple[str, ...]": ("Net",),
    "tuple[EagerOp, ...]": (changes.EagerOp("aten.tanh.default", (2, 3)),),
    "tuple[FixedLaunch, ...]": (changes.FixedLaunch("0f", "kernel", (("XBLOCK", 2),)),),
    "int": 2,
    "bool": True,
}
KINDS = [kind for kind in changes.Change.__subclasses__() if kind.__module__ == changes.__name__]


def global_names(table):
    own = {symbol.get_name() for symbol in table.get_symbols() if symbol.is_global() and symbol.is_referenced()}
    return own.union(*map(global_names, table.get_children()))


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
def test_each_change_has_its_reason_and_all_of_its_code_and_needs_only_torch(kind):
    change = kind(*(SAMPLES.get(field.type, "name") for field in dataclasses.fields(kind)))
    text = recipe_text([change], HERE)
    tree, table = ast.parse(text, feature_version=(3, 9)), symtable.symtable(text, "recipe.py", "exec")
    defined = {symbol.get_name() for symbol in table.get_symbols() if symbol.is_assigned() or symbol.is_imported()}
    assert global_names(table) <= defined | {*vars(builtins), "__class__"}
    imported = [node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    imported += [alias.name for node in ast.walk(tree) if isinstance(node, ast.Import) for alias in node.names]
    assert {name.partition(".")[0] for name in imported} <= {"torch", *sys.stdlib_module_names}
    assert change.reason in " ".join(text.replace("# ", "").split())


def test_names_from_a_program_stay_text():
    name = "模型'\"\nraise SystemExit #\r\0"
    tree = ast.parse(recipe_text([changes.Compile((name,))], HERE, {changes.Compile((name,)): "a\nb"}))
    body = next(node.body for node in tree.body if getattr(node, "name", "") == "changes")
    assert [ast.unparse(node) for node in body[1:]] == [f"compile_modules({(name,)!r})"]


def test_on_another_torch_or_device_only_what_depends_on_it_is_left_out(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch, "set_num_threads", (threads := []).append)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    monkeypatch.setattr(changes.Threads, "bound_to", ())
    text = recipe_text([changes.CudnnBenchmark(), changes.MendBreaks(), changes.Threads(3)], MadeFor("2.1.0", ("A1",)))
    with pytest.warns(UserWarning, match="recipe: ") as heard:
        exec(text, {"__name__": "recipe"})
    said = " ".join(str(warning.message) for warning in heard)
    for part in (
        "for torch 2.1.0",
        "has no GPU",
        "benchmark_cudnn is left out on another device",
        "mend_breaks is left",
    ):
        assert part in said
    assert (torch.backends.cudnn.benchmark, torch._dynamo.config.capture_scalar_outputs, threads) == (False, False, [3])


def test_another_gpu_model_keeps_what_needs_only_a_gpu(monkeypatch):
    monkeypatch.setattr(machine, "_gpu_names", lambda: ["B2"])
    with pytest.warns(UserWarning, match="tuned for A1, and this machine has B2"):
        here = machine.Machine(str(torch.__version__), ["A1"], None)
    assert here.has_same("torch", "device", to="graphs")
    with pytest.warns(UserWarning, match="launches is left out"):
        assert not here.has_same("torch", "model", to="launches")


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        ("x = 1".encode("utf-16"), "save it as UTF-8"),
        ("x = 1\n\n\n# 中文".encode("gbk"), "save it as UTF-8"),
        (b"x = 1\ndef (", "not valid Python: line 2"),
        (b'{"schema": 1, "apply": "recipe.py"}', "is a result, not a recipe"),
        (b"#" * (2 << 20), "too large"),
    ],
    ids=["utf-16", "gbk", "syntax", "result", "large"],
)
def test_a_file_that_is_no_recipe_is_refused(tmp_path, data, reason):
    (path := tmp_path / "recipe.py").write_bytes(data)
    with pytest.raises(InputError, match=reason):
        check_recipe(str(path))


@pytest.mark.gpu
def test_a_backward_pass_stays_in_the_programs_thread_and_gives_the_same_gradient():
    weight, threads = torch.randn(8, 8, device="cuda", requires_grad=True), []
    weight.register_hook(lambda _: threads.append(threading.current_thread()))
    usual = torch.autograd.grad((weight @ weight).sin().sum(), weight)
    with torch.autograd.set_multithreading_enabled(True):
        exec(recipe_text([changes.BackwardInThread()], MadeFor(HERE.torch, (torch.cuda.get_device_name(),))), {})
        assert torch.equal(*usual, *torch.autograd.grad((weight @ weight).sin().sum(), weight))
    assert [thread is threading.current_thread() for thread in threads] == [False, True]


FREEING = """
import resource, torch
def faults_of_a_step():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    tensors = [torch.ones(2**20) for _ in range(24)]
    del tensors
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before
print(sum([faults_of_a_step() for _ in range(12)][6:]))
"""


@pytest.mark.slow
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_a_step_finds_the_memory_that_the_last_one_freed():
    def faults(*held):
        script = recipe_text(held, HERE) + FREEING
        environment = {**os.environ, "MALLOC_TRIM_THRESHOLD_": "0"}  # Or it depends on the heap's layout.
        return int(subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True).stdout)

    assert faults(changes.KeepFreedMemory()) < faults() / 4


TRAINING = """
import json, os, sys, torch
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Conv2d(2, 4, 3), torch.nn.Tanh())
if "RANK" in os.environ:
    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.AdamW(model.parameters(), 0.1)
rank = int(os.environ.get("RANK", 0))
with torch.profiler.profile() as profile:
    for batch in torch.randn(2, 4, 3, 2, 5, 5)[rank]:
        optimizer.zero_grad()
        model(batch).view(3, -1).square().sum().backward()
        optimizer.step()
names = {event.name for event in profile.events()}
with open(f"{sys.argv[1]}-{rank}.json", "w") as file:
    weights = {name: weight.flatten().tolist() for name, weight in model.state_dict().items()}
    json.dump({"weights": weights, "changed": sorted(names & {"aten::_fused_adamw_", "CompiledFunction"})}, file)
"""
CHANGED = ["CompiledFunction", "aten::_fused_adamw_"]


def training_changes(name):
    return [
        changes.Compile((name,)),
        changes.Backend("aot_eager"),
        changes.ChannelsLast((name,)),
        changes.FusedOptimizer(),
    ]


def assert_changed_but_equal(folder, rank=0):
    plain, applied = (json.loads((folder / f"{name}-{rank}.json").read_text()) for name in ("plain", "applied"))
    assert (plain["changed"], applied["changed"]) == ([], CHANGED)
    torch.testing.assert_close(applied["weights"], plain["weights"], rtol=1e-3, atol=1e-4)


@pytest.mark.slow
def test_apply_runs_a_stored_recipe_and_lets_the_program_write_and_exit(cli, tmp_path):
    """The stored recipe is made to think that it was tried on this torch."""
    text = STORED.read_text(encoding="utf-8").replace("2.13.0+cpu", str(torch.__version__))
    (tmp_path / "my 配方.py").write_text(text, encoding="utf-8-sig", newline="\r\n")
    (tmp_path / "train.py").write_text(TRAINING + "sys.exit(7)\n")
    done = cli("apply", "my 配方.py", "train.py", "applied", cwd=tmp_path)
    assert done.returncode == 7, done.stderr
    assert "recipe:" not in done.stderr
    assert json.loads((tmp_path / "applied-0.json").read_text())["changed"] == CHANGED
    assert not (tmp_path / "__pycache__").exists()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_importing_a_recipe_needs_only_torch(tmp_path):
    (tmp_path / "recipe.py").write_text(recipe_text(training_changes("Sequential"), HERE), encoding="utf-8")
    for name, first in {"plain": "", "applied": "import sys; sys.modules['torchrig'] = None; import recipe"}.items():
        subprocess.run([sys.executable, "-c", first + TRAINING, name], cwd=tmp_path, check=True)
    assert_changed_but_equal(tmp_path)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_apply_reaches_each_rank_under_torchrun(cli, tmp_path):
    (tmp_path / "plain.py").write_text(recipe_text([], HERE))
    (tmp_path / "applied.py").write_text(recipe_text(training_changes("DistributedDataParallel"), HERE))
    (tmp_path / "train.py").write_text(TRAINING)
    for name in ("plain", "applied"):
        torchrun = ["torchrun", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "2"]
        done = cli("apply", f"{name}.py", "--", *torchrun, "train.py", name, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        assert "recipe:" not in done.stderr
    for rank in (0, 1):
        assert_changed_but_equal(tmp_path, rank)


@pytest.mark.parametrize(
    "device", [pytest.param("cpu", marks=pytest.mark.exhaustive), pytest.param("cuda", marks=pytest.mark.gpu)]
)
@pytest.mark.slow
def test_the_cheaper_gelu_reaches_both_passes_of_a_compiled_graph(tmp_path, device):
    (tmp_path / "recipe.py").write_text(recipe_text([changes.CheapGelu()], HERE).replace('= "cuda"', f"= {device!r}"))
    program = f"""
import recipe, torch
from torch._inductor.utils import run_and_get_code
x = torch.linspace(-6, 6, 4096, device={device!r}).bfloat16().requires_grad_()
def both(gelu):
    return (y := gelu(x)), torch.autograd.grad(y.sum(), x)[0]
found, sources = run_and_get_code(both, torch.compile(lambda x: torch.nn.functional.gelu(x) * 2))
expected = both(lambda x: torch.nn.functional.gelu(x.float()).bfloat16() * 2)
torch.testing.assert_close(found, expected, atol=1e-4, rtol=0.016)
print([("exp2" in source, "erf(" in source) for source in sources])
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.strip() == str([(True, False)] * 2), done.stderr
