"""Each result ends with a command that can be pasted, and that torchrig accepts."""

import json
import shlex
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import click
import pytest
from click.testing import CliRunner
from machines import Bench

from torchrig._cli import _next, accuracy
from torchrig._cli import cli as root
from torchrig.fusion._tune import search
from torchrig.fusion._tune.outcome import Trial, Tuning

FIXTURES = Path(__file__).parents[1] / "fixtures"
AWKWARD = ["我的 train.py", "--name", "it's $HOME; `x`", ""]


@pytest.fixture(autouse=True)
def in_a_folder_with_torchrig_on_path(monkeypatch, tmp_path):
    which = shutil.which
    monkeypatch.setattr(shutil, "which", lambda name, **more: name if name == "torchrig" else which(name, **more))
    monkeypatch.setattr(_next, "likely_shell", lambda system: "bash")
    monkeypatch.chdir(tmp_path)


def suggested(*words, command=root, env=None):
    """Run a command, and return the words of the first that it suggests."""
    done = CliRunner().invoke(command, list(map(str, words)), env=env, catch_exceptions=False)
    _, found, ending = done.stdout.rpartition("\nNext, ")
    assert found, done.output
    return shlex.split(ending.splitlines()[1])


def parsed(words):
    """Return the name and the values of a torchrig command."""
    assert words[0] == "torchrig"
    command, words = root, words[1:]
    while isinstance(command, click.Group):
        command = command.get_command(click.Context(command), words.pop(0))
    return command.name, command.make_context(command.name, words).params


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--python")
@click.option("--json", "as_json", is_flag=True)
@click.argument("program", nargs=-1)
def measured(python, as_json, program):
    _next.suggest_optimize(program)


@pytest.mark.parametrize("program", [AWKWARD, ["torchrun", "--nproc-per-node", "2", "a.py"], ["-odd.py"]])
def test_a_program_and_its_python_are_passed_on_as_they_were_given(program):
    name, values = parsed(suggested("--python", "my env", "--", *program, command=measured))
    assert (name, values["python"], list(values["program"])) == ("optimize", "my env", program)


def test_nothing_is_printed_beside_json():
    assert CliRunner().invoke(measured, ["--json", "a.py"]).output == ""
    assert json.loads(CliRunner().invoke(root, ["new", "ops", "--json"]).stdout)["name"] == "ops"


def test_a_password_is_not_repeated():
    assert "hunter2" not in " ".join(suggested("a.py", "https://me:hunter2@example.org/data", command=measured))


def test_without_torchrig_on_path_its_python_is_named(monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: None)
    python, *rest = suggested("a.py", command=measured)
    assert Path(python).samefile(sys.executable) and rest == ["-m", "torchrig", "optimize", "a.py"]


def test_a_plan_leads_to_a_setup_with_the_same_wishes():
    wishes = ["--gpu", "RTX 4090", "--os", "windows", "--with", "xformers", "--with", "numpy<3", "--community-wheels"]
    name, values = parsed(suggested("plan", *wishes, "--python-version", "3.11"))
    assert (name, values) == parsed(["torchrig", "setup", ".venv", *wishes, "--python-version", "3.11"])


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["new", "my ops", "--name", "ops"], "build"),
        (["explain", "driver-too-old"], "doctor"),
        (["fusion", "diff", FIXTURES / "profile-v1.json", FIXTURES / "profile-v1.json"], "diff"),
        (["export", "requirements", "--lock", FIXTURES / "lock-v1.json", "-o", "my pins.txt"], None),
    ],
)
def test_other_results_lead_on(words, expected):
    following = suggested(*words)
    assert parsed(following)[0] == expected if expected else Path(following[-1]).is_file()


@pytest.mark.parametrize(
    ("verdict", "cure", "recipe", "expected"),
    [
        ("wrong", "my cure.py", None, ["apply", "my cure.py", "a.py"]),
        ("wrong", None, "mine.py", ["doctor", "--markdown"]),
        ("unknown", None, "mine.py", ["profile", "a.py"]),
        ("rounding", None, "mine.py", ["apply", "mine.py", "a.py"]),
        ("same", None, None, ["optimize", "a.py"]),
    ],
)
def test_accuracy_leads_to_a_recipe_only_if_that_passed(verdict, cure, recipe, expected):
    for name in ("my cure.py", "mine.py"):
        Path(name).touch()
    result = SimpleNamespace(verdict=verdict, apply=cure)
    following = suggested(command=click.command("ended")(lambda: accuracy._suggest(result, recipe, ("a.py",))))
    assert (parsed(following)[0], following[1:]) == (expected[0], expected)


@pytest.mark.parametrize(
    ("wrong", "is_kept", "expected"), [([], True, "apply"), ([], False, "optimize"), (["kernel_0"], True, "accuracy")]
)
def test_tune_leads_to_accuracy_before_anything_faster(monkeypatch, wrong, is_kept, expected):
    for name in ("a.py", "recipe.py"):
        Path(name).touch()
    trial = Trial(change="set a flag", kept=is_kept, reason="", saved_us=1, compile_s=0)
    tuning = Tuning(eager_us=3, before_us=2, after_us=1, apply="recipe.py", wrong=wrong, trials=[trial])
    monkeypatch.setattr(search, "tune", lambda *_: tuning)
    name, values = parsed(suggested("fusion", "tune", "--steps", "3", "--python", sys.executable, "a.py"))
    assert (name, values["python"], values["program"]) == (expected, sys.executable, ("a.py",))


@pytest.mark.skipif(sys.platform == "win32", reason="the made-up programs are shell scripts")
def test_doctor_leads_to_the_fix_only_if_that_changes_packages(tmp_path):
    bench = Bench(tmp_path)
    bench.program("g++", "exit 1")
    bench.torch("2.6.0+cpu", None)
    bench.package("numpy", "2.0.0")
    words = ("doctor", "--quick", "--python", bench.folder)
    name, values = parsed(suggested(*words, env=bench.env))
    assert (name, values["fix"]) == ("doctor", False)
    bench.package("torchvision", "0.20.0", requires=["torch==2.5.0"])
    name, values = parsed(suggested(*words, env=bench.env))
    assert (name, values["fix"], values["python"]) == ("doctor", True, str(bench.folder))
