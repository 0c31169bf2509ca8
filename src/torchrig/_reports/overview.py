"""One page that sums up several results, and links to their own files."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .._files import write_atomically
from .._privacy import anonymous
from .names import claim
from .pages import Bar, render_page
from .sharing import readable


@dataclass(frozen=True, kw_only=True)
class Section:
    question: str
    command: str  # The one that answers it for the user's own program.
    answer: str
    has_failed: bool = False
    facts: Sequence[tuple[str, str]] = ()  # Each with its label.
    bars: Sequence[Bar] = ()
    lines: Sequence[str] = ()
    links: dict[str, str] = field(default_factory=dict)  # From a label to a file in the page's own folder.


@contextlib.contextmanager
def reserve_page(output: Path) -> Iterator[tuple[Path, Path]]:
    """Yield a free name, and a new folder for the program. That comes first, so that a bad `output` costs no run."""

    def path(stamp: str) -> Path:
        return output.absolute() / f"torchrig_demo_{stamp}.html"

    with claim(output, "program", lambda stamp: path(stamp).exists(), under="torchrig_demo") as (folder, stamp):
        yield path(stamp), folder


def write_page(path: Path, title: str, subject: str, sections: Sequence[Section]) -> None:
    text = render_page(
        Path(__file__).parent, "overview.html", title=title, subject=subject, sections=sections, masked=anonymous
    )
    write_atomically(path, readable(text).encode())
