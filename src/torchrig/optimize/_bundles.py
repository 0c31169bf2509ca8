"""Choosing which sets of changes to try, and learning from each.

A model takes long to compile, so the likely changes are tried together first, and the others as variations on that
bundle. What each member of a kept bundle saves is then found by leaving it out.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from .._measure.noise import STEP_TIE
from .._recipes.changes import Change, DontCompile
from ._candidates import COMPILING, Candidate

Changes = frozenset[Change]
# To gain; to find a change's share; to find what lower precision would give; to drop changes that save nothing.
Purpose = Literal["gain", "share", "offer", "prune"]


@dataclass(frozen=True)
class Bundle:
    """All the changes of one trial."""

    changes: Changes
    purpose: Purpose
    best: Changes  # What it must beat.
    base: Changes = field(compare=False)  # What it is held against, to learn the effect of `focus`.
    focus: tuple[Change, ...] = field(compare=False)  # What it adds to that, or takes from it.
    text: str = field(compare=False)

    def __str__(self) -> str:
        return self.text


@dataclass
class Bundler:
    compiles: bool  # The program does, as it is.
    allowed: Collection[str] = ()
    saved_ms: dict[Change, float] = field(default_factory=dict)  # Of each change whose own effect is known.
    _known: dict[Change, Candidate] = field(default_factory=dict)
    _hopeful: set[Change] = field(default_factory=set)
    _settled: set[Change] = field(default_factory=set)
    _unusable: set[Change] = field(default_factory=set)  # Of the settled ones: not even as a means to another.
    _left_out: set[Change] = field(default_factory=set)
    _barred: dict[Changes, str] = field(default_factory=dict)  # Why no recipe may hold all of these.

    def consider(self, candidates: Iterable[Candidate]) -> None:
        for candidate in candidates:
            if candidate.change not in self._known:
                self._known[candidate.change] = candidate
                if candidate.is_likely:
                    self._hopeful.add(candidate.change)

    def candidate(self, change: Change) -> Candidate:
        return self._known[change]

    def ordered(self, changes: Iterable[Change]) -> list[Change]:
        """Put what decides on compiling first, and the rest by expected saving."""
        return sorted(
            changes, key=lambda own: (self._known[own].slot != COMPILING, -self._known[own].saving_ms, str(own))
        )

    def bundles(self, best: Changes, step_ms: float, *, has_spare_cores: bool) -> list[Bundle]:
        """Return what to try next, the largest expected gain first."""
        open_ = [candidate for change, candidate in self._known.items() if change not in best | self._settled]
        open_.sort(key=lambda candidate: -candidate.saving_ms)
        usable = [candidate for candidate in open_ if candidate.flag in (None, *self.allowed)]
        lead = best
        for candidate in reversed(usable):  # So the largest saving takes a slot that several want.
            if candidate.change in self._hopeful:
                lead = self._with(lead, candidate) or lead
        hoped = tuple(self.ordered(lead - best))
        found = [Bundle(lead, "gain", best, best, hoped, self._text(best, lead))] if hoped else []
        found += self._variations(best, lead, [candidate for candidate in usable if not candidate.is_last], "gain")
        if not hoped:  # Or they would be of a recipe that is about to change.
            found += self._variations(best, best, [own for own in open_ if own not in usable], "offer")
            found += list(self._ablations(best, best)) or self._pruning(best, step_ms)
            found += self._variations(best, best, [candidate for candidate in usable if candidate.is_last], "gain")
        elif has_spare_cores and len(hoped) > 1:  # They also stand in for the bundle, if one of its members fails.
            found += self._ablations(best, lead)
        return [bundle for bundle in found if not self.why_barred(bundle.changes)]

    def why_barred(self, changes: Changes) -> str | None:
        return next((reason for barred, reason in self._barred.items() if barred <= changes), None)

    def note_time(self, bundle: Bundle, saved_ms: float | None, is_gain: bool) -> None:
        """Learn from a bundle whose base could be timed. `saved_ms` is against that, and None if the bundle failed."""
        if bundle.purpose == "share":
            self._left_out.update(bundle.focus)
            if saved_ms is not None:
                self.saved_ms[bundle.focus[0]] = -saved_ms
            return
        if bundle.purpose == "prune":
            if len(bundle.focus) == 1 and saved_ms is not None:  # A second timing of that change's own effect.
                self.saved_ms[bundle.focus[0]] = (self.saved_ms[bundle.focus[0]] - saved_ms) / 2
            return
        if is_gain:
            self._hopeful.update(bundle.focus)
        else:
            self._hopeful.difference_update(bundle.focus)
        is_alone = len(bundle.changes - bundle.base) == 1  # Else a failure may be that of another member.
        if len(bundle.focus) == 1 and (is_alone or saved_ms is not None):
            if saved_ms is None:
                self._unusable.update(bundle.focus)
            elif is_alone and bundle.base < bundle.changes:  # What it saves in place of another is not its share.
                self.saved_ms[bundle.focus[0]] = saved_ms
            if not is_gain or bundle.purpose == "offer":
                self._settled.update(bundle.focus)

    def note_wrong(self, bundle: Bundle, best: Changes) -> None:
        """Any of the new changes may be to blame, so from now on they are tried one by one."""
        added = bundle.changes - best
        self._hopeful -= added
        if added:
            self._barred[bundle.changes] = "it holds changes whose results did not pass"
        if len(added) == 1:
            self._settled |= added
            self._unusable |= added

    def bar(self, change: Change, reason: str) -> None:
        """Keep one change out of every recipe. The others of its bundle are still tried together."""
        self._barred[frozenset({change})] = reason
        self._settled.add(change)

    def note_kept(self, bundle: Bundle) -> None:
        self._settled |= bundle.changes
        self._hopeful -= bundle.changes

    def start_over(self, best: Changes, banned: Collection[Change]) -> None:
        """Offer the best recipe's changes anew, for a search without the banned ones."""
        self._settled = (self._settled - best) | {*banned}
        self._unusable.update(banned)
        self._hopeful = {*best} - {*banned}

    def _variations(
        self, best: Changes, base: Changes, candidates: Iterable[Candidate], purpose: Purpose
    ) -> Iterator[Bundle]:
        for candidate in candidates:
            if (changes := self._with(base, candidate)) and changes not in (base, best):
                yield Bundle(changes, purpose, best, base, (candidate.change,), self._text(best, changes))

    def _ablations(self, best: Changes, whole: Changes) -> Iterator[Bundle]:
        """Leave out each change in turn, but for one that others build on. That gets what they leave of the gain."""
        for change in self.ordered(whole - {*self.saved_ms, *self._left_out}):
            if (rest := whole - {change}) and rest == self._coherent(rest) and rest != best:
                text = f"leave out: {change}" if whole == best else self._text(best, rest)
                yield Bundle(rest, "share", best, whole, (change,), text)

    def _pruning(self, best: Changes, step_ms: float) -> list[Bundle]:
        idle = [own for own in self.ordered(best) if self.saved_ms.get(own, step_ms) <= STEP_TIE.margin(step_ms)]
        if idle and (rest := best - {*idle}) and rest == self._coherent(rest):
            return [Bundle(rest, "prune", best, best, tuple(idle), f"drop what saves nothing: {_joined(idle)}")]
        return []

    def _with(self, changes: Changes, candidate: Candidate) -> Changes | None:
        """Add a change in its slot, with the compiling that it needs. None if there is none to be had."""
        rest = {own for own in changes if not candidate.slot or self._known[own].slot != candidate.slot}
        if candidate.needs_compiling and not self._does_compile(rest):
            rest = {own for own in rest if self._known[own].slot != COMPILING}
            if not self.compiles:
                means = [
                    own for own in self._known.values() if own.slot == COMPILING and own.change not in self._unusable
                ]
                if not means:
                    return None
                rest.add(max(means, key=lambda own: own.saving_ms).change)
        return self._coherent(frozenset({*rest, candidate.change}))

    def _coherent(self, changes: Changes) -> Changes:
        if self._does_compile(changes):
            return changes
        return frozenset(change for change in changes if not self._known[change].needs_compiling)

    def _does_compile(self, changes: Iterable[Change]) -> bool:
        deciding = [change for change in changes if self._known[change].slot == COMPILING]
        return not isinstance(deciding[0], DontCompile) if deciding else self.compiles

    def _text(self, best: Changes, changes: Changes) -> str:
        instead = f", instead of: {_joined(self.ordered(best - changes))}" if best - changes else ""
        return _joined(self.ordered(changes - best)) + instead


def _joined(changes: Iterable[Change]) -> str:
    return " + ".join(map(str, changes))
