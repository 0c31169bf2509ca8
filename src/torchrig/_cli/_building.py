"""The screen of the commands that build."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import click

from .._shell import Shell, command_line
from ._installing import confirm
from .common import progress_bar, status

if TYPE_CHECKING:
    from .._build.job import Job
    from .._build.problems import BuildError
    from .._build.recipe import Recipe, Report
    from .._build.script import Step
    from .._causes.logs import Match
    from .._toolchain.machine import Machine

_SECONDS_BETWEEN_LINES = 15


@dataclass
class BuildTerminal:
    shell: Shell
    yes: bool

    def say(self, text: str) -> None:
        from .._terminal import strip_controls

        status(strip_controls(text))

    def show(self, recipe: Recipe, machine: Machine) -> None:
        from .._build.render import toolchain_text

        self.say(f"Source:    {recipe.title}")
        status(toolchain_text(machine, recipe.needs, recipe.toolchain, recipe.notes, recipe.findings, self.shell))

    def agree(self, question: str, steps: list[Step]) -> None:
        if steps:
            status("Steps:")
        for step in steps:
            self.say(f"  {command_line(step.command, self.shell)}")
        confirm(question, self.yes)

    def offer(self, question: str) -> bool:
        return not self.yes and bool(sys.stdin) and sys.stdin.isatty() and click.confirm(question, err=True)

    def allows(self, question: str) -> bool:
        return self.yes or self.offer(question)

    def explain(self, job: Job, error: BuildError) -> list[Match]:
        """Show why a step failed, and return the causes."""
        from .._build.failure import explain_failure
        from .._build.render import failure_text

        if error.output_from is None:
            return []
        causes, lines = explain_failure(job.log, error.output_from)
        status(failure_text(causes, lines, self.shell))
        status(f"Full log: {job.log}")
        return causes

    def suggest(self, text: str, command: list[str]) -> None:
        self.say(f"{text}\n  {command_line(command, self.shell)}")

    @contextlib.contextmanager
    def progress(self, label: str) -> Iterator[Report]:
        """Show a bar on a terminal, and plain lines in a log."""
        from .._build.time_left import TimeLeft, time_left_text

        left = TimeLeft()
        with (_bar if sys.stderr.isatty() else _lines)(label) as show:
            yield lambda done, total: show(done, total, time_left_text(left.estimate_s(time.monotonic(), done, total)))


@contextlib.contextmanager
def _bar(label: str) -> Iterator[Callable[[int, int | None, str], None]]:
    from .._build.time_left import duration_text

    started = time.monotonic()
    with progress_bar(label) as show:
        yield show
    status(f"{label}: {duration_text(time.monotonic() - started)}")


@contextlib.contextmanager
def _lines(label: str) -> Iterator[Callable[[int, int | None, str], None]]:
    from .._build.time_left import duration_text

    started = shown = time.monotonic()

    def show(done: int, total: int | None, left: str) -> None:
        nonlocal shown
        if time.monotonic() - shown >= _SECONDS_BETWEEN_LINES:
            shown = time.monotonic()
            counts = f"{label}: {done}/{total or '?'} after {duration_text(shown - started)}"
            status(f"{counts}, {left}" if left else counts)

    status(f"{label}...")
    yield show
