"""torchrig fusion capture, compare, run and repro."""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .._interpreter import Interpreter, find_interpreter
from ._fusion_tuning import diff, tune
from ._next import print_next, short_path, suggest_accuracy, suggest_optimize, suggest_profile, torchrig
from .common import (
    RECIPE,
    json_on_refusal,
    json_option,
    output_option,
    print_json,
    python_option,
    status,
    timeout_option,
)

if TYPE_CHECKING:
    from ..fusion._comparison import Comparison
    from ..fusion._dump.format import AscendDump, Dump

_FOLDER = click.Path(path_type=Path, readable=False)
_TAKES_PROGRAM = {"allow_interspersed_args": False}  # Options after the program's name are the program's.
_program_argument = click.argument("program", nargs=-1, required=True, type=click.UNPROCESSED)


def _capture_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option("--real-tensors", is_flag=True, help="Also store weights and activations, to check values on."),
        click.option("--uncompiled", is_flag=True, help="Also record the operations that the model runs uncompiled."),
        click.option(
            "--recipe",
            "prelude",
            type=RECIPE,
            help="Apply this recipe to the program.",
        ),
        click.option(
            "--steps",
            type=click.IntRange(1),
            metavar="N",
            help="Stop capturing after N calls of a compiled function.",
        ),
    ):
        command = option(command)
    return command


_timeout_option = timeout_option(600, "Give up on a row after this long without progress. Default: 600.")


@click.group()
def fusion() -> None:
    """Compare torch.compile's kernels with eager."""


fusion.add_command(tune)
fusion.add_command(diff)


@fusion.command(context_settings=_TAKES_PROGRAM)
@click.option("-d", "--dump", type=_FOLDER, required=True, metavar="DUMP", help="The folder to record into.")
@_capture_options
@python_option
@json_option
@_program_argument
def capture(dump: Path, python: str | None, as_json: bool, program: tuple[str, ...], **options: Any) -> None:
    """Run a program, and record its compiled kernels.

    PROGRAM is `script.py [args]`, or any command after `--`. It is not edited.
    """
    from .._measure.launcher import command_for
    from .._reports.sharing import nameless_path
    from ..fusion._capture import CaptureOptions, capture_program
    from ..fusion._pipeline import capture_counts, capture_warnings
    from ._fusion_screen import FusionScreen

    interpreter = _announced(find_interpreter(python))
    with json_on_refusal(as_json):
        command, wanted = command_for(program, interpreter), CaptureOptions(**options)
        captured = capture_program(command, dump, interpreter, wanted, output_to_stderr=as_json, announce=status)
    FusionScreen(as_json).captured(captured)
    counts, warnings = capture_counts(captured.dump)._asdict(), capture_warnings(captured.dump)
    for warning in warnings:
        status(f"warning: {warning}")
    if as_json:
        folder = nameless_path(str(captured.dump.folder))
        print_json({"dump": folder, **counts, "exit_code": captured.exit_code, "warnings": warnings})
    captured.raise_if_failed()
    comparing = torchrig("fusion compare", "-d", short_path(dump), keep=())
    print_next("time the kernels against eager", comparing, err=True)  # Standard output is the program's alone.


@fusion.command()
@click.option(
    "-d", "--dump", "--fx_graph_path", "dump", type=_FOLDER, required=True, metavar="DUMP", help="The dump to replay."
)
@output_option
@click.option("--python", metavar="PATH", help="The interpreter to replay in. Default: the one that made the dump.")
@click.option("--run-edited", is_flag=True, help="Also run kernel files that were changed after the capture.")
@_timeout_option
@json_option
def compare(dump: Path, output: Path, python: str | None, run_edited: bool, timeout: int, as_json: bool) -> None:
    """Time a dump's kernels against eager.

    This runs the generated code that the dump holds, so use only dumps that you trust.
    """
    from ..fusion import _pipeline
    from ..fusion._dump.load import load_dump
    from ._fusion_screen import FusionScreen

    with json_on_refusal(as_json):
        loaded = load_dump(dump)
    interpreter, screen = _announced(_pipeline.interpreter_for(loaded, python)), FusionScreen(as_json)
    with screen.timing() as progress:
        comparison = _pipeline.compare(loaded, interpreter, output, progress, timeout, run_edited=run_edited)
    exit_code = screen.conclude(comparison)
    _suggest_for_dump(comparison, loaded, exit_code)
    sys.exit(exit_code)


@fusion.command(context_settings=_TAKES_PROGRAM)
@output_option
@click.option("--kernels-only", is_flag=True, help="Skip the run that times whole steps against eager.")
@_capture_options
@_timeout_option
@python_option
@json_option
@_program_argument
def run(
    output: Path,
    python: str | None,
    as_json: bool,
    program: tuple[str, ...],
    kernels_only: bool,
    timeout: int,
    **options: Any,
) -> None:
    """Say whether compiling paid, and which kernels lose.

    PROGRAM is `script.py [args]`, or any command after `--`. It is not edited.
    """
    from ..fusion._capture import CaptureOptions
    from ..fusion._run import run_program
    from ._fusion_screen import FusionScreen

    interpreter, screen = _announced(find_interpreter(python)), FusionScreen(as_json)
    with json_on_refusal(as_json):
        finished = run_program(
            program,
            interpreter,
            output,
            CaptureOptions(**options),
            screen,
            kernels_only=kernels_only,
            compare_if_failed=True,
            timeout_s=timeout,
        )
    exit_code = screen.conclude(finished.comparison)
    _suggest_for_program(finished.comparison, program, exit_code)
    sys.exit(finished.program_exit_code or exit_code)


@fusion.command()
@click.argument("result", type=_FOLDER)
@click.argument("kernel")
@click.option("-o", "--output", type=_FOLDER, metavar="FILE", help="The script to write. Default: repro_<id>.py.")
@click.option("-d", "--dump", type=_FOLDER, metavar="DUMP", help="The result's dump, if it has moved.")
@json_option
def repro(result: Path, kernel: str, output: Path | None, dump: Path | None, as_json: bool) -> None:
    """Write a script that reproduces one kernel's two timings.

    RESULT is a comparison's JSON, or a folder, for its latest one. KERNEL is a name or an id from it.
    """
    from ..fusion._repro.script import write_script

    path = write_script(result, kernel, output, dump)
    if as_json:
        print_json({"script": str(path)})
    else:
        click.echo(f"Wrote {path}. It needs only torch, and makes up its inputs.")
    print_next("run it, with a Python that has torch", ["python", short_path(path)])


def _suggest_for_program(comparison: Comparison, program: tuple[str, ...], exit_code: int) -> None:
    if any(row.is_wrong for row in comparison.kernels):
        suggest_accuracy(program)
    elif any(row.verdict == "slower" for row in comparison.kernels):
        tuning = torchrig("fusion tune", keep=("python", "steps", "output"), program=program)
        print_next("search for settings that mend the slower kernels", tuning)
    elif not exit_code:  # Otherwise nothing was measured, and the error says why.
        suggest_optimize(program)


def _suggest_for_dump(comparison: Comparison, dump: Dump | AscendDump, exit_code: int) -> None:
    """A dump names no program, so it can lead only to its own rows."""
    from ..fusion._dump.format import AscendDump

    faulty = [row for row in comparison.kernels if row.code_file and (row.is_wrong or row.verdict == "slower")]
    if (worst := max(faulty, key=lambda row: row.is_wrong, default=None)) is None:
        if not exit_code:
            suggest_profile()
    elif isinstance(dump, AscendDump):
        print_next(f"run {worst.name} by itself", ["python", short_path(dump.folder / (worst.code_file or ""))])
    else:
        script = torchrig("fusion repro", short_path(comparison.files["json"]), worst.id, keep=())
        print_next(f"write a script that reproduces {worst.name}", script)


def _announced(interpreter: Interpreter) -> Interpreter:
    status(f"Python: {interpreter}")
    return interpreter
