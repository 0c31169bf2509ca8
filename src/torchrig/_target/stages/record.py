"""What a survey of a program's compilation writes down. It needs no torch, and holds no value of a tensor."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, Union

from ..steps.record import Site

SURVEY_PATTERN = "survey-*.jsonl"
SPLITTING_BACKEND = "eager_with_python_dispatcher"

# A `fused-pattern` is one that is lowered as a whole, and so has no operations that eager could run.
PieceKind = Literal["decomposition", "pass", "pattern", "fused-pattern", "lowering", "view", "function"]
Value = Union[bool, int, float, str, None]


@dataclass(frozen=True)
class Piece:
    """A piece of the compiler that had a hand in the program, or a function of the user's that Dynamo traced."""

    kind: PieceKind
    name: str
    site: Site | None = None
    origin: str = ""  # For a lowering, the operation that kernels are named after.


@dataclass(frozen=True)
class Statement:
    """One line of a graph's code."""

    code: str
    site: Site | None = None
    made_up: str = ""  # An expression that can stand in for its result, if there is one.


@dataclass(frozen=True)
class Graph:
    """A graph as Dynamo made it."""

    imports: list[str]
    inputs: list[str]  # Statements that make up its arguments.
    arguments: list[str]
    statements: list[Statement]
    contexts: list[str]  # Such as `torch.no_grad()`.
    is_dynamic: bool


@dataclass(frozen=True)
class Source:
    """A compiled function as the user wrote it, with statements that make up all that it uses."""

    name: str
    imports: list[str]
    definitions: list[str]
    calls: list[str]  # A tuple of arguments for each time that it was compiled, and for the wrong call.
    contexts: list[str]


@dataclass(frozen=True)
class Note:
    """One line of a survey's file. Each fills a few of the fields."""

    piece: Piece | None = None
    graph: Graph | None = None
    source: Source | None = None
    kernels: list[str] = field(default_factory=list)
    changed: dict[str, Value] = field(default_factory=dict)  # Settings of the program's, as `owner:name`.
    settings: dict[str, Value] = field(default_factory=dict)  # The values of those that were asked about.
    uses: list[Literal["inductor", "cuda-graphs", "cache"]] = field(default_factory=list)
