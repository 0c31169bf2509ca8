"""Trying candidates in rounds, the largest expected gain first, and keeping each round's best once it is confirmed."""

from __future__ import annotations

import signal
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

from ..errors import Terminated
from .budget import Budget, OutOfTime

State = TypeVar("State")  # The program with some changes, as it was measured.
Candidate = TypeVar("Candidate", bound=Hashable)  # Its text follows "Trying to".


class Rejected(Exception):
    """A candidate is not kept. The text says why."""


@dataclass(frozen=True)
class Improvement(Generic[State]):
    state: State
    share: float  # Of the best time so far, that it saves.
    noise: float  # In that share.
    reason: str


class Objective(Protocol[State, Candidate]):
    """A time that a search lowers. Any method may raise OutOfTime."""

    @property
    def width(self) -> int:
        """How many candidates can be measured in one round."""

    def candidates(self, best: State) -> Sequence[Candidate]:
        """Return what could be tried next, the largest expected gain first."""

    def needed_s(self, best: State, count: int) -> float:
        """Estimate the least of the budget with which a round of that many candidates can end."""

    def measure(self, best: State, candidates: Sequence[Candidate]) -> Sequence[Improvement[State] | Rejected]:
        """Try each candidate against the best so far."""

    def confirm(self, best: State, candidate: Candidate, found: Improvement[State]) -> Improvement[State]:
        """Check a round's winner, or raise Rejected."""

    def keep(self, state: State) -> None:
        """Store a new best, so that it survives an interruption."""


@dataclass(frozen=True)
class Attempt(Generic[State, Candidate]):
    candidate: Candidate
    reason: str
    kept: Improvement[State] | None = None


@dataclass
class Searched(Generic[State, Candidate]):
    best: State
    attempts: list[Attempt[State, Candidate]] = field(default_factory=list)
    untried: list[Candidate] = field(default_factory=list)
    interrupted_code: int = 0  # The exit code for the signal that stopped the search.


def search(
    objective: Objective[State, Candidate], start: State, budget: Budget, say: Callable[[str], None]
) -> Searched[State, Candidate]:
    """Search until nothing is left to try, the budget runs out or the user interrupts. The best so far stands."""
    searched: Searched[State, Candidate] = Searched(start)
    try:
        while batch := _untried(objective, searched)[: objective.width]:
            budget.check(objective.needed_s(searched.best, len(batch)))
            _round(objective, searched, batch, budget, say)
    except OutOfTime:
        pass
    except KeyboardInterrupt as stop:
        searched.interrupted_code = exit_code_of(stop)
    searched.untried = _untried(objective, searched)
    return searched


def exit_code_of(stop: KeyboardInterrupt) -> int:
    return stop.exit_code if isinstance(stop, Terminated) else 128 + signal.SIGINT


def _untried(objective: Objective[State, Candidate], searched: Searched[State, Candidate]) -> list[Candidate]:
    tried = {attempt.candidate for attempt in searched.attempts}
    return [candidate for candidate in dict.fromkeys(objective.candidates(searched.best)) if candidate not in tried]


def _round(
    objective: Objective[State, Candidate],
    searched: Searched[State, Candidate],
    batch: list[Candidate],
    budget: Budget,
    say: Callable[[str], None],
) -> None:
    def decide(candidate: Candidate, reason: str, kept: Improvement[State] | None = None) -> None:
        searched.attempts.append(Attempt(candidate, reason, kept))
        number = f"{batch.index(candidate) + 1}. " if batch[1:] else ""
        say(f"  {number}{'kept' if kept else 'rejected'}: {reason}")

    if batch[1:]:
        say(f"Trying side by side ({budget.left_s:.0f} s left)")
        for number, candidate in enumerate(batch, 1):
            say(f"  {number}. {candidate}")
    else:
        say(f"Trying to {batch[0]} ({budget.left_s:.0f} s left)")
    gains: dict[Candidate, Improvement[State]] = {}
    for candidate, result in zip(batch, objective.measure(searched.best, batch), strict=True):
        if isinstance(result, Rejected):
            decide(candidate, str(result))
        else:
            gains[candidate] = result
    while gains:
        winner = _winner(gains)
        try:
            confirmed = objective.confirm(searched.best, winner, gains.pop(winner))
        except Rejected as rejection:
            decide(winner, str(rejection))
            continue
        objective.keep(confirmed.state)
        searched.best = confirmed.state
        decide(winner, confirmed.reason, confirmed)
        break
    for candidate, passed_over in gains.items():
        decide(candidate, f"{passed_over.reason}, but another did at least as well")


def _winner(gains: dict[Candidate, Improvement[State]]) -> Candidate:
    """Take the first that is as good as the best within noise. The order is that of the expected gains."""
    top = max(gains.values(), key=lambda found: found.share)
    return next(candidate for candidate, found in gains.items() if found.share >= top.share - top.noise)
