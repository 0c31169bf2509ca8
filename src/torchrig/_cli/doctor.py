"""torchrig doctor."""

from __future__ import annotations

import dataclasses
import importlib
import sys
from functools import partial
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from .._facts import Facts
from .._findings import GOALS, Finding, Goal, blockers, to_json
from .._interpreter import Interpreter, find_interpreter
from .._privacy import masked
from .._shell import likely_shell
from ..errors import InputError
from ._installing import Terminal, consent_options, source_options, take_sources
from ._next import print_next, suggest_verify, torchrig
from .common import json_on_refusal, json_option, print_json, python_option, status, timeout_option


@click.command()
@python_option
@click.option("--quick", is_flag=True, help="Do not import torch and its add-ons.")
@click.option("--for", "goal", type=click.Choice(GOALS), default="run", help="What must work, for exit code 0.")
@click.option("--from", "source", metavar="FILE", help="Judge saved facts, or collect_env or nvidia-smi output.")
@click.option("--save", type=click.Path(path_type=Path), metavar="FILE", help="Save the facts, safe to share.")
@click.option("--markdown", is_flag=True, help="Print Markdown for a bug report, safe to share.")
@click.option("--fix", is_flag=True, help="Show the fixes that change packages, and apply them as setup would.")
@click.option("-f", "--find-links", multiple=True, metavar="DIR", help="With --fix: a folder of wheels.")
@click.option("--installer", type=click.Choice(["uv", "pip"]), default="uv", help="With --fix. Default: uv.")
@source_options
@consent_options
@timeout_option(60, "The limit for each import. Default: 60.")
@json_option
def doctor(
    python: str | None,
    quick: bool,
    goal: Goal,
    source: str | None,
    save: Path | None,
    markdown: bool,
    fix: bool,
    timeout: int,
    as_json: bool,
    **fixing: Any,
) -> None:
    """Find the broken link in the GPU stack."""
    from .._probe import gather_facts

    _refuse_contradictions(python, source, fixing, fix=fix, has_two_formats=markdown and as_json)
    fixed: dict[str, Any] = {}
    mirror = fixing["torch_index"]
    if fix:
        facts, fixed = _fix(find_interpreter(python), goal, fixing, quick=quick, timeout_s=timeout, as_json=as_json)
    elif source is None:
        facts = gather_facts(
            find_interpreter(python), quick=quick, timeout_s=timeout, tolerant=True, meanwhile=_load_rules
        )
    else:
        from .._probe.saved import read_facts

        facts = read_facts(source)
    if save is not None:
        from .._probe.saved import save_facts

        save_facts(facts, save)
        status(f"Saved the facts to {save}")
    from .._diagnose import render
    from .._diagnose.rules import diagnose, verdicts

    findings, shell = diagnose(facts, goal), likely_shell(facts.os)
    if mirror:
        findings = [_through_mirror(found, mirror) for found in findings]
    if as_json:
        listed = [to_json(found, shell) for found in findings]
        fields = {"facts": dataclasses.asdict(facts), "findings": listed, "verdicts": verdicts(facts), **fixed}
        print_json(masked(fields))
    elif markdown:
        from .._diagnose.markdown import report_markdown

        click.echo(report_markdown(facts, goal, shell))
    else:
        click.echo(f"{render.stack_text(facts, findings, shell)}\n")
        click.echo(render.verdict_line(verdicts(facts)))
    if "reason" in fixed:
        status(fixed["reason"])
    if not markdown:
        _suggest(findings, source, has_fixed=fix and not fixing["dry_run"])
    sys.exit(1 if blockers(findings, goal) or "reason" in fixed else 0)


def _suggest(findings: list[Finding], source: str | None, *, has_fixed: bool) -> None:
    faults = [found for found in findings if found.severity != "info"]
    errors = [found for found in faults if found.severity == "error"]
    if source is not None and faults:
        print_next("read more about the first finding", torchrig("explain", faults[0].id))
    elif source is not None:
        print_next("prove the stack by running it, on that machine", ["torchrig", "verify"])
    elif not has_fixed and any(found.fix.packages for found in errors):
        keep = ("python", "goal", "find_links", "installer", "index_url", "torch_index", "offline")
        print_next("review and apply the fixes that change packages", torchrig("doctor", "--fix", keep=keep))
    elif errors:
        print_next("make the fixes above, and check again", torchrig("doctor", keep=("python", "goal")))
    else:
        suggest_verify()


def _through_mirror(found: Finding, mirror: str) -> Finding:
    from .._compat.mirrors import mirrored_command

    commands = [mirrored_command(command, mirror) for command in found.fix.commands]
    return dataclasses.replace(found, fix=dataclasses.replace(found.fix, commands=commands))


def _load_rules() -> None:
    """Import the rules, which takes about as long as the probes wait for the target."""
    importlib.import_module(".._diagnose.rules", __package__)


def _refuse_contradictions(
    python: str | None, source: str | None, fixing: dict[str, Any], *, fix: bool, has_two_formats: bool
) -> None:
    if source is not None and python is not None:
        raise InputError("--from judges a file, and --python an interpreter; give only one")
    if has_two_formats:
        raise InputError("give only one of --markdown and --json")
    if fix and source is not None:
        raise InputError("--fix changes an environment on this machine, so it cannot go with --from")
    given_by = click.get_current_context().get_parameter_source
    stray = [name for name in fixing if given_by(name) is ParameterSource.COMMANDLINE and name != "torch_index"]
    if stray and not fix:
        raise InputError(f"--{stray[0].replace('_', '-')} goes only with --fix")


def _fix(
    interpreter: Interpreter, goal: Goal, options: dict[str, Any], *, quick: bool, timeout_s: int, as_json: bool
) -> tuple[Facts, dict[str, Any]]:
    """Apply the fixes that change packages. Return the facts afterwards, and the fields to add to the JSON."""
    from .._install.fixing import fix_packages
    from .._probe import gather_facts

    examine = partial(gather_facts, interpreter, quick=quick, timeout_s=timeout_s)
    with json_on_refusal(as_json):
        sources, screen = take_sources(options, options["find_links"]), Terminal(options["yes"], as_json)
        repair = fix_packages(
            interpreter, examine, goal, sources, screen, installer=options["installer"], dry_run=options["dry_run"]
        )
    fields: dict[str, Any] = {"changes": [dataclasses.asdict(change) for change in repair.changes]}
    if repair.reason:
        fields["reason"] = repair.reason
    return repair.facts, fields
