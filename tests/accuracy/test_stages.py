"""The search for a stage and a cure, on a compiler that is only described."""

import sys
from dataclasses import dataclass, field, replace
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from torchrig._recipes.changes import (
    DontCompile,
    NoCudaGraphs,
    NoDecomposition,
    NoLowering,
    Setting,
    SkipFunction,
)
from torchrig._target.stages.record import Piece
from torchrig._target.steps.record import Site
from torchrig.accuracy import Check, ComparedCall
from torchrig.accuracy._stages import cures
from torchrig.accuracy._stages.ladder import locate
from torchrig.accuracy._stages.narrowing import fewest
from torchrig.accuracy._stages.runs import (
    AUTOGRAD,
    DECOMPOSITIONS,
    DYNAMO,
    EARLY_DECOMPOSITIONS,
    MAX_RUNS,
    PASSES,
    WHOLE,
    Runs,
)
from torchrig.accuracy._stages.survey import Survey
from torchrig.accuracy._stages.switches import NO_AUTOGRAD_CACHE, CopyKeptOutputs, NoPass, NoPattern

LADDER = [DYNAMO, EARLY_DECOMPOSITIONS, AUTOGRAD, DECOMPOSITIONS, PASSES, WHOLE]
HOOK_GUARDS = Setting("skip_nnmodule_hook_guards", False, "dynamo")
NO_CSE, NO_REUSE = Setting("cse", False, "functorch"), Setting("allow_buffer_reuse", False)
SURVEY = Survey(
    pieces=[
        *(Piece("decomposition", f"aten.{name}") for name in ("gelu", "softplus", "t")),
        *(Piece("lowering", "aten.add", Site("model.py", line)) for line in (1, 2, 3)),
        *(Piece("lowering", f"aten.{name}") for name in ("amin", "exp")),
        Piece("view", "aten.unfold"),
        Piece("pass", "remove_noop_ops"),
        Piece("pattern", "fuse_scale"),
        Piece("fused-pattern", "mm_plus_mm"),
        Piece("function", "helper", Site("/home/model.py", 7)),
    ],
    settings={"dynamo:skip_nnmodule_hook_guards": True, "functorch:cse": True, "inductor:allow_buffer_reuse": True},
    uses={"inductor", "cache", "cuda-graphs"},
)


def wrong_at(index):
    call = ComparedCall(kind="compiled", name="step", index=index, number=index + 1, step=index + 1, verdict="wrong")
    return Check(verdict="wrong", calls=[call], torch="2.13.0")


@dataclass
class Described(Runs):
    """Each fault shows from its rung on, unless all of its switches are set. The second shows in a later call."""

    faults: list = field(default_factory=list)
    failing: tuple = ()  # Rungs and changes with which the compiler fails.

    def survey(self, changes=()):
        twins = [Piece("pattern", "fuse_twin")] if NoPattern("fuse_scale") in changes else []
        return replace(SURVEY, pieces=SURVEY.pieces + twins), self._run(WHOLE, changes, is_whole=False)

    def _run(self, rung, changes, *, is_whole):
        self.log.append((rung, changes))
        changes = {*changes, *self.cured}
        if {rung, *changes} & {*self.failing}:
            return Check(verdict="unknown")
        last = len(self.faults) if is_whole else self.wrong.first_wrong.index + 1
        for index, (first, switches) in enumerate(self.faults[:last]):
            is_cured = (switches and {*switches} <= changes) or any(isinstance(one, DontCompile) for one in changes)
            if first is None or (not is_cured and LADDER.index(WHOLE if is_whole else rung) >= LADDER.index(first)):
                return wrong_at(index)
        return Check(verdict="rounding")


def searched(*faults, failing=(), wrong=None):
    runs = Described(None, wrong or wrong_at(0), (), print, faults=list(faults), failing=failing)
    survey, afresh = runs.survey()
    fault = locate(runs, survey, afresh)
    return fault, *cures.find_cure(runs, survey, fault), runs


@pytest.mark.parametrize(
    ("rung", "switches", "stage"),
    [
        (DYNAMO, [HOOK_GUARDS], "dynamo"),
        (DYNAMO, [SkipFunction("helper", "model.py")], "dynamo"),
        (EARLY_DECOMPOSITIONS, [NoDecomposition("aten.softplus")], "decomposition"),
        (AUTOGRAD, [SkipFunction("helper", "model.py")], "autograd"),
        (DECOMPOSITIONS, [NoDecomposition("aten.gelu"), NoDecomposition("aten.t")], "decomposition"),
        (DECOMPOSITIONS, [NO_CSE], "autograd"),
        (WHOLE, [NO_AUTOGRAD_CACHE], "autograd"),
        (PASSES, [NoPass("remove_noop_ops")], "graph-pass"),
        (PASSES, [NoPattern("fuse_scale")], "graph-pass"),
        (PASSES, [NoPattern("fuse_scale"), NoPattern("fuse_twin")], "graph-pass"),
        (WHOLE, [NoPattern("mm_plus_mm")], "graph-pass"),
        (WHOLE, [NoLowering("aten.amin")], "codegen"),
        (WHOLE, [NoLowering("aten.unfold")], "codegen"),
        (WHOLE, [NO_REUSE], "codegen"),
        (WHOLE, [NoCudaGraphs()], "cuda-graphs"),
    ],
)
def test_each_fault_gets_its_stage_and_the_narrowest_cure(rung, switches, stage):
    fault, cure, changes, runs = searched((rung, switches))
    assert (fault.stage, fault.switches, changes) == (stage, switches, switches)
    assert all(f"{change.lever}(" in cure.text for change in switches)
    assert len(runs.log) <= 13


def test_a_pass_that_only_exposes_a_fault_in_the_generated_code_is_not_blamed():
    fault, _, changes, _ = searched((WHOLE, [NoPattern("fuse_scale")]))
    assert (fault.stage, changes) == ("codegen", [NoPattern("fuse_scale")])


def test_a_pass_is_found_when_its_graph_cannot_run_in_eager():
    fault, *_ = searched((PASSES, [NoPass("remove_noop_ops")]), failing=(PASSES,))
    assert (fault.stage, fault.switches) == ("graph-pass", [NoPass("remove_noop_ops")])


def test_a_fault_of_autograds_that_the_backend_for_decompositions_lacks_is_not_blamed_on_a_pass():
    class Uneven(Described):
        def _run(self, rung, changes, *, is_whole):
            return super()._run(DYNAMO if rung is DECOMPOSITIONS else rung, changes, is_whole=is_whole)

    runs = Uneven(None, wrong_at(0), (), print, faults=[(AUTOGRAD, [])])
    assert locate(runs, *runs.survey()).stage == "autograd"


def test_with_no_switch_the_function_is_left_uncompiled():
    fault, _, changes, _ = searched((DYNAMO, []))
    assert (fault.stage, fault.switches, changes) == ("dynamo", [], [DontCompile(("step",))])


def test_a_difference_that_needs_no_compiler_gets_no_stage_and_no_cure():
    fault, cure, *_ = searched((None, []))
    assert (fault.stage, cure) == (None, None)
    assert "not the cause" in fault.evidence


def test_a_fault_that_does_not_come_back_gets_no_stage_and_no_cure():
    fault, cure, *_ = searched()
    assert (fault.stage, cure) == (None, None)


def test_no_stage_is_named_from_runs_that_failed():
    fault, _, changes, _ = searched((AUTOGRAD, []), failing=(DYNAMO,))
    assert (fault.stage, changes) == (None, [DontCompile(("step",))])


def test_a_cure_covers_a_later_fault_too():
    fault, _, changes, _ = searched((WHOLE, [NoLowering("aten.amin")]), (DYNAMO, [HOOK_GUARDS]))
    assert (fault.stage, changes) == ("codegen", [NoLowering("aten.amin"), HOOK_GUARDS])


def test_cuda_graphs_are_kept_if_copying_their_outputs_cures():
    class Copying(Described):
        def _run(self, rung, changes, *, is_whole):
            return Check(verdict="same") if {CopyKeptOutputs(), NoCudaGraphs()} & {*changes} else self.wrong

    runs = Copying(None, Check(verdict="wrong", is_overwritten=True), (), print)
    fault = locate(runs, *runs.survey())
    assert (fault.stage, cures.find_cure(runs, SURVEY, fault)[1]) == ("cuda-graphs", [CopyKeptOutputs()])


@pytest.mark.parametrize(("reuse_ms", "winner"), [(5.0, NO_REUSE), (20.0, NoLowering("aten.add"))])
def test_the_faster_of_two_cures_wins(monkeypatch, reuse_ms, winner):
    class Either(Described):
        def _run(self, rung, changes, *, is_whole):
            return super()._run(rung, [NO_REUSE] if NoLowering("aten.add") in changes else changes, is_whole=is_whole)

    monkeypatch.setattr(cures, "_step_ms", lambda runs, cure: reuse_ms if cure.changes == [str(NO_REUSE)] else 10.0)
    runs = Either(None, wrong_at(0), (), print, faults=[(WHOLE, [NO_REUSE])])
    cure, changes = cures.find_cure(runs, SURVEY, locate(runs, *runs.survey()))
    assert (changes, cure.step_ms, cure.rival_ms) == ([winner], min(reuse_ms, 10), max(reuse_ms, 10))


def test_a_run_that_stopped_early_confirms_no_cure():
    right = replace(wrong_at(0).calls[0], verdict="same")
    unknown = replace(right, index=1, verdict="unknown")
    wrong = Check(verdict="wrong", calls=[*wrong_at(0).calls, unknown])
    assert cures._is_cured(wrong, Check(verdict="unknown", calls=[right, unknown]))
    assert not cures._is_cured(wrong, Check(verdict="unknown", calls=[right, unknown], exit_code=1))
    assert not cures._is_cured(wrong, Check(verdict="unknown", calls=[unknown]))


def test_the_search_has_an_end():
    runs = Described(None, wrong_at(0), (), print, faults=[(WHOLE, [])])
    assert [runs.is_right(WHOLE, [NoPass(str(number))]) for number in range(MAX_RUNS + 1)][-2:] == [False, None]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.data(), st.integers(1, 200))
def test_narrowing_finds_just_the_guilty_in_few_runs(data, count):
    guilty, asked = data.draw(st.sets(st.integers(0, count - 1), min_size=1, max_size=4)), []
    assert fewest(range(count), lambda some: asked.append(some) or guilty <= {*some}) == sorted(guilty)
    assert len(asked) <= 1 + len(guilty) * (count.bit_length() + 1)


def test_narrowing_gets_past_a_suspect_that_breaks_the_compiler():
    assert fewest(range(16), lambda some: None if 2 in some else 5 in some) == [5]
    assert fewest(range(16), lambda some: False) == []


def test_a_cure_holds_the_recipe_that_was_checked(tmp_path, capsys):
    checked = tmp_path / "checked.py"
    checked.write_text("from __future__ import annotations\nimport sys\nprint('甲', __name__ in sys.modules)", "utf-8")
    runs = Runs(None, Check(verdict="wrong", torch="2.13.0"), [checked], print)
    text = runs.text_of([])
    checked.unlink()
    with mock.patch.dict(sys.modules, torch=mock.Mock(__version__=runs.wrong.torch)):
        exec(text, {"__name__": "cure"})
    assert capsys.readouterr().out == "甲 True\n"
