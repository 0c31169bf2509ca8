"""The tables of optimize.py, and its targets."""

from __future__ import annotations

import json
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

RIVALS = ("eager", "compile", "reduce-overhead", "by-hand")
MAX_SLOWER, MIN_MEAN_GAIN, MAX_CLAIM_ERROR = 1.05, 1.1, 0.10
TIE = 1.03  # Within the noise of two processes on a CPU.
Target = tuple[str, bool | None]  # None where a figure is missing.


@dataclass
class Figures:
    """One model's, by way: a rival's name, `recipe`, or `uncompiled` for the recipe of the program in eager."""

    ms: dict[str, float | None] = field(default_factory=dict)  # None if the program failed.
    losses: dict[str, list[float]] = field(default_factory=dict)  # By seed.
    searches: dict[str, dict[str, Any]] = field(default_factory=dict)

    def ratio(self, first: str, second: str) -> float | None:
        return _ratio(self.ms.get(first), self.ms.get(second))

    def claimed(self, label: str) -> float | None:
        search = self.searches.get(label, {})
        return _ratio(search.get("before_ms"), search.get("after_ms"))

    def kept(self, label: str) -> str:
        search = self.searches.get(label, {})
        return "; ".join(kept["change"] for kept in search.get("changes", [])) or search.get("verdict", "-")


def shown(value: float | None) -> str:
    return "-" if value is None else f"{value:.3g}"


def write(output: Path, figures: dict[str, Figures], uncompiled: list[str] | None) -> tuple[str, bool]:
    """Return the tables and whether a target is missed. `uncompiled` is None for the cases of a CPU."""
    stored = json.dumps({model: vars(own) for model, own in figures.items()})
    figures = {model: Figures(**own) for model, own in json.loads(stored).items()}  # Other threads go on adding.
    if uncompiled is None:
        tables, targets = [_cpu_table(figures)], list(_cpu_targets(figures))
    else:
        tables = [_times(figures), _recipes(figures, uncompiled), _losses(figures)]
        targets = list(_gpu_targets(figures, uncompiled))
    marks = {True: "met", False: "MISSED", None: "NOT MEASURED"}
    text = "\n\n".join([*tables, "\n".join(f"- {marks[is_met]}: {target}" for target, is_met in targets)]) + "\n"
    (output / "optimize.json").write_text(stored, encoding="utf-8")
    (output / "optimize.md").write_text(text, encoding="utf-8")
    return text, not all(is_met for _, is_met in targets)


def _ratio(first: float | None, second: float | None) -> float | None:
    return first / second if first and second else None


def _table(head: Sequence[str], rows: Sequence[Sequence[str | float | None]]) -> str:
    lines = [
        head,
        ["---"] * len(head),
        *([cell if isinstance(cell, str) else shown(cell) for cell in row] for row in rows),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _times(figures: dict[str, Figures]) -> str:
    rows = []
    for model, own in figures.items():
        times = ["fails" if own.ms.get(way, 0) is None else own.ms.get(way) for way in (*RIVALS, "recipe")]
        busy_ms = own.searches.get("recipe", {}).get("device_busy_ms")
        rows.append([model, *times, own.ratio("by-hand", "recipe"), busy_ms, _ratio(own.ms.get("recipe"), busy_ms)])
    return _table(["ms a step", *RIVALS, "recipe", "by hand / recipe", "GPU busy", "recipe / busy"], rows)


def _searches(figures: dict[str, Figures], uncompiled: list[str]) -> Iterator[tuple[str, Figures, str, str]]:
    """Yield each search's name and figures, its label, and the way that it started from."""
    yield from ((model, own, "recipe", "compile") for model, own in figures.items())
    yield from ((f"{model}, uncompiled", figures[model], "uncompiled", "eager") for model in uncompiled)


def _recipes(figures: dict[str, Figures], uncompiled: list[str]) -> str:
    rows = [
        [name, own.ms.get(label), own.claimed(label), own.ratio(start, label), own.kept(label)]
        for name, own, label, start in _searches(figures, uncompiled)
    ]
    return _table(["Search", "ms a step", "Claimed gain", "Measured gain", "Kept"], rows)


def _losses(figures: dict[str, Figures]) -> str:
    def spread(losses: list[float]) -> str:
        return f"{statistics.mean(losses):.3g} ({min(losses):.3g} to {max(losses):.3g})" if losses else "-"

    rows: list[list[str | float | None]] = [
        [model, *(spread(own.losses.get(way, [])) for way in ("eager", "by-hand", "recipe"))]
        for model, own in figures.items()
        if own.losses.get("eager")
    ]
    return _table(["Loss at step 200: mean of the seeds, and range", "Eager", "By hand", "Recipe"], rows)


def _cpu_table(figures: dict[str, Figures]) -> str:
    rows = []
    for model, own in figures.items():
        times = [own.ms.get(way) for way in ("eager", "compile", "recipe")]
        rows.append([model, *times, own.claimed("recipe"), own.ratio("eager", "recipe"), own.kept("recipe")])
    return _table(["ms a step", "eager", "compile", "recipe", "Claimed gain", "Measured gain", "Kept"], rows)


def _at_most(text: str, values: dict[str, float | None], limit: float) -> Target:
    known = {name: value for name, value in values.items() if value is not None}
    over = ", ".join(f"{name} {shown(value)}" for name, value in known.items() if not value <= limit)
    missing = ", ".join(name for name in values if name not in known)
    text += f" at most {limit:g}: the largest is {shown(max(known.values(), default=None))}"
    text += (f"; over it: {over}" if over else "") + (f"; missing: {missing}" if missing else "")
    return text, False if over else None if missing else True


def _gap(ratio: float | None) -> float | None:
    return None if ratio is None else abs(ratio - 1)


def _against_best(own: Figures) -> float | None:
    times = [ms for way in RIVALS if (ms := own.ms.get(way))]
    return _ratio(own.ms.get("recipe"), min(times)) if times and own.ms.keys() >= {*RIVALS} else None


def _loss_gap(own: Figures) -> float | None:
    eager, recipe = own.losses["eager"], own.losses.get("recipe")
    return abs(recipe[0] - eager[0]) / (max(eager) - min(eager) or 1e-12) if recipe and eager[1:] else None


def _gpu_targets(figures: dict[str, Figures], uncompiled: list[str]) -> Iterator[Target]:
    yield _at_most("recipe / best rival", {model: _against_best(own) for model, own in figures.items()}, MAX_SLOWER)
    means = {}
    for way in ("by-hand", "compile"):
        gains = [gain for own in figures.values() if (gain := own.ratio(way, "recipe"))]
        means[way] = (statistics.geometric_mean(gains) if gains else None), len(gains)
    (mean, count), over_default = means["by-hand"], shown(means["compile"][0])
    text = (
        f"geometric mean over by hand at least {MIN_MEAN_GAIN}: {shown(mean)} of {count} ({over_default} over compile)"
    )
    yield text, mean >= MIN_MEAN_GAIN if mean and count == len(figures) else None
    if uncompiled:
        ratios = {model: figures[model].ratio("uncompiled", "recipe") for model in uncompiled}
        yield _at_most("uncompiled program's recipe / compiled one's", ratios, MAX_SLOWER)
    errors = {
        name: _gap(_ratio(own.claimed(label), own.ratio(start, label)))
        for name, own, label, start in _searches(figures, uncompiled)
    }
    yield _at_most("error of the claimed gain", errors, MAX_CLAIM_ERROR)
    # A program that does not train reports an empty list, and one that was cut off reports none.
    trained = {model: own for model, own in figures.items() if own.losses.get("eager") != []}
    gaps = {model: _loss_gap(own) if "eager" in own.losses else None for model, own in trained.items()}
    if gaps:
        yield _at_most("distance from eager's loss / spread of its seeds", gaps, 1)


def _cpu_targets(figures: dict[str, Figures]) -> Iterator[Target]:
    yield _at_most("recipe / eager", {model: own.ratio("recipe", "eager") for model, own in figures.items()}, TIE)
    if own := figures.get("pointwise"):
        yield _at_most("pointwise: recipe / compiled by hand", {"pointwise": own.ratio("recipe", "compile")}, TIE)
    errors = {
        model: _gap(_ratio(own.claimed("recipe"), own.ratio("eager", "recipe"))) for model, own in figures.items()
    }
    yield _at_most("error of the claimed gain", errors, MAX_CLAIM_ERROR)
