"""Naming and writing the files of `optimize`."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..._files import write_atomically
from ..._privacy import anonymous
from ..._reports.names import claim
from ..._reports.pages import Bar, render_page
from ..._reports.sharing import nameless_path, readable
from .._result import Optimization
from . import text

_TRIALS = "torchrig_optimize_trials"


@dataclass(frozen=True)
class Paths:
    trials: Path
    recipe: Path
    json: Path
    html: Path


@contextlib.contextmanager
def reserve_files(output: Path) -> Iterator[Paths]:
    """Yield free names. That comes first, so that an unwritable folder costs no run."""
    with claim(output, "trials", lambda stamp: any(output.glob(f"torchrig_*_{stamp}.*")), under=_TRIALS) as claimed:
        (trials, stamp), folder = claimed, output.absolute()
        report = folder / f"torchrig_optimize_{stamp}"
        yield Paths(
            trials, folder / f"torchrig_recipe_{stamp}.py", report.with_suffix(".json"), report.with_suffix(".html")
        )


def write_files(result: Optimization, paths: Paths) -> Optimization:
    """Return the result with the files that could be written, and a warning for the rest."""
    stored = replace(_shareable(result, paths.json.parent), files={"json": paths.json.name, "html": paths.html.name})
    contents = {
        "json": (paths.json, json.dumps({"schema": 1, **json_fields(stored)}, indent=1)),
        "html": (paths.html, page_text(stored)),
    }
    files, warnings = {}, [*result.warnings]
    for kind, (path, content) in contents.items():
        try:
            write_atomically(path, content.encode())
            files[kind] = nameless_path(str(path))
        except OSError as error:
            warnings.append(f"cannot write {nameless_path(str(path))}: {error.strerror}")
    return replace(result, files=files, warnings=warnings)


def json_fields(result: Optimization) -> dict[str, Any]:
    return {"summary": text.summary(result), **dataclasses.asdict(result)}


def page_text(result: Optimization) -> str:
    times_ms = [result.before_ms, *(trial.step_ms for trial in result.trials if trial.step_ms)]
    return render_page(
        Path(__file__).parent,
        "optimize.html",
        result=result,
        wording=text,
        bars=step_bars(result),
        Bar=Bar,
        width_ms=max(times_ms),
    )


def step_bars(result: Optimization) -> list[Bar]:
    bars = [Bar("As it is", [("plain", result.before_ms)])]
    if result.changes:
        bars.append(Bar("With the recipe", [("kept", result.after_ms)]))
    if result.device_busy_ms:
        bars.append(Bar("GPU busy, as it is", [("busy", result.device_busy_ms)]))
    return bars


def _shareable(result: Optimization, base: Path) -> Optimization:
    """Return the result without personal text, since people attach these files to bug reports."""

    def shown(path: str | None) -> str | None:
        return path and readable(Path(os.path.relpath(Path(path).resolve(), base.resolve())).as_posix())

    def sentence(words: str) -> str:
        return readable(anonymous(words))

    return replace(
        result,
        apply=shown(result.apply) or "",
        unrepaid_recipe=shown(result.unrepaid_recipe),
        trials=[replace(trial, reason=sentence(trial.reason), recipe=shown(trial.recipe)) for trial in result.trials],
        warnings=list(map(sentence, result.warnings)),
    )
