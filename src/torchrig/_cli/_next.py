"""The end of every result: the next useful command, ready to paste."""

from __future__ import annotations

import os
import platform
import shutil
import sys
from collections.abc import Collection, Sequence
from pathlib import Path

import click
from click.core import ParameterSource

from .._shell import Command, command_line, likely_shell


def print_next(purpose: str, *commands: Sequence[str], err: bool = False) -> None:
    """Print what to do next and the commands that do it, except under --json."""
    from .._terminal import strip_controls

    if click.get_current_context().params.get("as_json"):
        return
    shell = likely_shell(platform.system().lower())
    click.echo(f"\nNext, {strip_controls(purpose)}:", err=err)
    for command in commands:
        click.secho(f"  {strip_controls(command_line(command, shell))}", bold=True, err=err)


def torchrig(name: str, *words: str, keep: Collection[str] = ("python",), program: Sequence[str] = ()) -> Command:
    """Return a command of torchrig's, with those of this run's options that `keep` names, and then a PROGRAM."""
    # The quick start's environment is not activated, and pip's folder of scripts may not be on PATH.
    start = ["torchrig"] if shutil.which("torchrig") else [short_path(sys.executable), "-m", "torchrig"]
    is_script = not program or (program[0].endswith(".py") and not program[0].startswith("-"))
    return [*start, *name.split(), *_given_options(keep), *words, *([] if is_script else ["--"]), *program]


def short_path(path: str | os.PathLike[str]) -> str:
    """Spell a path from the current folder if it lies there, and in a way that cannot be taken for an option."""
    from .._reports.sharing import nameless_path

    whole, here = Path(os.path.abspath(path)), Path.cwd()
    short = str(whole.relative_to(here)) if whole.is_relative_to(here) else nameless_path(os.fspath(path))
    return os.path.join(os.curdir, short) if short.startswith("-") else short


def suggest_profile() -> None:
    print_next("profile your own program, in place of train.py", torchrig("profile", program=["train.py"]))


def suggest_verify() -> None:
    print_next("prove the stack by running it", torchrig("verify"))


def suggest_optimize(program: Sequence[str]) -> None:
    print_next(
        "search for the fastest correct way to run it",
        torchrig("optimize", keep=("python", "anchor", "output"), program=program),
    )


def suggest_accuracy(program: Sequence[str]) -> None:
    print_next(
        "find the stage at fault, and a cure",
        torchrig("accuracy", keep=("python", "prelude", "output"), program=program),
    )


def suggest_apply(recipe: str, program: Sequence[str]) -> None:
    print_next("run the program with the recipe", torchrig("apply", short_path(recipe), program=program))


def suggest_kernels(program: Sequence[str]) -> None:
    print_next(
        "see which compiled kernels lose to eager",
        torchrig("fusion run", "--steps", "10", keep=("python", "recipe", "output"), program=program),
    )


def suggest_explain(command: Sequence[str]) -> None:
    print_next("run the program as usual, and have its failure explained", torchrig("explain", "--", *command))


def _given_options(names: Collection[str]) -> list[str]:
    """Spell out again those of the named options that are on this run's command line."""
    context, words = click.get_current_context(), []
    for option in context.command.params:
        name = option.name or ""
        if name in names and context.get_parameter_source(name) is ParameterSource.COMMANDLINE:
            for value in context.params[name] if option.multiple else [context.params[name]]:
                words += [option.opts[0]] if value is True else [option.opts[0], str(value)]
    return words
