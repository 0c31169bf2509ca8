"""The outcome of tuning, in the terminal."""

from __future__ import annotations

from rich.console import Console

from ..._format import ms, percent, us
from ..._reports.console import plain_table, print_line, print_summary, print_warnings
from .outcome import Tuning


def print_tuning(tuning: Tuning, console: Console) -> None:
    print_summary(console, tuning.summary)
    times = [
        ("Eager", tuning.eager_ms, tuning.eager_us),
        ("Before", tuning.before_ms, tuning.before_us),
        ("After", tuning.after_ms, tuning.after_us),
    ]
    rows = [[label, "-" if step_ms is None else ms(step_ms), us(sum_us)] for label, step_ms, sum_us in times]
    console.print(plain_table([["", "Whole step, ms", "Kernels over all calls, us"], *rows]))
    if kept := [trial for trial in tuning.trials if trial.kept]:
        saved_us = tuning.before_us - tuning.after_us
        cells = [
            [trial.change, us(trial.saved_us), percent((trial.saved_us or 0) / saved_us), f"{trial.compile_s:+.1f}"]
            for trial in kept
        ]
        console.print(plain_table([["Change", "Saved us", "Share", "Compile s"], *cells]))
    print_warnings(console, tuning.warnings)
    advice = "The recipe" if kept else "This recipe changes nothing"
    print_line(console, f"{advice}: {tuning.apply}")
    if tuning.result:
        print_line(console, f"The result, for `torchrig fusion diff`: {tuning.result}")
