"""Pages that need no other file and no network, all in one style."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from .._templates import render


@dataclass(frozen=True)
class Bar:
    """One line of a `bar_chart`. Each piece has a class of the style sheet, and a time."""

    label: str
    pieces: list[tuple[str, float]]

    @property
    def ms(self) -> float:
        return sum(ms for _, ms in self.pieces)


def render_page(folder: Path, name: str, /, **values: object) -> str:
    """Return the text of the template `folder/name.jinja`, which may use `frame.html.jinja` and `page.css`."""
    return render([folder, Path(__file__).parent], name, **values)
