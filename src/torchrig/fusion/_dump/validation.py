"""Checking a dump's index: its form against the declared records, then the references between its tables."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import cast

import msgspec

from ..._target.recorded_calls import tensors_in
from ..._target.schema import CallEntry, DumpIndex, RecipeEntry, TensorEntry
from .format import STORED_FILE, stored_files


def form_problem(value: object, declared: type) -> str | None:
    """Return how a value departs from its declared type, or None. Fields that the type lacks are allowed."""
    try:
        msgspec.convert(value, declared)
    except (msgspec.ValidationError, UnicodeError) as error:
        return " ".join(str(error).split())
    return None


def index_problem(value: object) -> str | None:
    """Return the first thing that is wrong with an index, or None. Each check relies on those before it."""
    if problem := form_problem(value, DumpIndex):
        return problem
    index = cast(DumpIndex, value)
    checks = (_arguments, _calls, _files, _runs, _passes, _checks, _wholes)
    return next(itertools.chain.from_iterable(check(index) for check in checks), None)


def _arguments(index: DumpIndex) -> Iterator[str]:
    calls: list[tuple[str, CallEntry | RecipeEntry]] = [*index["calls"].items(), *index["recipes"].items()]
    for key, call in calls:
        tensors = tensors_in(call)
        if problem := form_problem(tensors, list[TensorEntry]):
            yield f"the call {key} has a malformed tensor: {problem}"
        if any(tensor["recipe"] not in index["recipes"] for tensor in tensors if "recipe" in tensor):
            yield f"the call {key} needs a recipe that is absent"


def _calls(index: DumpIndex) -> Iterator[str]:
    for key, call in index["calls"].items():
        if "." not in call.get("op", "") and call.get("kernel") not in index["kernels"]:
            yield f"the call {key} names no known kernel or operation"
        if "problem" not in call and not ("args" in call and "kwargs" in call):
            yield f"the call {key} has no arguments"
        if call["settings"] not in index["settings"]:
            yield f"the call {key} has no settings"
    for key, recipe in index["recipes"].items():
        if "." not in recipe["op"]:
            yield f"the recipe {key} names no operation"


def _files(index: DumpIndex) -> Iterator[str]:
    for name in stored_files(index):
        if not STORED_FILE.fullmatch(name):
            yield f"{name!r} is no name for a stored file"


def _is_operation(index: DumpIndex, key: str) -> bool:
    return key in index["calls"] and "op" in index["calls"][key]


def _runs(index: DumpIndex) -> Iterator[str]:
    for key, run in index["runs"].items():
        calls = [op["call"] for op in run["ops"].values()] + run.get("fills", [])
        if not all(_is_operation(index, call) for call in calls):
            yield f"the run {key} names a call that is absent"
        if any(op["within"] not in run["ops"] for op in run["ops"].values() if "within" in op):
            yield f"the run {key} names an operation that is absent"


def _passes(index: DumpIndex) -> Iterator[str]:
    for key, entry in index["passes"].items():
        if entry["run"] not in index["runs"] or entry["calls"] < 0:
            yield f"the pass {key} has no run, or a negative count"
        ops, sources = index["runs"][entry["run"]]["ops"], index.get("sources", {})
        for launch in entry["launches"]:
            if launch["call"] not in index["calls"] or any(op not in ops for op in launch["ops"]):
                yield f"the pass {key} names a call or an operation that is absent"
            if "name" not in launch and not _is_operation(index, launch["call"]):
                yield f"the pass {key} launches a kernel that has no name"
            if any(source not in sources for source in launch.get("sources", ())):
                yield f"the pass {key} names a source line that is absent"


def _checks(index: DumpIndex) -> Iterator[str]:
    for key, check in index.get("checks", {}).items():
        if not check["steps"] or any(step["call"] not in index["calls"] for step in check["steps"]):
            yield f"the check {key} names a call that is absent"


def _wholes(index: DumpIndex) -> Iterator[str]:
    for key, whole in index.get("wholes", {}).items():
        if whole["compiled"]:
            is_known = whole["work"].keys() <= index["passes"].keys()
        else:
            is_known = all(_is_operation(index, call) for call in whole["work"])
        if whole["calls"] < 0 or not is_known:
            yield f"the whole call {key} names work that is absent, or has a negative count"
