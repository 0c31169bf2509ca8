"""torchrig build."""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .._findings import to_json
from .._interpreter import find_interpreter
from .._privacy import is_secret, public_url, without_secrets
from .._shell import SHELLS, Shell, likely_shell
from ..errors import InputError, Terminated, TorchrigError
from ._building import BuildTerminal
from ._next import suggest_verify
from .common import json_option, print_json, python_option, status

if TYPE_CHECKING:
    from .._build.job import Job
    from .._build.recipe import Recipe
    from .._build.script import Changes

_INTERRUPTED = 130


@click.command()
@click.argument("given", metavar="DIR|REQUIREMENT")
@python_option
@click.option("-o", "--output", default="dist", metavar="DIR", help="Where to keep the wheel and log. Default: dist.")
@click.option("--cpu", is_flag=True, help="Build without CUDA.")
@click.option("--no-install", is_flag=True, help="Stop once the wheel is built.")
@click.option("--torchvision", is_flag=True, help="After PyTorch, fetch the matching torchvision and build it too.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask before installing, or before fetching a CUDA compiler.")
@click.option("--dry-run", is_flag=True, help="Run the preflight, and print the build as a script.")
@click.option("--shell", type=click.Choice(SHELLS), help="The shell to write for. Default: the one in use.")
@json_option
def build(
    given: str,
    python: str | None,
    output: str,
    cpu: bool,
    no_install: bool,
    torchvision: bool,
    yes: bool,
    dry_run: bool,
    shell: Shell | None,
    as_json: bool,
) -> None:
    """Build an extension against the target's torch, or a checkout of PyTorch or TensorFlow.

    It chooses the toolchain, proves it on a tiny file, keeps the wheel and the log, installs the wheel and checks it.
    """
    from .._build.job import Job
    from .._build.recipe import BuildOptions
    from .._build.targets import find_target
    from .._probe.build_machine import survey

    folder = Path(os.path.abspath(os.path.expanduser(output)))
    options = BuildOptions(output=folder, install=not no_install, cpu=cpu, torchvision=torchvision)
    target, interpreter = find_target(given, options), find_interpreter(python)
    status(f"Python:    {interpreter}")
    machine = survey(interpreter)
    screen = BuildTerminal(shell or likely_shell(machine.facts.os), yes)
    job = Job(target.name, interpreter, machine, options, screen)
    more: dict[str, Any] = {}
    try:
        if dry_run:
            _dry_run(job, job.review(target.plan(job)), screen.shell, more if as_json else None)
        else:
            target.build(job)
    except (TorchrigError, KeyboardInterrupt) as error:
        _report_failure(job, error, screen, more, as_json)
    if as_json:
        print_json(_fields(job, screen.shell) | more)
    elif not dry_run:
        click.echo("\n".join(f"Wheel: {wheel}" for wheel in (job.result.wheel, job.result.torchvision) if wheel))
        if job.result.installed and "torch" in job.installed.versions:
            suggest_verify()


def _dry_run(job: Job, recipe: Recipe, shell: Shell, fields: dict[str, Any] | None) -> None:
    """Print the build as a script, and run the preflight.

    The script is printed even if something is missing, to be read now and run once that is mended.
    """
    from .._build.script import build_script

    if recipe.steps:
        private = [*job.setup_by_hand(recipe), *recipe.steps]
        steps = [dataclasses.replace(step, command=list(map(public_url, step.command))) for step in private]
        job.result.variables = job.variables_of(recipe)
        variables = _public(job.result.variables)
        if steps != private:
            job.note("the script leaves out an address's password or query; add it before you run the script")
        for name in job.result.variables.keys() - variables.keys():
            job.note(f"the script leaves out {name}, which holds a secret; set it before you run the script")
        if fields is None:
            click.echo(build_script(variables, steps, shell), nl=False)
        else:
            fields["commands"] = [step.command for step in steps]
    job.prove(recipe)


def _public(variables: Changes) -> Changes:
    """The variables that hold no secret, such as a proxy's password."""
    return {name: value for name, value in variables.items() if value is None or not is_secret(name, value)}


def _report_failure(job: Job, error: BaseException, screen: BuildTerminal, more: dict[str, Any], as_json: bool) -> None:
    from .._build.problems import BuildError

    shell = screen.shell
    causes = screen.explain(job, error) if isinstance(error, BuildError) else []
    more["causes"] = [to_json(cause, shell) for cause in causes]
    if job.result.wheel:
        status(f"Wheel: {job.result.wheel}")
    if isinstance(error, KeyboardInterrupt):
        exit_code = error.exit_code if isinstance(error, Terminated) else _INTERRUPTED
        error = TorchrigError("interrupted; the same command goes on from what has been compiled")
        error.exit_code = exit_code
    if as_json and not isinstance(error, InputError):
        print_json(_fields(job, shell) | more | {"reason": without_secrets(str(error))})
    raise error


def _fields(job: Job, shell: Shell) -> dict[str, Any]:
    from .._build.render import variable_fields

    fields = {
        name: str(value) if isinstance(value, Path) else value for name, value in dataclasses.asdict(job.result).items()
    }
    fields["findings"] = [to_json(found, shell) for found in job.result.findings]
    return fields | variable_fields(_public(job.result.variables)) | {"python": str(job.interpreter.executable)}
