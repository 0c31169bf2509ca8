"""Filling in Jinja templates, the same way for every report, script and project that torchrig writes."""

from __future__ import annotations

from pathlib import Path

import jinja2

from ._format import ms, percent, size_text, us


def render(folder: Path | list[Path], name: str, /, **values: object) -> str:
    """Return the text of the template `folder/name.jinja`. Values are escaped if `name` ends in .html or .svg."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(folder),
        autoescape=jinja2.select_autoescape(["html.jinja", "svg.jinja"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(ms=ms, us=us, percent=percent, size=size_text)
    return environment.get_template(f"{name}.jinja").render(values)
