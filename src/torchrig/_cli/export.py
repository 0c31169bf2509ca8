"""torchrig export."""

from __future__ import annotations

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .._interpreter import find_interpreter
from .._privacy import public_url
from ..errors import InputError
from ._installing import confirm, consent_options, source_options, take_sources
from ._next import print_next, short_path
from ._planning import PlanRequest, plan_options, refuse
from .common import json_on_refusal, json_option, print_json, python_option, status

if TYPE_CHECKING:
    from .._install.exports.export import Exporter
    from .._install.exports.stack import Stack
    from .._project.documents import Document

_KINDS = ("requirements", "conda", "uv", "docker", "pylock")


@click.command()
@click.argument("kind", metavar="|".join(_KINDS), type=click.Choice(_KINDS))
@click.option("-o", "--output", metavar="FILE", help="Default: the tool's usual name, in this folder. - prints it.")
@python_option
@click.option("--lock", "lock_file", metavar="FILE", help="Export this lock, in place of the environment.")
@plan_options
@source_options
@click.option("--hashes", is_flag=True, help="For requirements: add each file's hash.")
@consent_options
@json_option
def export(
    kind: str,
    output: str | None,
    python: str | None,
    lock_file: str | None,
    hashes: bool,
    yes: bool,
    dry_run: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Write a requirements.txt, environment.yml, pyproject.toml, Dockerfile or pylock.toml.

    It exports the environment, a lock, or with any of plan's options a plan. An existing file is merged into, except
    a Dockerfile or pylock.toml, which is replaced. Either happens only after asking and a backup.
    """
    from .._install.exports.export import Exporter

    request = PlanRequest.take(given)
    if lock_file is not None and (request.asks_for_a_plan or python):
        raise InputError("--lock says what to export, so plan's options and --python cannot go with it")
    if hashes and kind != "requirements":
        raise InputError("--hashes goes only with requirements")
    sources = take_sources(given, request.find_links)
    if kind != "pylock" and (sources.index or sources.proxy or sources.offline):
        raise InputError("--index-url, --proxy and --offline go only with pylock, since no other export asks an index")
    exporter, is_printed = Exporter(kind, sources, request.system, hashes=hashes), output == "-"
    with json_on_refusal(as_json):
        stack = _stack(exporter, request, python, lock_file, as_json)
        exported = exporter.printed(stack) if is_printed else exporter.merged(stack, exporter.path(output))
        for note in exported.notes:
            status(f"note: {note}")
        saved = {} if is_printed else _save(exported.document, yes=yes, dry_run=dry_run)
    # The project's own lines may hold a password, which stays in its file.
    path, text = exported.document.path, public_url(exported.document.text)
    backup, left_out = saved.get(path), exported.left_out
    reason = f"the export lacks {' and '.join(left_out)}, for which it can name no wheel" if left_out else None
    if as_json:
        fields = {"backup": backup and str(backup), "text": text, "left_out": left_out}
        print_json({"file": None if is_printed else str(path), **fields, **({"reason": reason} if reason else {})})
    elif is_printed:
        click.echo(text, nl=False)
    elif saved:
        click.echo(f"Wrote {path}" + (f" (backup: {backup.name})" if backup else ""))
    elif not dry_run:
        click.echo(f"{path} is up to date.")
    if reason:
        status(f"Incomplete: {reason}. Run `torchrig build`, then name the wheel's folder in --find-links.")
        sys.exit(1)
    if not (is_printed or dry_run):
        print_next("install from it, where it is needed", _installing_command(kind, path))


def _installing_command(kind: str, path: Path) -> list[str]:
    file, folder = short_path(path), short_path(path.parent)
    return {
        "requirements": ["python", "-m", "pip", "install", "-r", file],
        "conda": ["conda", "env", "create", "-f", file],
        "uv": ["uv", "sync", "--project", folder],
        "docker": ["docker", "build", "-f", file, folder],
        "pylock": ["uv", "pip", "install", "-r", file],
    }[kind]


def _stack(exporter: Exporter, request: PlanRequest, python: str | None, lock_file: str | None, as_json: bool) -> Stack:
    """Give the stack that the options ask for: a lock's, a plan's or the environment's."""
    from .._plan.conflicts import Conflict
    from .._project.lock import read_lock

    if lock_file is not None:
        return exporter.of_lock(read_lock(lock_file))
    if not request.asks_for_a_plan:
        interpreter = find_interpreter(python)
        status(f"Python: {interpreter}")
        return exporter.of_environment(interpreter)
    request = replace(request, system=exporter.system, find_links=exporter.sources.find_links)
    facts = request.machine(python)
    is_for_elsewhere = request.saved or (request.gpus and python is None)
    stack = exporter.of_plan(facts, request.constraints(), None if is_for_elsewhere else find_interpreter(python))
    if isinstance(stack, Conflict):
        refuse(facts, stack, as_json)
    return stack


def _save(document: Document, *, yes: bool, dry_run: bool) -> dict[Path, Path | None]:
    """Write the file, and return it with its backup. A change to an existing one is shown and agreed to first."""
    from .._project.documents import save_documents
    from .._terminal import strip_controls

    is_new = document.original is None
    if document.is_changed and (dry_run or not is_new):
        changes = map(strip_controls, document.difference().split("\n"))
        status("\n".join([f"Changes to {document.path}:", *changes]))
        if not dry_run:
            confirm("Write them?", yes)
    return {} if dry_run else save_documents([document])
