"""torchrig setup."""

from __future__ import annotations

import dataclasses
import os
import platform
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .._findings import to_json
from .._shell import Shell, likely_shell
from ..errors import InputError
from ._installing import Terminal, consent_options, source_options, take_sources
from ._next import print_next
from ._planning import PlanRequest, plan_options, project_options, refuse
from .common import json_on_refusal, json_option, print_json, status

if TYPE_CHECKING:
    from .._install.environment import Environment
    from .._install.setup import SetupResult
    from .._install.targets import FromPlan


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@project_options
@plan_options
@click.option("--lock", "lock_file", metavar="FILE", help="Rebuild what this lock records, in place of a plan.")
@click.option("--prune", is_flag=True, help="With --lock: also remove the packages that it does not list.")
@click.option("--upgrade", is_flag=True, help="Take the newest torch, though the installed release would do.")
@click.option(
    "--installer", type=click.Choice(["uv", "pip", "conda", "mamba", "micromamba"]), default="uv", help="Default: uv."
)
@click.option("--python", metavar="PATH", help="The interpreter to make a new environment from.")
@source_options
@click.option("--no-verify", is_flag=True, help="Do not run verify afterwards.")
@consent_options
@json_option
def setup(
    folder: Path,
    lock_file: str | None,
    prune: bool,
    upgrade: bool,
    installer: str,
    python: str | None,
    no_verify: bool,
    yes: bool,
    dry_run: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Create or repair an environment, and verify it.

    Everything is downloaded before anything is removed, and an interrupted run is finished by the next. Mirrors, a
    proxy and folders apply to this run only.
    """
    from .._install.setup import SetupOptions, set_up
    from .._install.targets import FromLock, NoPlanError

    flags = PlanRequest.take(given)
    if lock_file is not None and (flags.asks_for_a_plan or upgrade):
        raise InputError("--lock says what to install, so plan's options and --upgrade cannot go with it")
    if prune and lock_file is None:
        raise InputError("--prune goes only with --lock")
    folder = Path(os.path.abspath(os.path.expanduser(folder)))
    sources = take_sources(given, flags.find_links)
    options = SetupOptions(sources=sources, installer=installer, python=python, dry_run=dry_run, verify=not no_verify)
    with json_on_refusal(as_json):
        request = _from_plan(flags, upgrade) if lock_file is None else FromLock(lock_file, prune)
        try:
            result = set_up(folder, request, options, Terminal(yes, as_json))
        except NoPlanError as error:
            refuse(error.facts, error.conflict, as_json)
    shell = likely_shell(platform.system().lower())
    if as_json:
        print_json(_fields(folder, result, shell))
    if result.has_failed:
        sys.exit(1)
    if result.environment is not None and not dry_run:
        _print_ending(result.environment, _verdict(result), shell)


def _from_plan(flags: PlanRequest, upgrade: bool) -> FromPlan:
    from .._install.targets import FromPlan

    constraints, needs = flags.with_needs()
    return FromPlan(
        constraints=constraints,
        needs=needs,
        upgrade=upgrade,
        saved=flags.machine(None) if flags.saved else None,
        gpus=flags.gpus,
        driver=flags.driver,
        cann=flags.cann,
        system=flags.system,
        python_version=flags.python_version,
    )


def _fields(folder: Path, result: SetupResult, shell: Shell) -> dict[str, Any]:
    return {
        **result.target.fields,
        "environment": str(folder),
        "changes": [dataclasses.asdict(change) for change in result.changes],
        "checks": [to_json(check, shell) for check in result.checks],
        **({"reason": result.reason} if result.reason else {}),
    }


def _verdict(result: SetupResult) -> str:
    if not result.checks:
        return "Installed, but not verified"
    if result.target.variant != "cpu" and all(check.device in (None, "cpu") for check in result.checks):
        return "Installed, but verified on the CPU only, since torch sees no GPU here"
    return "Ready"


def _print_ending(environment: Environment, verdict: str, shell: Shell) -> None:
    from .._install.environment import activation_command, former_place

    if place := former_place(environment):
        status(
            f"\nnote: This environment was made as {place}, and its activate, pip and other scripts still lead "
            "there. Use its python directly, or lock it and set up a new folder from the lock."
        )
    status(f"\n{verdict}.")
    print_next("use it", activation_command(environment, shell))
