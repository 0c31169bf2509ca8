"""torchrig accuracy."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from .._interpreter import find_interpreter
from ._next import print_next, suggest_apply, suggest_optimize, torchrig
from .common import (
    RECIPE,
    json_on_refusal,
    json_option,
    output_option,
    print_result,
    python_option,
    status,
    timeout_option,
)

if TYPE_CHECKING:
    from ..accuracy._report.result import Accuracy


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--steps",
    type=click.IntRange(1),
    metavar="N",
    help="Compare the first N steps. Default: at least 6, and later ones that bring a new shape.",
)
@click.option("--recipe", type=RECIPE, help="Compare the program under this recipe with its eager run.")
@output_option
@timeout_option(1800, "Stop each run of the program after this long. Default: 1800.")
@python_option
@json_option
@click.argument("program", nargs=-1, required=True, type=click.UNPROCESSED)
def accuracy(
    steps: int | None,
    recipe: str | None,
    output: Path,
    timeout: int,
    python: str | None,
    as_json: bool,
    program: tuple[str, ...],
) -> None:
    """Check that compiled calls do what eager does, and if not, find the stage at fault and a cure.

    PROGRAM is `script.py [args]`, or any command after `--`. It is not edited, what it writes is held back, and it
    runs several times for a few steps.
    """
    from .._measure.launcher import command_for
    from ..accuracy import Options, record_baseline
    from ..accuracy._report.files import json_fields, reserve_files, shareable, write_files
    from ..accuracy._report.terminal import print_accuracy
    from ..accuracy._stages import diagnose

    interpreter = find_interpreter(python)
    status(f"Python: {interpreter}")
    command, recipes = command_for(program, interpreter), [Path(recipe)] if recipe else []
    options = Options(steps=steps, whole_program=bool(recipes), timeout_s=timeout)
    with (
        json_on_refusal(as_json),
        reserve_files(output) as paths,
        record_baseline(command, interpreter, options, status) as baseline,
    ):
        status("Running the program under the recipe" if recipes else "Running the compiled program")
        check = baseline.check(recipes, output=2 if as_json else 1)
        diagnosis = diagnose(baseline, check, recipes, status) if check.verdict == "wrong" else None
        result, failure = write_files(check, diagnosis, paths)
    print_result(shareable(result, Path()), json_fields, print_accuracy, as_json, failure)
    _suggest(result, recipe, program)
    has_compared = (recipes or check.graphs) and any(call.verdict != "unknown" for call in check.calls)
    is_no = check.verdict == "wrong" or (check.verdict == "unknown" and not has_compared)
    sys.exit(check.exit_code or int(is_no))


def _suggest(result: Accuracy, recipe: str | None, program: tuple[str, ...]) -> None:
    if result.apply:
        suggest_apply(result.apply, program)
    elif result.verdict == "wrong":
        print_next("describe this stack, for a report to PyTorch", torchrig("doctor", "--markdown"))
    elif result.verdict == "unknown":
        print_next("see what the program runs and compiles", torchrig("profile", program=program))
    elif recipe:
        suggest_apply(recipe, program)
    else:
        suggest_optimize(program)
