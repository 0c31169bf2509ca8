"""What the command line shows of a capture and a comparison."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path

from .._format import first_and_more, plural
from ..fusion._capture import Captured
from ..fusion._compare.measure import Progress
from ..fusion._comparison import Comparison
from ..fusion._pipeline import capture_counts
from ..fusion._report.files import UnwrittenError
from ..fusion._report.sharing import shareable
from ..fusion._report.terminal import print_comparison
from ..fusion._report.text import damage_text
from ..fusion._run import RunScreen
from .common import console, print_json, progress, status


class FusionScreen(RunScreen):
    """Status on standard error, and the result on standard output."""

    def __init__(self, as_json: bool) -> None:
        self.needs_stdout = self._as_json = as_json

    def say(self, text: str) -> None:
        status(text)

    def captured(self, captured: Captured) -> None:
        dump, counts = captured.dump, capture_counts(captured.dump)
        if steps := dump.index.get("steps"):
            status(f"Stopped the program after {plural(steps, 'step')}")
        kernels, calls = counts.kernel_count, counts.graph_calls
        status(f"Captured to {dump.folder} (kernels: {kernels}, calls of compiled code: {calls})")

    @contextlib.contextmanager
    def timing(self) -> Iterator[Progress]:
        try:
            with progress("Timing kernels and eager operations") as advance:
                yield advance
        except UnwrittenError as error:
            self._print(error.comparison)  # The measurements are worth having even so.
            raise

    def conclude(self, comparison: Comparison) -> int:
        """Print a comparison and what is wrong with it, and return the exit code."""
        self._print(comparison)
        return report_faults(comparison)

    def _print(self, comparison: Comparison) -> None:
        shared = shareable(comparison, Path(), keep_working=True)
        if self._as_json:
            print_json(shared.to_dict())
        else:
            print_comparison(shared, console())


def report_faults(comparison: Comparison) -> int:
    """Say what is wrong with a comparison, and return the exit code."""
    rows = comparison.kernels or comparison.library_calls or comparison.removed_ops
    if comparison.damage:
        status(f"error: {damage_text(comparison.damage)}; capture it again")
        return 2
    if all(row.verdict == "not-measured" for row in rows):
        status(f"error: nothing was measured: {rows[0].reason if rows else 'the compiled code does no work'}")
        return 1
    if wrong := [row.name for row in comparison.kernels if row.is_wrong]:
        status(f"error: wrong values from {first_and_more(wrong)}")
        return 1
    return 0
