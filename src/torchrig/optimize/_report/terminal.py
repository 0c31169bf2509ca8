"""The result of `optimize` in the terminal, with the answer first."""

from __future__ import annotations

from rich.console import Console

from ..._reports.console import plain_table, print_files, print_line, print_summary, print_warnings
from ..._terminal import strip_controls
from .._result import Optimization
from . import text


def print_optimization(result: Optimization, console: Console) -> None:
    print_summary(console, list(map(strip_controls, text.summary(result))))
    if result.changes:
        console.print(plain_table(text.changes_table(result)))
    if note := text.unknown_shares(result):
        print_line(console, note)
    for label, figure in text.figures(result):
        print_line(console, f"{label + ':':<14}{strip_controls(figure)}")
    print_warnings(console, list(map(strip_controls, result.warnings)))
    print_files(console, result.files)
