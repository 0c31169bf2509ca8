"""torchrig profile."""

from __future__ import annotations

import sys
from pathlib import Path

import click

from .._interpreter import find_interpreter
from ._next import suggest_explain, suggest_kernels, suggest_optimize
from .common import RECIPE, json_on_refusal, json_option, output_option, print_result, python_option, status


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--steps", type=click.IntRange(2), metavar="N", help="Time N steady steps. Default: until they settle.")
@click.option("--step", "anchor", metavar="NAME", help="The module, function or optimizer whose call ends a step.")
@click.option("--recipe", type=RECIPE, help="Apply this recipe.")
@output_option
@click.option(
    "--timeout",
    type=click.IntRange(1),
    default=1800,
    metavar="SECONDS",
    help="Stop the program after this long, and report what there is. Default: 1800.",
)
@python_option
@json_option
@click.argument("program", nargs=-1, required=True, type=click.UNPROCESSED)
def profile(
    steps: int | None,
    anchor: str | None,
    recipe: str | None,
    output: Path,
    timeout: int,
    python: str | None,
    as_json: bool,
    program: tuple[str, ...],
) -> None:
    """Show where a step's time goes, and the lines that cost it.

    PROGRAM is `script.py [args]`, or any command after `--`. It is not edited, what it writes is held back, and it is
    stopped once enough is known.
    """
    from .._measure.launcher import INTERRUPTED_CODES, TIMED_OUT_CODE, command_for
    from .._measure.steps import StepOptions
    from .._reports.sharing import nameless_path
    from ..profile._report.files import json_fields, reserve_files, shareable, write_files
    from ..profile._report.terminal import print_profile
    from ..profile._run import profiled

    interpreter = find_interpreter(python)
    status(f"Python: {interpreter}")
    options = StepOptions(steps=steps, anchor=anchor, recipe=recipe, timeout_s=timeout, output_to_stderr=as_json)
    with (
        json_on_refusal(as_json),
        reserve_files(output) as paths,
        profiled(program, interpreter, options, status) as (measured, trace),
    ):
        result, failure = write_files(measured, trace, paths)
    print_result(shareable(result, Path()), json_fields, print_profile, as_json, failure)
    has_slow_kernel = any(found.id == "slow-kernel" for found in result.findings)
    if result.exit_code not in (0, TIMED_OUT_CODE, *INTERRUPTED_CODES):
        failing = command_for(program, interpreter)
        suggest_explain([nameless_path(failing[0]), *failing[1:]])
    elif has_slow_kernel or (result.payoff and result.payoff.verdict == "slower" and not result.findings):
        suggest_kernels(program)
    else:
        suggest_optimize(program)
    sys.exit(result.exit_code)
