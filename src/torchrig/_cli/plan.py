"""torchrig plan."""

from __future__ import annotations

import functools
import sys
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .._interpreter import OUR_OWN, find_interpreter
from .._shell import command_line, likely_shell
from ._installing import torch_index_option
from ._next import print_next, short_path, torchrig
from ._planning import PlanRequest, plan_options, project_options, refuse
from .common import json_option, print_json, python_option

if TYPE_CHECKING:
    from .._facts import Facts
    from .._plan.conflicts import Conflict
    from .._plan.constraints import Constraints
    from .._plan.stack import Plan
    from .._project.needs import Needs


@click.command()
@project_options
@plan_options
@click.option("--resolve", is_flag=True, help="Ask the index what the other packages need of torch. No code is run.")
@python_option
@torch_index_option
@json_option
def plan(python: str | None, resolve: bool, torch_index: str | None, as_json: bool, **given: Any) -> None:
    """Choose the torch and add-ons that work together, or with -r those for a project.

    It plans for this machine, or for the one that the options describe. It changes nothing, and without --resolve it
    uses no network.
    """
    from .._compat.mirrors import mirrored_command
    from .._plan import render
    from .._plan.conflicts import Conflict
    from .._plan.steps import build_prerequisites, by_hand_notes, conda_notes, plan_commands
    from .._terminal import strip_controls

    request = PlanRequest.take(given)
    (constraints, needs), facts = request.with_needs(), request.machine(python)
    if needs is None:
        made = _planned(facts, constraints)
    else:
        facts, made = _for_project(facts, constraints, needs, request, python, resolve)
    if isinstance(made, Conflict):
        refuse(facts, made, as_json)
    made = replace(made, notes=[*made.notes, *conda_notes(facts, made), *by_hand_notes(made)])
    commands, prerequisites = plan_commands(facts, made), build_prerequisites(facts, made)
    if as_json:
        print_json(render.plan_fields(made, commands, prerequisites, torch_index))
        return
    shell = likely_shell(facts.os)
    click.echo(f"{render.machine_line(facts)}\n\n{render.plan_text(made)}\n")
    if prerequisites:
        click.echo(f"{render.prerequisites_text(prerequisites, shell)}\n")
    click.echo("To install it by hand:")
    for command in commands:
        click.echo(f"  {strip_controls(command_line(mirrored_command(command, torch_index), shell))}")
    _suggest_setup(request, python, facts)


def _suggest_setup(request: PlanRequest, python: str | None, facts: Facts) -> None:
    """Name the environment that was planned for, if it is the user's own, and otherwise a new one."""
    keep = [*(field.name for field in fields(request)), "torch_index"]
    is_elsewhere = bool(request.saved or (request.gpus and python is None))
    is_users = facts.python.kind in ("venv", "conda") and facts.python.chosen_by != OUR_OWN and not is_elsewhere
    if is_users and facts.python.prefix and not request.python_version:
        setup = torchrig("setup", short_path(facts.python.prefix), keep=keep)
    else:
        setup = torchrig("setup", ".venv", keep=[*keep, "python"])
    print_next(f"install and verify it{' on that machine' if is_elsewhere else ''}", setup)


def _planned(facts: Facts, constraints: Constraints) -> Plan | Conflict:
    from .._plan.conflicts import Conflict, make_plan
    from .._plan.dependents import with_dependents

    made = make_plan(facts, constraints)
    return made if isinstance(made, Conflict) else with_dependents(facts, constraints, made)


def _for_project(
    facts: Facts, constraints: Constraints, needs: Needs, request: PlanRequest, python: str | None, resolve: bool
) -> tuple[Facts, Plan | Conflict]:
    """Plan a project, keeping the target's torch if it will do, and its Python if it is the user's environment."""
    from .._plan.project.planning import offline_plan
    from .._plan.project.project import Project
    from .._plan.project.pythons import plan_project

    is_named = request.python_version or request.saved or python
    is_open = not is_named and (bool(request.gpus) or find_interpreter().chosen_by == OUR_OWN)
    if facts.torch:
        constraints = replace(
            constraints, kept_torch=facts.torch.version.partition("+")[0], kept_variant=facts.torch.variant
        )
    project = Project(facts, constraints, needs if facts.python.kind == "conda" else needs.without_conda())
    if not resolve:
        return plan_project(project, functools.partial(offline_plan, planner=_planned), is_python_open=is_open)
    from .._install.project_resolving import resolved_plan
    from .._install.sources import Sources, check_find_links

    sources = Sources(find_links=check_find_links(request.find_links), folders_first=bool(request.find_links))
    sources = sources.with_pip_settings(Path(facts.python.prefix or sys.prefix))
    make = functools.partial(resolved_plan, planner=_planned, sources=sources, may_build=False)
    return plan_project(project, make, is_python_open=is_open)
