"""Lines and tables in the terminal, as every result prints them."""

from __future__ import annotations

from collections.abc import Mapping

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from .._terminal import strip_controls

# By kind, in the order in which they are listed: the label, and what to know of the file.
_FILES = {
    "apply": ("Recipe", ""),
    "script": ("Script", " (it showed the fault with torch alone)"),
    "html": ("Page", ""),
    "xlsx": ("Workbook", ""),
    "json": ("JSON", ""),
    "trace": ("Trace", " (for ui.perfetto.dev)"),
}


def print_line(console: Console, text: str = "", style: str = "") -> None:
    """Print text as it is: with no markup, and unwrapped, so that a path can be copied."""
    console.print(Text(text, style), soft_wrap=True)


def print_summary(console: Console, lines: list[str]) -> None:
    """Print a verdict in bold, and the lines that explain it."""
    for number, line in enumerate(lines):
        print_line(console, line, "" if number else "bold")


def print_warnings(console: Console, warnings: list[str]) -> None:
    for warning in warnings:
        print_line(console, f"warning: {warning}", "yellow")


def print_files(console: Console, files: Mapping[str, str | None]) -> None:
    """List a result's files, which are given by kind."""
    listed = [(f"{label}:", path, note) for kind, (label, note) in _FILES.items() if (path := files.get(kind))]
    width = max((len(label) for label, _, _ in listed), default=0)
    for label, path, note in listed:
        print_line(console, f"{label:<{width}} {strip_controls(path)}{note}")


def plain_table(cells: list[list[str]]) -> Table:
    """Return a table whose first line is its headings, with all columns but the first aligned right."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for number, heading in enumerate(cells[0]):
        table.add_column(heading, justify="right" if number else "left", overflow="fold")
    for line in cells[1:]:
        table.add_row(*map(Text, line))
    return table
