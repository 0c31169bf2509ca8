"""A comparison in the terminal, with what loses named first."""

from __future__ import annotations

from collections import Counter

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..._format import first_and_more, percent, us
from ..._reports.console import plain_table, print_files, print_line, print_summary, print_warnings
from .._comparison import Comparison, Row
from .text import (
    VALUES_SCOPE,
    alarms,
    has_payoff_table,
    kernel_totals_table,
    losers,
    of_peak,
    payoff_table,
    setting,
    tally,
    totals_table,
    values_line,
)

_STYLES = {"slower": "bold red", "added": "yellow", "not-measured": "yellow", "undecided": "yellow", "faster": "green"}
_MAX_OF_A_VERDICT = 20


def print_comparison(comparison: Comparison, console: Console) -> None:
    for text in alarms(comparison):
        print_line(console, text, "bold red")
    if comparison.payoff is not None:
        print_summary(console, comparison.payoff.summary)
        console.print(plain_table(payoff_table(comparison.payoff)) if has_payoff_table(comparison) else "")
    print_line(console, setting(comparison))
    print_line(console, f"Method: {comparison.method}", "dim")
    print_line(console)
    _print_kernels(console, comparison)
    console.print(plain_table(totals_table(comparison)))
    for caveat in comparison.caveats:
        print_line(console, caveat)
    _print_unmeasured(console, comparison.rows)
    print_warnings(console, comparison.warnings)
    print_files(console, comparison.files)


def _print_kernels(console: Console, comparison: Comparison) -> None:
    kernels = comparison.kernels
    print_line(console, tally(kernels), "bold")
    if not kernels:
        return
    for text in losers(comparison):
        print_line(console, f"  slower: {text}", "red")
    print_line(console, values_line(comparison))
    print_line(console, VALUES_SCOPE)
    if comparison.kernel_totals:
        console.print(plain_table(kernel_totals_table(comparison.kernel_totals[:_MAX_OF_A_VERDICT])))
    shown = _first_of_each_verdict(kernels)
    console.print(_table(shown))
    if len(shown) < len(kernels):
        print_line(console, f"The workbook has {len(kernels) - len(shown)} more rows, of less weight.", "dim")


def _print_unmeasured(console: Console, rows: list[Row]) -> None:
    names_by_reason: dict[str | None, list[str]] = {}
    for row in rows:
        if row.verdict == "not-measured":
            names_by_reason.setdefault(row.reason, []).append(row.name)
    for reason, names in list(names_by_reason.items())[:_MAX_OF_A_VERDICT]:
        print_line(console, f"not measured: {first_and_more(names)}: {reason}", "yellow")


def _first_of_each_verdict(rows: list[Row]) -> list[Row]:
    seen: Counter[str] = Counter()
    shown = []
    for row in rows:
        seen[row.verdict] += 1
        if seen[row.verdict] <= _MAX_OF_A_VERDICT:
            shown.append(row)
    return shown


def _table(rows: list[Row]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, 1, 0, 0))
    table.add_column("Kernel, and what it replaced", overflow="fold")
    for heading in ("Calls", "Fused\nus/call", "Eager\nus/call", "Ratio", "Saved\nus", "Of\npeak"):
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column("Verdict", no_wrap=True)
    for row in rows:
        table.add_row(
            Text.assemble(row.label, "\n", (_replaced(row) + _place(row), "dim")),
            f"{row.calls:,}",
            us(row.fused_us),
            us(row.original_us),
            percent(row.ratio),
            us(row.saved_us),
            of_peak(row),
            Text(row.verdict, _STYLES.get(row.verdict, "")),
        )
    return table


def _place(row: Row) -> str:
    return "".join(f"\n at {source.place}" for source in row.sources[:1])


def _replaced(row: Row) -> str:
    names = list(dict.fromkeys(op.op for op in row.original_ops if not op.recomputed))
    listed = ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
    return f" <- {listed or ('unknown' if row.original_us is None else 'nothing')}"
