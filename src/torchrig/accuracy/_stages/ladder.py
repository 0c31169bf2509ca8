"""Finding the earliest stage whose output is wrong, and the pieces of it without which the result is right."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..._recipes.changes import Change, DontCompile, NoCudaGraphs
from .._results import Check, Stage
from .narrowing import fewest
from .runs import AUTOGRAD, DECOMPOSITIONS, DYNAMO, EARLY_DECOMPOSITIONS, PASSES, WHOLE, Rung, Runs
from .survey import Survey
from .switches import NO_AUTOGRAD_CACHE, NO_GRAPH_CACHE

_MAX_TWINS = 3


@dataclass(frozen=True)
class Fault:
    stage: Stage | None
    evidence: str
    rung: Rung = WHOLE  # The least of the compiler that shows it.
    switches: list[Change] = field(default_factory=list)  # With these, that rung is right.


def locate(runs: Runs, survey: Survey, afresh: Check) -> Fault:
    """`afresh` is the survey's own run, which started with empty caches."""
    if afresh.agrees:
        if runs.is_right() is not False:
            return Fault(None, "The result was right when the program ran again, so the fault comes and goes.")
        evidence = "With empty caches the result is right, so a cache holds a graph that does not fit this program."
        return Fault("autograd", evidence, WHOLE, _among(runs, WHOLE, [NO_AUTOGRAD_CACHE, NO_GRAPH_CACHE]))
    may_replay = runs.wrong.is_overwritten or "cuda-graphs" in survey.uses
    may_replay |= runs.wrong.device is not None and "inductor" not in survey.uses
    if may_replay and runs.is_right(WHOLE, [NoCudaGraphs()]):
        return Fault(
            "cuda-graphs", "The same kernels give the right result without CUDA graphs.", WHOLE, [NoCudaGraphs()]
        )
    # Most faults are Inductor's, and one run rules out all that comes before it.
    if "inductor" in survey.uses and runs.is_right(DECOMPOSITIONS):
        return _in_inductor(runs, survey)
    if fault := _before_inductor(runs, survey):
        return fault
    if "inductor" not in survey.uses:
        return Fault(None, "None of torch's own stages was seen to be wrong, and the program has another backend.")
    return Fault(None, "The program could not be compared with only a part of the compiler.")


def _before_inductor(runs: Runs, survey: Survey) -> Fault | None:
    if (is_traced_right := runs.is_right(DYNAMO)) is False:
        if runs.is_right(WHOLE, [DontCompile()]) is False:
            return Fault(None, "The result differs even when nothing is compiled, so the compiler is not the cause.")
        evidence = "It is wrong with Dynamo alone, when every operation runs as in eager."
        return Fault("dynamo", evidence, DYNAMO, _settings_or_functions(runs, survey, "dynamo", DYNAMO))
    decompositions = survey.suspects("decomposition")
    if is_traced_right and runs.is_right(AUTOGRAD) is False:
        if runs.is_right(EARLY_DECOMPOSITIONS) is False:
            evidence = "Dynamo's graph is right, and goes wrong with the decompositions that come before AOTAutograd."
            return Fault("decomposition", evidence, AUTOGRAD, _among(runs, EARLY_DECOMPOSITIONS, decompositions))
        evidence = "Dynamo's graph is right, and goes wrong in AOTAutograd, before Inductor has a part."
        return Fault("autograd", evidence, AUTOGRAD, _settings_or_functions(runs, survey, "autograd", AUTOGRAD))
    if runs.is_right(AUTOGRAD) and "inductor" in survey.uses and runs.is_right(DECOMPOSITIONS) is None:
        return _in_inductor(runs, survey)
    if runs.is_right(AUTOGRAD) and runs.is_right(DECOMPOSITIONS) is False:
        # That backend also splits the forward from the backward pass in Inductor's way, which is AOTAutograd's work.
        switches = _among(runs, DECOMPOSITIONS, decompositions)
        if not switches and (switches := _among(runs, DECOMPOSITIONS, survey.settings_for("autograd"))):
            evidence = (
                "It goes wrong where AOTAutograd simplifies and splits the graph, with or without decompositions."
            )
            return Fault("autograd", evidence, DECOMPOSITIONS, switches)
        evidence = "AOTAutograd's graph is right, and goes wrong once Inductor's decompositions are applied."
        return Fault("decomposition", evidence, DECOMPOSITIONS, switches)
    return None


def _in_inductor(runs: Runs, survey: Survey) -> Fault:
    if "cache" in survey.uses and runs.is_right(WHOLE, [NO_AUTOGRAD_CACHE]):
        evidence = "The result is right without AOTAutograd's cache, which hands back a graph made for another call."
        return Fault("autograd", evidence, WHOLE, [NO_AUTOGRAD_CACHE])
    passes = survey.suspects("pattern", "pass")
    if (is_rewritten_right := runs.is_right(PASSES)) is False:
        evidence = "The decomposed graph is right. After Inductor's passes it is wrong, even with eager's kernels."
        switches = _among_patterns(runs, survey) or _among(runs, PASSES, survey.settings_for("graph-pass"))
        # torch's backend for decompositions treats changed inputs in another way than Inductor and `aot_eager` do.
        if not switches and runs.is_right(AUTOGRAD) is False and (earlier := _before_inductor(runs, survey)):
            return earlier
        return Fault("graph-pass", evidence, WHOLE, switches or _among(runs, PASSES, survey.suspects("decomposition")))
    # These are the passes that the last run could not vouch for.
    untried = survey.suspects("fused-pattern") + ([] if is_rewritten_right else passes)
    if switches := _among(runs, WHOLE, untried):
        return Fault(
            "graph-pass", "The decomposed graph is right, and so is the result without this pass.", WHOLE, switches
        )
    if is_rewritten_right:
        evidence = "After all of Inductor's passes, the graph is right with eager's kernels, and wrong with its own."
    else:
        evidence = "The decomposed graph is right, and skipping Inductor's passes does not help."
    switches = (
        _among(runs, WHOLE, survey.suspects("lowering"))
        or _among(runs, WHOLE, survey.settings_for("codegen"))
        or _among(runs, WHOLE, survey.suspects("lowering", "view"))
        or _among(runs, WHOLE, passes)
    )
    return Fault("codegen", evidence, WHOLE, switches)


def _among_patterns(runs: Runs, survey: Survey) -> list[Change]:
    """Skipping a pattern may let its twin match, as those of attention do. The survey learns of each such one."""
    for _ in range(_MAX_TWINS):
        passes = survey.suspects("pattern", "pass")
        if not survey.suspects("pattern") or runs.is_right(PASSES, passes) is not False:
            break
        seen = runs.survey(passes)[0]
        if not (twins := [piece for piece in seen.pieces if piece.kind == "pattern" and piece not in survey.pieces]):
            break
        survey.pieces += twins
    return _among(runs, PASSES, survey.suspects("pattern", "pass"))


def _settings_or_functions(runs: Runs, survey: Survey, stage: Stage, rung: Rung) -> list[Change]:
    return _among(runs, rung, survey.settings_for(stage)) or _among(runs, rung, survey.suspects("function"))


def _among(runs: Runs, rung: Rung, suspects: Sequence[Change]) -> list[Change]:
    return fewest(suspects, functools.partial(runs.is_right, rung))
