"""torchrig ide."""

from __future__ import annotations

import os
import re
from pathlib import Path

import click

from .._interpreter import find_interpreter
from ..errors import InputError
from ._installing import confirm, consent_options
from ._next import print_next, short_path, torchrig
from .common import json_on_refusal, json_option, print_json, python_option, status


@click.command()
@click.argument("editor", metavar="pycharm|vscode", type=click.Choice(["pycharm", "vscode"], case_sensitive=False))
@click.argument("project", default=".")
@python_option
@click.option("--script", metavar="FILE", help="What the run configuration runs, relative to the project.")
@click.option("--cwd", metavar="DIR", help="Its working folder, relative to the project. Default: the project's.")
@click.option("--env", "settings", multiple=True, metavar="NAME=VALUE", help="A variable to run with.")
@consent_options
@json_option
def ide(
    editor: str,
    project: str,
    python: str | None,
    script: str | None,
    cwd: str | None,
    settings: tuple[str, ...],
    yes: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Bind a project (default: this folder) to an environment.

    It merges into the IDE's files, keeps their comments, and backs each up first.
    """
    from .._install.ide_binding import bind_project, own_environment
    from .._project.documents import save_documents
    from .._terminal import strip_controls

    root = _existing(Path(), project, "the project's folder", is_folder=True)
    own = own_environment(root) if python is None else None
    interpreter = find_interpreter(own or python)
    status(f"Python: {interpreter.executable if own else interpreter}")
    bound = bind_project(
        editor,
        root,
        interpreter,
        script=None if script is None else _existing(root, script, "--script", is_folder=False),
        folder=None if cwd is None else _existing(root, cwd, "--cwd", is_folder=True),
        variables=dict(map(_variable, settings)),
    )
    if not bound.has_torch:
        status("This Python has no torch. If you meant another, name it with --python.")
    changed, notes = bound.changed, bound.notes
    for document in changed:
        status(f"\n{'Create' if document.original is None else 'Change'} {document.path}:")
        status("\n".join(map(strip_controls, document.difference().expandtabs(4).split("\n"))))
    saved = {}
    if changed and not dry_run:
        with json_on_refusal(as_json):
            confirm("\nWrite these?", yes)
        saved = save_documents(changed)
    if as_json:
        backups = {document.path: saved.get(document.path) for document in changed}
        files = [{"path": str(path), "backup": backup and str(backup)} for path, backup in backups.items()]
        print_json({"python": str(interpreter.executable), "files": files, "written": bool(saved), "notes": notes})
        return
    click.echo("" if changed else "The project is bound to this Python already.")
    for path, backup in saved.items():
        click.echo(f"Wrote {path}" + (f" (backup: {backup.name})" if backup else ""))
    for note in notes:
        click.echo(f"note: {note}")
    if not dry_run:
        print_next(
            "check that Python's stack", torchrig("doctor", "--python", short_path(interpreter.executable), keep=())
        )


def _existing(base: Path, given: str, what: str, *, is_folder: bool) -> Path:
    path = Path(os.path.abspath(base / os.path.expanduser(given)))
    if not (os.path.isdir(path) if is_folder else os.path.isfile(path)):
        raise InputError(f"{what}: {path} is not a {'folder' if is_folder else 'file'}")
    return path


def _variable(setting: str) -> tuple[str, str]:
    if (found := re.fullmatch(r"([A-Za-z_]\w*)=([^\x00-\x08\x0a-\x1f\ud800-\udfff]*)", setting, re.ASCII)) is None:
        raise InputError(f"--env {setting.partition('=')[0]!r}: write NAME=VALUE, on one line")
    return found[1], found[2]
