"""torchrig lock."""

from __future__ import annotations

import dataclasses
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from .._interpreter import find_interpreter
from ._next import print_next, short_path, suggest_verify, torchrig
from .common import json_on_refusal, json_option, print_json, python_option, status

if TYPE_CHECKING:
    from .._install.drift import LockCheck
    from .._project.lock import Lock


@click.command()
@click.argument("file", default="torchrig.lock")
@python_option
@click.option("--check", is_flag=True, help="Report drift from the lock, and whether this machine can run it.")
@json_option
def lock(file: str, python: str | None, check: bool, as_json: bool) -> None:
    """Record an environment in FILE (default: torchrig.lock), or check one against it.

    `torchrig setup DIR --lock FILE` rebuilds it.
    """
    from .._install.drift import check_lock, rebuild_obstacles
    from .._install.environment import open_environment
    from .._install.locking import query_notes, record
    from .._project.lock import lock_bytes, read_lock, write_lock

    stored = read_lock(file) if check else None
    interpreter = find_interpreter(python)
    status(f"Python: {interpreter}")
    environment = open_environment(interpreter)
    if stored is not None:
        checked = check_lock(stored, environment)
        _print_check(checked, file, as_json)
        _suggest_after_check(checked, file, environment.prefix)
        sys.exit(0 if checked.can_rebuild and not checked.drift else 1)
    with json_on_refusal(as_json):
        made = record(environment)
    backup = None if file == "-" else write_lock(made, Path(file))
    for obstacle in (obstacles := list(rebuild_obstacles(made))):
        status(f"note: `torchrig setup` cannot rebuild this lock: {obstacle}.")
    for note in query_notes(environment):
        status(f"note: {note}")
    if as_json:
        print_json({"file": file, "backup": backup and str(backup), "lock": json.loads(lock_bytes(made))})
    elif file == "-":
        click.echo(lock_bytes(made), nl=False)
    else:
        _print_written(made, file, backup)
        if obstacles:
            print_next("see at any time whether it has drifted", torchrig("lock", short_path(file), "--check"))
        else:
            print_next("rebuild it, here or elsewhere", torchrig("setup", "new-env", "--lock", file, keep=()))


def _suggest_after_check(checked: LockCheck, file: str, prefix: Path) -> None:
    if not checked.can_run:
        print_next("choose a stack that this machine can run", torchrig("plan"))
    elif checked.drift and not checked.rebuild_obstacles:
        prune = ["--prune"] if any(drift.kind == "extra" for drift in checked.drift) else []
        print_next(
            "restore what the lock records", torchrig("setup", short_path(prefix), "--lock", file, *prune, keep=())
        )
    elif checked.drift:
        print_next("record the environment as it is", torchrig("lock", short_path(file)))
    else:
        suggest_verify()


def _print_written(made: Lock, file: str, backup: Path | None) -> None:
    hashed = sum(entry.sha256 is not None for entry in made.packages)
    click.echo(f"Wrote {file}: Python {made.python}, {len(made.packages)} packages, {hashed} with a hash.")
    if made.conda:
        channels = ", ".join(dict.fromkeys(entry.channel for entry in made.conda))
        click.echo(f"It also has the builds of conda's {len(made.conda)} packages, from {channels}.")
    if backup:
        click.echo(f"It differs from the earlier lock, which is now {backup.name}.")
    if made.torch is None:
        click.echo("This Python has no torch. If you meant another, name it with --python.")
    if made.needs.driver:
        code = " ".join(made.needs.architectures or []) or "its torch's code"
        click.echo(f"It needs driver {made.needs.driver} or later, and a GPU that runs {code}.")


def _print_check(checked: LockCheck, file: str, as_json: bool) -> None:
    from .._terminal import strip_controls

    if as_json:
        listed = [dataclasses.asdict(drift) for drift in checked.drift]
        verdicts = {"can_run": checked.can_run, "can_rebuild": checked.can_rebuild}
        obstacles = [*checked.run_obstacles, *checked.rebuild_obstacles]
        print_json({"drift": listed, **verdicts, "obstacles": obstacles, "notes": checked.notes})
        return
    lines = [f"The environment {'has drifted from' if checked.drift else 'matches'} {file}."]
    lines += [f"  {drift.kind:<8} {drift.name}: {drift.detail}" for drift in checked.drift]
    lines.append(f"This machine {'can' if checked.can_run else 'cannot'} run it.")
    lines += [f"  {obstacle}" for obstacle in checked.run_obstacles]
    lines += [f"`torchrig setup` cannot rebuild it: {obstacle}." for obstacle in checked.rebuild_obstacles]
    lines += [f"note: {note}" for note in checked.notes]
    click.echo("\n".join(map(strip_controls, lines)))
