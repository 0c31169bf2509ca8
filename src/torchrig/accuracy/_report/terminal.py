"""An accuracy check in the terminal, with the answer first."""

from __future__ import annotations

from rich.console import Console

from ..._reports.console import plain_table, print_files, print_line
from ..._terminal import labelled, strip_controls
from . import text
from .result import Accuracy

_STYLES = {"wrong": "bold red", "unknown": "bold yellow"}
_MAX_VALUES = 8


def print_accuracy(result: Accuracy, console: Console) -> None:
    print_line(console, text.headline(result), _STYLES.get(result.verdict, "bold"))
    for line in text.scope_lines(result):
        print_line(console, strip_controls(line))
    if lines := text.diagnosis_lines(result):
        print_line(console)
    for label, line in lines:
        if label in ("at", "code"):  # Unwrapped, so that an editor can follow the place.
            print_line(console, f"  {label + ':':<8}{strip_controls(line)}", "cyan" if label == "code" else "")
        else:
            print_line(console, labelled(label, line))
    if (call := result.first_wrong) is not None and len(call.differences) > 1:
        console.print(plain_table([list(map(strip_controls, row)) for row in text.values_table(call, _MAX_VALUES)]))
    else:
        print_line(console)
    for note in result.notes:
        print_line(console, f"note: {strip_controls(note)}", "dim")
    print_files(console, {"apply": result.apply, "script": result.script, **result.files})
