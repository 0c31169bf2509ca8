"""A profile in the terminal, with the answer first."""

from __future__ import annotations

from rich.console import Console
from rich.text import Text

from ..._causes.catalogue import cause
from ..._reports.console import plain_table, print_files, print_line, print_summary, print_warnings
from ..._terminal import labelled, strip_controls
from .._profile import Profile, StepFinding
from . import text


def print_profile(profile: Profile, console: Console) -> None:
    print_summary(console, [text.headline(profile), *map(strip_controls, text.step_lines(profile))])
    console.print(plain_table(text.parts_table(profile)))
    for label, figure in text.beside_the_parts(profile):
        print_line(console, f"{label + ':':<14}{figure}")
    if profile.ranks:
        console.print(plain_table(text.ranks_table(profile)))
        print_line(console, text.straggler_line(profile))
    print_line(console)
    for found in profile.findings:
        _print_finding(console, found)
    if not profile.findings:
        print_line(console, text.without_findings(profile), "bold")
    print_warnings(console, list(map(strip_controls, profile.warnings)))
    print_files(console, profile.files)


def _print_finding(console: Console, found: StepFinding) -> None:
    heading = Text.assemble((f"{text.cost(found)} [{found.id}]", "bold yellow"), f": {cause(found.id).title}")
    console.print(heading, soft_wrap=True)
    if found.file:  # Unwrapped, so that an editor can follow the place.
        print_line(console, f"  at:     {strip_controls(text.place(found.file, found.line))}")
    if found.code:
        print_line(console, f"  code:   {strip_controls(found.code)}", "cyan")
    print_line(console, labelled("seen", found.seen))
    print_line(console, labelled("fix", found.fix.text))
    print_line(console)
