"""Causes, and where a log shows them, as text for a terminal."""

from __future__ import annotations

import click

from ..._findings import Fix
from ..._shell import Shell
from ..._terminal import fix_lines, labelled, strip_controls
from ..catalogue import Cause, cause
from .ranking import Match

_NOTHING = (
    "No known cause was recognised in this log.\n"
    "If it is empty or an excerpt, try the whole output, standard error included (2>&1): the cause is often far\n"
    "above the last error."
)


def matches_text(matches: list[Match], shell: Shell) -> str:
    blocks = []
    for index, match in enumerate(matches):
        known = cause(match.id)
        heading = click.style(f"{'also' if index else 'cause'}[{match.id}]", fg="yellow" if index else "red", bold=True)
        evidence = [f"    {strip_controls(line)}" for line in match.evidence.split("\n")]
        lines = [
            f"{heading}: {known.title}",
            f"  line {match.line}:",
            *evidence,
            *_particulars(match, is_first=not index),
        ]
        blocks.append("\n".join([*lines, *_advice(known, match.fix, shell)]))
    return "\n\n".join(blocks) or _NOTHING


def cause_text(known: Cause, fix: Fix, shell: Shell) -> str:
    return "\n".join([f"{click.style(known.id, bold=True)}: {known.title}", *_advice(known, fix, shell)])


def _particulars(match: Match, *, is_first: bool) -> list[str]:
    shown = ", ".join(value if name == "GPU" else f"{name} {value}" for name, value in match.shown.items())
    seen = match.seen or (match.package and f"The traceback passes through {match.package}.")
    rows = {"seen": seen, "log": shown if is_first else None, "here": match.machine}
    return [labelled(label, text) for label, text in rows.items() if text]


def _advice(known: Cause, fix: Fix, shell: Shell) -> list[str]:
    avoid = [labelled("avoid", known.avoid)] if known.avoid else []
    return [labelled("why", known.explanation), *fix_lines(fix, shell), *avoid]
