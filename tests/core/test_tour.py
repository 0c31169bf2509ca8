"""How `demo` joins its stages. Stored results stand in for the measurements, which other tests cover."""

import contextlib
import json
import re
from dataclasses import replace
from pathlib import Path

import msgspec
import pytest
from click.testing import CliRunner

from torchrig._cli import demo
from torchrig._facts import Facts, Torch
from torchrig._target.observation import OWN_PROGRAM_VARIABLE
from torchrig.errors import NothingMeasuredError, ProgramError
from torchrig.fusion import _run as fusion
from torchrig.fusion._comparison import Comparison
from torchrig.optimize import _run as optimize
from torchrig.optimize._result import Optimization
from torchrig.profile import Profile
from torchrig.profile import _run as profile

FIXTURES = Path(__file__).parents[1] / "fixtures"


def stored(name, kind):
    return msgspec.convert(json.loads((FIXTURES / f"{name}-v1.json").read_bytes()), kind)


@pytest.fixture
def run(monkeypatch, tmp_path):
    def searched(request, folder, recipe, say):
        assert Path(request.program.command[1]).is_file()
        recipe.touch()
        return replace(stored("optimize", Optimization), apply=str(recipe))

    def compared(program, interpreter, output, *_, **__):
        files = {kind: output / f"kernels.{kind}" for kind in ("html", "xlsx", "json")}
        for path in files.values():
            path.touch()
        result = replace(stored("result", Comparison), files={kind: str(path) for kind, path in files.items()})
        return fusion.FinishedRun(result, 0)

    facts = Facts(os="linux", torch=Torch(version="2.13.0+cpu", backend="cpu"))
    monkeypatch.setenv(OWN_PROGRAM_VARIABLE, "")  # So that it is put back.
    monkeypatch.setattr(demo, "_examine", lambda *_: facts)
    monkeypatch.setattr(demo, "_findings", lambda _: [])
    monkeypatch.setattr(profile, "profiled", lambda *_: contextlib.nullcontext((stored("profile", Profile), None)))
    monkeypatch.setattr(optimize, "optimize", searched)
    monkeypatch.setattr(fusion, "run_program", compared)
    return lambda *words: CliRunner().invoke(demo.demo, ["-o", str(tmp_path / "my results"), *words])


def test_it_ends_with_one_page_that_leads_to_the_others(run):
    done = run()
    assert done.exit_code == 0, done.output
    page = Path(done.stdout.splitlines()[-1].strip())
    assert done.stdout.count(".html") == 1
    text = page.read_text(encoding="utf-8")
    links = re.findall(r'href="([^"]+)"', text)
    assert len(links) == 5 and all((page.parent / link).is_file() for link in links)
    assert "4.00x as fast" in text and "4.00x as fast" in done.stdout


def test_its_json_is_a_comparison_with_the_other_results_added(run):
    fields = json.loads(run("--json").stdout)
    assert fields.keys() >= json.loads((FIXTURES / "result-v1.json").read_bytes()).keys()
    assert fields["profile"]["step_ms"] and fields["optimize"]["after_ms"] == 10 and Path(fields["page"]).is_file()
    assert not {"profile", "optimize"} & json.loads(run("--json", "--kernels-only").stdout).keys()


def test_a_stage_that_measures_nothing_costs_only_its_own_answer(run, monkeypatch):
    def fail(*_):
        raise NothingMeasuredError("the budget ran out")

    monkeypatch.setattr(optimize, "optimize", fail)
    done = run("--json")
    fields = json.loads(done.stdout)
    assert (done.exit_code, fields["reason"]) == (1, "the budget ran out")
    assert fields["kernels"] and "No answer: the budget ran out" in Path(fields["page"]).read_text(encoding="utf-8")


def test_ctrl_c_in_the_search_ends_the_demo(run, monkeypatch, tmp_path):
    monkeypatch.setattr(optimize, "optimize", lambda *_: replace(stored("optimize", Optimization), exit_code=130))
    error = run().exception
    assert isinstance(error, ProgramError) and error.exit_code == 130
    assert not list(tmp_path.glob("*/*.xlsx"))
