"""torchrig fusion tune and diff."""

from __future__ import annotations

import dataclasses
import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import click

from .._interpreter import find_interpreter
from ..errors import InputError
from ._next import print_next, short_path, suggest_accuracy, suggest_apply, suggest_optimize, suggest_profile, torchrig
from .common import json_on_refusal, json_option, print_result, python_option, status

if TYPE_CHECKING:
    from rich.console import Console

    from ..fusion._diff.results import Diff
    from ..profile._diff import ProfileDiff

_Found = TypeVar("_Found", "Diff", "ProfileDiff")
_PATH = click.Path(path_type=Path, readable=False)


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--budget",
    type=click.FloatRange(0, 1e6),
    default=900,
    metavar="SECONDS",
    help="Stop searching after this long. Default: 900.",
)
@click.option(
    "-o",
    "--output",
    type=_PATH,
    default=".",
    metavar="OUT",
    help="The folder for the result. Default: the current one.",
)
@click.option(
    "--steps", type=click.IntRange(1), metavar="N", help="Stop each run after N calls of a compiled function."
)
@python_option
@json_option
@click.argument("program", nargs=-1, required=True, type=click.UNPROCESSED)
def tune(
    budget: float, output: Path, steps: int | None, python: str | None, as_json: bool, program: tuple[str, ...]
) -> None:
    """Find settings that mend the kernels that lose.

    PROGRAM is `script.py [args]`, or any command after `--`. It is run many times, and is not edited.
    """
    from .._measure.launcher import command_for
    from ..fusion._capture import CaptureOptions
    from ..fusion._tune.search import tune as search
    from ..fusion._tune.terminal import print_tuning

    status(f"Python: {(interpreter := find_interpreter(python))}")
    command = command_for(program, interpreter)
    with json_on_refusal(as_json):
        tuning = search(command, interpreter, output, CaptureOptions(steps=steps), budget, status)
    print_result(tuning, dataclasses.asdict, print_tuning, as_json)
    if tuning.wrong:
        suggest_accuracy(program)
    elif any(trial.kept for trial in tuning.trials):
        suggest_apply(tuning.apply, program)
    else:
        suggest_optimize(program)
    sys.exit(tuning.exit_code)


@click.command()
@click.argument("old", type=_PATH)
@click.argument("new", type=_PATH)
@click.option(
    "--fail-over",
    type=click.FloatRange(0, 1e6),
    metavar="PERCENT",
    help="Exit 1 if the whole step, a kernel or the kernels' total lost more than this.",
)
@json_option
def diff(old: Path, new: Path, fail_over: float | None, as_json: bool) -> None:
    """Show what changed between two results.

    OLD and NEW are both comparisons or both profiles: each a JSON file, or a folder, for its latest one.
    """
    from .._reports.stored import read_stored
    from ..fusion._diff.results import diff as diff_comparisons
    from ..fusion._diff.terminal import print_diff
    from ..fusion._report.stored import RESULT_PATTERN
    from ..profile._diff import diff_profiles, is_profile, print_profile_diff, profile_in
    from ..profile._report.files import PROFILE_PATTERN

    if fail_over is not None and math.isnan(fail_over):
        raise InputError("--fail-over needs a percentage, not nan")
    before, after = (
        read_stored(path, [RESULT_PATTERN, PROFILE_PATTERN], "a comparison or a profile") for path in (old, new)
    )
    if is_profile(before) != is_profile(after):
        profile, other = (before, after) if is_profile(before) else (after, before)
        raise InputError(f"{profile.path} is a profile and {other.path} is not, so they cannot be compared")
    if is_profile(before):
        _conclude(diff_profiles(profile_in(before), profile_in(after), fail_over), print_profile_diff, as_json)
    else:
        _conclude(diff_comparisons(before, after, fail_over), print_diff, as_json)


def _conclude(found: _Found, show: Callable[[_Found, Console], None], as_json: bool) -> None:
    print_result(found, dataclasses.asdict, show, as_json)
    for failure in found.failures:
        status(f"failed: {failure}")
    given = click.get_current_context().params
    if given["fail_over"] is None:
        gate = torchrig("fusion diff", short_path(given["old"]), short_path(given["new"]), "--fail-over", "10")
        print_next("make a loss of over 10% fail a CI job", gate)
    elif found.failures:
        suggest_profile()
    sys.exit(1 if found.failures else 0)
