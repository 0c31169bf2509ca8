"""torchrig explain."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
from typing import TYPE_CHECKING

import click

from .._causes.catalogue import CAUSES, Cause
from .._findings import Fix, to_json
from .._interpreter import Interpreter, find_interpreter
from .._shell import Shell, likely_shell
from ..errors import InputError
from ._next import print_next, torchrig
from .common import json_option, print_json, status

if TYPE_CHECKING:
    from .._causes.logs import Match


_STOPPED_FROM_OUTSIDE = (130, 141, 143)  # By Ctrl+C, a closed pipe or SIGTERM.


class _TakesCommand(click.Command):
    """Keeps what follows `--` apart, which click would mix with the other arguments."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        command = args[cut + 1 :]
        if len(command) == 1 and _is_source(command[0]):
            cut, command = len(args), []
        elif cut < len(args) and not command:
            raise click.UsageError("name a command after --", ctx)
        rest = super().parse_args(ctx, args[:cut])
        ctx.params["command"] = command
        return rest


def _is_source(word: str) -> bool:
    is_log = os.path.isfile(word) and not word.endswith(".py") and shutil.which(word) is None
    return word == "-" or word in CAUSES or is_log


@click.command(cls=_TakesCommand)
@click.argument("source", metavar="[FILE|ID|-- COMMAND]", required=False)
@click.option("--python", metavar="PATH", help="The interpreter that failed, to examine it and give exact commands.")
@json_option
def explain(source: str | None, python: str | None, as_json: bool, command: list[str]) -> None:
    """Find the cause of a failure in its log, or describe a cause.

    With - or no FILE, it reads standard input. ID is the name of a cause, such as driver-too-old. A COMMAND is run, and
    explained if it fails; its output and exit code are passed on.
    """
    if command and source is not None:
        raise InputError("give either a log or a command")
    if source is None and not command and (sys.stdin is None or sys.stdin.isatty()):
        raise click.UsageError("name a log file or a cause, or pipe a log in")
    source = "-" if source is None else source
    if source in CAUSES and not os.path.isfile(source):
        if python is not None:
            raise InputError("--python goes with a log or a command; `torchrig doctor` examines an interpreter alone")
        _describe(CAUSES[source], as_json)
        print_next("examine this machine", torchrig("doctor"))
        return
    if source != "-" and not os.path.exists(source):
        raise InputError(_not_found(source))
    if os.path.isdir(source):
        raise InputError(f"{source!r} is a folder; name the log file in it")
    from .._causes.logs import explain_file
    from .._causes.logs.render import matches_text

    interpreter = None if python is None else find_interpreter(python)
    code, matches = _run(command, as_json) if command else (None, explain_file(source))
    if matches and interpreter:
        matches = _joined(matches, interpreter)
    if as_json:
        ending = {} if code is None else {"exit_code": code}
        print_json({"causes": [to_json(match, _shell()) for match in matches], **ending})
    elif code is None:
        click.echo(matches_text(matches, _shell()))
        print_next("check the rest of the stack" if matches else "examine the machine itself", torchrig("doctor"))
    elif code and (matches or code not in _STOPPED_FROM_OUTSIDE):
        text = matches_text(matches, _shell()) if matches else "torchrig recognised no cause in this output."
        click.echo(f"\n{text}", err=True)
    sys.exit(int(not matches) if code is None else code)


def _run(command: list[str], as_json: bool) -> tuple[int, list[Match]]:
    from .._causes.logs.running import Copy, run_copying

    copy = Copy()
    # Not sys.stdout, which swallows a closed pipe: the command must feel that, or `| head` would never end it.
    with contextlib.ExitStack() as stack:
        stack.enter_context(contextlib.suppress(OSError))  # Closing flushes, which fails as the write did.
        stdout, stderr = (stack.enter_context(open(fd, "wb", closefd=False)) for fd in (2 if as_json else 1, 2))
        code = run_copying(command, copy, stdout=stdout, stderr=stderr)
    return code, copy.explained() if code else []


def _joined(matches: list[Match], interpreter: Interpreter) -> list[Match]:
    from .._diagnose.logs import joined
    from .._probe import gather_facts

    status(f"Python: {interpreter}")
    return joined(matches, gather_facts(interpreter, quick=False, tolerant=True))


def _describe(cause: Cause, as_json: bool) -> None:
    from .._causes.logs.render import cause_text

    fix = Fix(cause.fix, [list(command) for command in cause.commands])
    if as_json:
        page = {"title": cause.title, "explanation": cause.explanation, "avoid": cause.avoid}
        print_json(
            {"causes": [{"id": cause.id, "line": None, "evidence": None, "fix": to_json(fix, _shell()), **page}]}
        )
    else:
        click.echo(cause_text(cause, fix, _shell()))


def _shell() -> Shell:
    return likely_shell("windows" if os.name == "nt" else "linux")


def _not_found(source: str) -> str:
    import difflib

    close = difflib.get_close_matches(source.lower(), CAUSES, n=1, cutoff=0.7)
    hint = f"; did you mean {close[0]}?" if close else "; to explain a message, pipe it to `torchrig explain -`"
    shown = f"'{source}'" if source.isprintable() else repr(source)
    return f"{shown} is neither a file nor the id of a cause" + (hint if close or " " in source else "")
