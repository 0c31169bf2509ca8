"""torchrig env."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from .. import _process
from .._interpreter import Interpreter, find_interpreter
from .._shell import SHELLS, Shell, likely_shell
from ..errors import InputError, TorchrigError
from ._next import print_next, torchrig
from .common import json_on_refusal, json_option, print_json, python_option, status

if TYPE_CHECKING:
    from .._toolchain.machine import Machine
    from .._toolchain.needs import ToolchainRequirements


@click.command(context_settings={"allow_interspersed_args": False})
@python_option
@click.option("--shell", type=click.Choice(SHELLS), help="The shell to write for. Default: the one in use.")
@click.option("--cpu", is_flag=True, help="Choose no CUDA toolkit, only a compiler.")
@click.option("--check", is_flag=True, help="First prove the choice, by compiling and linking a tiny file.")
@click.option("--fetch", is_flag=True, help="If no CUDA toolkit fits torch, fetch its compiler into torchrig's cache.")
@json_option
@click.argument("command", nargs=-1, type=click.UNPROCESSED, metavar="[-- COMMAND]")
def env(
    python: str | None,
    shell: Shell | None,
    cpu: bool,
    check: bool,
    fetch: bool,
    as_json: bool,
    command: tuple[str, ...],
) -> None:
    """Choose a CUDA toolkit and a compiler that fit, and print their variables or run a command with them.

    \b
    bash:        eval "$(torchrig env)"
    PowerShell:  torchrig env --shell powershell | Out-String | Invoke-Expression
    cmd:         torchrig env --shell cmd > env.bat && call env.bat
    """
    from .._build import render
    from .._build.problems import errors_in
    from .._build.script import applied, environment_script
    from .._build.toolchain.choose import choose_toolchain
    from .._build.toolchain.fetch import lacks_toolkit
    from .._build.toolchain.preflight import PreflightError, run_preflight
    from .._build.toolchain.variables import toolchain_variables
    from .._causes.logs import explain_text
    from .._probe.build_machine import survey
    from .._toolchain.needs import extension_needs

    if command and as_json:
        raise InputError("give either --json or a command")
    interpreter = find_interpreter(python)
    status(f"Python:    {interpreter}")
    machine = survey(interpreter)
    shell, needs = shell or likely_shell(machine.facts.os), extension_needs(machine)
    needs = replace(needs, cuda="unused") if cpu else needs
    chosen = choose_toolchain(machine, needs, for_python=check)
    if fetch and not cpu and lacks_toolkit(chosen):
        with json_on_refusal(as_json):
            machine = _with_fetched_toolkit(machine, needs, interpreter)
        chosen = choose_toolchain(machine, needs, for_python=check)
    status(render.toolchain_text(machine, needs, chosen, chosen.notes, chosen.findings, shell))
    fields = render.toolchain_fields(chosen, shell)
    try:
        if errors_in(chosen.findings):
            raise TorchrigError("no toolchain fits; install what is named above")
        changes = toolchain_variables(machine, chosen)
        if check:
            fields["preflight_s"] = run_preflight(machine, needs, chosen, applied(changes, machine.variables))
            status(f"Preflight: a test file compiled and linked in {fields['preflight_s']:.1f} s")
    except TorchrigError as error:
        if isinstance(error, PreflightError):
            status(render.failure_text(explain_text(error.output), error.output.splitlines()[:20], shell))
        if as_json:
            print_json(fields | render.variable_fields({}) | {"reason": str(error)})
        raise
    if command:
        sys.exit(_run(command, applied(changes, machine.variables)))
    if as_json:
        print_json(fields | render.variable_fields(changes))
    else:
        click.echo(environment_script(changes, shell), nl=False)
        if sys.stdout.isatty():  # Otherwise a shell reads it.
            building = torchrig(
                "env", keep=("python", "cpu"), program=["python", "-m", "pip", "install", "--no-build-isolation", "."]
            )
            print_next("run a build with these variables, such as", building)


def _with_fetched_toolkit(machine: Machine, needs: ToolchainRequirements, interpreter: Interpreter) -> Machine:
    from .._build.toolchain.fetch import fetch_toolkit, toolkit_to_fetch
    from .._install.sources import Sources

    sources = Sources().with_pip_settings(Path(machine.facts.python.prefix or ""))
    if fetch := toolkit_to_fetch(machine, needs, sources):
        return fetch_toolkit(fetch, interpreter, sources, status)
    status("note: nothing is fetched. That takes a torch for CUDA 12 or 13, on x86-64, and an index to fetch from.")
    return machine


def _run(command: tuple[str, ...], variables: Mapping[str, str]) -> int:
    if (program := shutil.which(command[0], path=variables.get("PATH"))) is None:
        raise InputError(f"{command[0]}: there is no such program")
    try:
        if sys.platform != "win32":  # Signals and the exit status are then the command's own.
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)
            os.execve(program, [program, *command[1:]], variables)
        signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl+C reaches the command too, which decides.
        return subprocess.run(_process.launchable(command, variables), env=variables).returncode
    except OSError as error:
        raise InputError(f"cannot run {command[0]}: {error.strerror or error}") from error
