"""From a wrong result to its stage, its line, its cure and its script."""

from __future__ import annotations

import linecache
from collections.abc import Callable, Sequence
from pathlib import Path

from ..._recipes.changes import NoDecomposition, NoLowering
from ..._target.steps.record import Site
from .._baseline import Baseline
from .._results import Check
from .cures import find_cure
from .diagnosis import Diagnosis, Place
from .ladder import Fault, locate
from .narrowing import fewest
from .runs import AUTOGRAD, MAX_RUNS, Runs
from .scripts import confirmed_script
from .survey import Survey
from .switches import NO_AUTOGRAD_CACHE, NO_GRAPH_CACHE, culprit_of

_MAX_PLACES = 5
_NO_SCRIPT = (
    "No script was written, because none with torch alone and made-up inputs showed the fault. It may need the "
    "program's own data, objects or extensions of the compiler."
)


def diagnose(
    baseline: Baseline, wrong: Check, recipes: Sequence[Path] = (), announce: Callable[[str], None] = lambda text: None
) -> Diagnosis:
    """Rerun a program whose check under `recipes` was `wrong`, until the fault is found and cured."""
    announce("The result is wrong. Running the program again, to find the stage that broke it")
    runs = Runs(baseline, wrong, recipes, announce)
    survey, afresh = runs.survey()
    fault = locate(runs, survey, afresh)
    sites = _sites(runs, survey, fault)
    cure, changes = find_cure(runs, survey, fault)
    sites = sites or _lines_to_leave(runs, survey, fault)
    notes = [f"The search was cut short after {MAX_RUNS} runs."] if len(runs.log) > MAX_RUNS else []
    script = confirmed_script(runs, survey, fault, sites, changes) if fault.stage else None
    notes += [_NO_SCRIPT] if fault.stage and not script else []
    # An overwritten output comes to light only when the program reads it, and no call is then wrong.
    call = wrong.first_wrong or next((call for call in reversed(wrong.calls) if call.kind == "compiled"), None)
    if not sites and call and call.file and call.line:
        sites = [Site(call.file, call.line)]
    return Diagnosis(
        stage=fault.stage,
        evidence=fault.evidence,
        culprits=list(filter(None, map(culprit_of, fault.switches))),
        places=[_place(site) for site in sites[:_MAX_PLACES]],
        kernels=survey.kernels_of(fault.switches)[:_MAX_PLACES],
        cure=cure,
        script=script,
        runs=runs.log,
        notes=notes,
    )


def _sites(runs: Runs, survey: Survey, fault: Fault) -> list[Site]:
    """Return the lines that the culprits act on. Of an operation's lines, only those at which it goes wrong."""
    sites = survey.sites_of(fault.switches)
    are_ops = all(isinstance(change, (NoDecomposition, NoLowering)) for change in fault.switches)
    if len(sites) < 2 or not are_ops or fault.rung is AUTOGRAD:  # An early decomposition is dropped at all lines.
        return sites

    def cures(some: list[Site]) -> bool | None:
        return len(some) == len(sites) or runs.is_right(fault.rung.only_at(some), fault.switches)

    return fewest(sites, cures)


def _lines_to_leave(runs: Runs, survey: Survey, fault: Fault) -> list[Site]:
    """Where no culprit has a line, return the fewest lines that make the result right when eager runs them."""
    is_cached = NO_AUTOGRAD_CACHE in fault.switches or NO_GRAPH_CACHE in fault.switches
    if fault.stage in (None, "dynamo", "cuda-graphs") or is_cached:  # These lie around a graph, and not in it.
        return []
    lines = list(dict.fromkeys(line.site for graph in survey.graphs for line in graph.statements if line.site))
    if not lines or runs.is_right(fault.rung.eager_at([])) is not False:  # Tracing it anew must not be the cure.
        return []
    return fewest(lines, lambda some: len(some) == len(lines) or runs.is_right(fault.rung.eager_at(some)))


def _place(site: Site) -> Place:
    return Place(file=site.file, line=site.line, code=linecache.getline(site.file, site.line).strip() or None)
