"""torchrig optimize."""

from __future__ import annotations

import math
import sys
from pathlib import Path

import click

from .._interpreter import find_interpreter
from ..errors import InputError
from ._next import print_next, suggest_apply, torchrig
from .common import json_on_refusal, json_option, output_option, print_result, python_option, status


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--budget",
    type=click.FloatRange(0, 1e6),
    default=600,
    metavar="SECONDS",
    help="End after this long, with the best so far. Default: 600.",
)
@click.option(
    "--allow", type=click.Choice(["tf32", "bf16"]), multiple=True, help="Let the recipe lower precision. Repeatable."
)
@click.option("--step", "anchor", metavar="NAME", help="The module, function or optimizer whose call ends a step.")
@click.option(
    "--jobs",
    type=click.IntRange(1, 64),
    metavar="N",
    help="Run at most N copies of the program at once. Default: as cores and memory allow.",
)
@click.option(
    "--total-steps",
    type=click.IntRange(1),
    metavar="N",
    help="The steps of the real run, which must repay the start-up. Default: those of PROGRAM.",
)
@click.option("--allow-writes", is_flag=True, help="Go on although some of the program's writes cannot be held back.")
@output_option
@python_option
@json_option
@click.argument("program", nargs=-1, required=True, type=click.UNPROCESSED)
def optimize(
    budget: float,
    allow: tuple[str, ...],
    anchor: str | None,
    jobs: int | None,
    total_steps: int | None,
    allow_writes: bool,
    output: Path,
    python: str | None,
    as_json: bool,
    program: tuple[str, ...],
) -> None:
    """Find the fastest correct way to run a program, and write it as a recipe.

    PROGRAM is `script.py [args]`, or any command after `--`. It is run many times, for a few steps each. It is not
    edited, and what it writes is held back.
    """
    from .._measure.launcher import command_for
    from .._search.runner import Program
    from ..optimize import _run
    from ..optimize._report.files import json_fields, reserve_files, write_files
    from ..optimize._report.terminal import print_optimization

    if math.isnan(budget):
        raise InputError("--budget needs seconds, not nan")
    status(f"Python: {(interpreter := find_interpreter(python))}")
    request = _run.Request(
        program=Program(command_for(program, interpreter), interpreter, anchor),
        budget_s=budget,
        allowed=allow,
        runs=jobs,
        total_steps=total_steps,
        may_write=allow_writes,
        output_to_stderr=as_json,
    )
    with json_on_refusal(as_json), reserve_files(output) as paths:
        result = write_files(_run.optimize(request, paths.trials, paths.recipe, status), paths)
    print_result(result, json_fields, print_optimization, as_json)
    if result.changes:
        suggest_apply(result.apply, program)
    elif result.untried and not result.interrupted:
        keep = ("python", "allow", "anchor", "jobs", "total_steps", "allow_writes", "output")
        longer = torchrig("optimize", "--budget", f"{max(2 * budget, 600):.0f}", keep=keep, program=program)
        print_next("search for longer", longer)
    else:
        profiling = torchrig("profile", keep=("python", "anchor", "output"), program=program)
        print_next("see where a step's time goes, for a change by hand", profiling)
    sys.exit(result.exit_code)
