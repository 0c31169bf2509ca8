"""torchrig install."""

from __future__ import annotations

import dataclasses
import functools
import platform
from typing import TYPE_CHECKING, Any

import click

from .._interpreter import find_interpreter
from .._shell import likely_shell
from ..errors import InputError
from ._building import BuildTerminal
from ._installing import Terminal, consent_options, source_options, take_sources
from ._next import suggest_verify
from ._planning import community_option, extra_option, requirements_option
from .common import json_on_refusal, json_option, print_json, python_option, status

if TYPE_CHECKING:
    from .._adding.run import InstallResult


@click.command()
@click.argument("requirements", nargs=-1, metavar="[REQUIREMENT]...")
@requirements_option
@extra_option
@click.option("-e", "--editable", multiple=True, metavar="DIR", help="A project to use from its own folder.")
@python_option
@click.option("-f", "--find-links", multiple=True, metavar="DIR", help="A folder of wheels.")
@community_option
@click.option("--change-torch", is_flag=True, help="Allow another torch, if the packages need one. --yes does not.")
@click.option("--installer", type=click.Choice(["uv", "pip"]), default="uv", help="Default: uv.")
@source_options
@click.option("--no-verify", is_flag=True, help="Keep the packages even if they do not import.")
@consent_options
@json_option
def install(
    requirements: tuple[str, ...],
    files: tuple[str, ...],
    extras: tuple[str, ...],
    editable: tuple[str, ...],
    python: str | None,
    find_links: tuple[str, ...],
    no_verify: bool,
    yes: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Add packages to an environment, and keep its torch.

    It takes a wheel that fits torch and the GPU, or else builds one. If a package then does not import, the
    environment is put back as it was.
    """
    from .._adding import run
    from .._adding.addition import InstallOptions
    from .._adding.building import Builder
    from .._project.reading import read_needs

    if not (requirements or files or editable):
        raise InputError("name the packages to install, or a file of them with -r")
    needs = read_needs(files, [*requirements, *(f"-e {folder}" for folder in editable)], extras=extras)
    sources = take_sources(given, find_links)
    options = InstallOptions(sources=sources, verify=not no_verify, **given)
    interpreter = find_interpreter(python)
    status(f"Python: {interpreter}")
    building = BuildTerminal(likely_shell(platform.system().lower()), yes)
    builder_for = functools.partial(Builder, interpreter, screen=building, explain=building.explain)
    with json_on_refusal(as_json):
        screen = Terminal(yes, as_json)
        result = run.install(interpreter, needs, options, screen, builder_for=builder_for, offer=building.offer)
    if as_json:
        print_json(_fields(result) | {"python": str(interpreter.executable)})
    elif result.changes and not options.dry_run:
        click.echo(_ending(result))
        suggest_verify()


def _fields(result: InstallResult) -> dict[str, Any]:
    pins = [
        {
            "name": pin.name,
            "asked": pin.asked,
            "planned": now and f"{pin.name}=={now}",
            "reason": f"{pin.origin}: torch stays",
        }
        for pin, now in result.unfollowed
    ]
    return {"changes": list(map(dataclasses.asdict, result.changes)), "imported": result.imported, "changed_pins": pins}


def _ending(result: InstallResult) -> str:
    imported = f"Installed, and imported: {', '.join(result.imported)}." if result.imported else "Installed."
    torch = next((change for change in result.changes if change.name == "torch"), None)
    return f"{imported} torch is now {torch.new}." if torch else imported
