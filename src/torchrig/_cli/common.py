"""Options and output that the commands share."""

from __future__ import annotations

import contextlib
import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from .._privacy import without_secrets
from ..errors import InputError, TorchrigError

if TYPE_CHECKING:
    from rich.console import Console

_Result = TypeVar("_Result")

python_option = click.option(
    "--python",
    metavar="PATH",
    help="The interpreter, or its environment. Default: the active environment, else .venv, else torchrig's own.",
)
output_option = click.option(
    "-o",
    "--output",
    "--output_path",
    "output",
    type=click.Path(path_type=Path, readable=False),
    default=".",
    metavar="OUT",
    help="The folder for the reports. Default: the current one.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object on standard output.")


class _RecipePath(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        from .._recipes.reading import check_recipe

        check_recipe(path := str(super().convert(value, param, ctx)))
        return path


RECIPE = _RecipePath(exists=True, dir_okay=False, resolve_path=True)


def timeout_option(default: int, text: str) -> Callable[[Callable[..., Any]], Any]:
    return click.option("--timeout", type=click.IntRange(1, 86400), default=default, metavar="SECONDS", help=text)


def console(*, stderr: bool = False) -> Console:
    from rich.console import Console

    made = Console(stderr=stderr, highlight=False, markup=False, emoji=False)
    if not made.is_terminal:  # A file or a pipe has no edge to wrap at.
        made.width = max(made.width, 140)
    return made


def status(text: str) -> None:
    click.echo(without_secrets(text), err=True)


def print_json(fields: dict[str, Any]) -> None:
    click.echo(json.dumps({"schema": 1, **fields}, indent=1))


def print_result(
    result: _Result,
    to_fields: Callable[[_Result], dict[str, Any]],
    to_terminal: Callable[[_Result, Console], None],
    as_json: bool,
    unwritten: OSError | None = None,
) -> None:
    """Print a result, which is worth having even if its files are `unwritten`, and then raise that as an error."""
    if as_json:
        print_json(to_fields(result))
    else:
        to_terminal(result, console())
    if unwritten is not None:
        raise InputError(f"cannot write {unwritten.filename}: {unwritten.strerror}")


@contextlib.contextmanager
def json_on_refusal(as_json: bool) -> Iterator[None]:
    """When the answer is "no", a script still gets its one object, with the `reason`."""
    try:
        yield
    except TorchrigError as error:
        if as_json and not isinstance(error, InputError):
            print_json({"reason": without_secrets(str(error))})
        raise


@contextlib.contextmanager
def progress(label: str) -> Iterator[Callable[[int, int | None], None]]:
    """Show a bar on a terminal, and a few plain lines in a log."""
    if not sys.stderr.isatty():
        status(f"{label}: 0%")
        yield _log_quarters(label)
        return
    with progress_bar(label) as show:
        yield lambda done, total: show(done, total, "")


@contextlib.contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int | None, str], None]]:
    """Yield `show(done, total, remark)`. The total can be unknown, or grow, so there is no percentage."""
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    columns = (label, BarColumn(), "{task.fields[counts]}", TimeElapsedColumn(), "{task.fields[remark]}")
    # Few redraws, since they compete for the CPU with what is being timed.
    with Progress(*columns, console=console(stderr=True), transient=True, refresh_per_second=2) as bar:
        task = bar.add_task(label, total=None, counts="", remark="")
        # rich would stop the clock at the total, though more work may follow.
        yield lambda done, total, remark: bar.update(
            task, completed=done, total=total and total + 1, counts=f"{done}/{total or '?'}", remark=remark
        )


def _log_quarters(label: str) -> Callable[[int, int | None], None]:
    shown = 0

    def log(done: int, total: int | None) -> None:
        nonlocal shown
        if total and (quarter := 4 * done // total) > shown:
            shown = quarter
            status(f"{label}: {25 * quarter}%")

    return log
