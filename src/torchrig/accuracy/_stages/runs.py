"""Running the program again with parts of the compiler changed, each way only once."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..._format import first_and_more
from ..._recipes.changes import Change
from ..._recipes.writer import MadeFor, recipe_text
from ..._target.stages.record import SPLITTING_BACKEND
from ..._target.steps.record import Site
from .._baseline import Baseline
from .._results import Check
from .diagnosis import Run
from .survey import Survey, read_survey
from .switches import SETTINGS, key_of

MAX_RUNS = 60  # Of the search. Confirming a cure is never refused.
_PROBES = "from _torchrig_in_target._target.stages import probes\n\n"
# Dynamo looks up the module of each function that it traces.
_EARLIER = """# The recipe that was checked comes first, as a module of its own.
import sys, types

checked = sys.modules[f"{{__name__}}_{number}"] = types.ModuleType(f"{{__name__}}_{number}")
exec({source!r}, vars(checked))

"""


@dataclass(frozen=True)
class Rung:
    """The compiler, cut off after one of its stages."""

    title: str
    backend: str | None = None
    probe: str = ""  # Calls of functions in `_target/stages/probes.py`.

    def only_at(self, sites: Sequence[Site]) -> Rung:
        return self._with_lines("only at", "only_at", sites)

    def eager_at(self, sites: Sequence[Site]) -> Rung:
        return self._with_lines("with eager at", "eager_at", sites)

    def _with_lines(self, words: str, probe: str, sites: Sequence[Site]) -> Rung:
        lines = [(site.file, site.line) for site in sites]
        where = first_and_more([f"line {site.line}" for site in sites] or ["no line"])
        return replace(self, title=f"{self.title}, {words} {where}", probe=f"{self.probe}\nprobes.{probe}({lines!a})")


DYNAMO = Rung("Dynamo alone", "eager")
EARLY_DECOMPOSITIONS = Rung("Dynamo and the early decompositions", SPLITTING_BACKEND, "probes.add_splitting_backend()")
AUTOGRAD = Rung("up to AOTAutograd", "aot_eager")
DECOMPOSITIONS = Rung("up to Inductor's decompositions", "aot_eager_decomp_partition")
PASSES = Rung("up to Inductor's graph passes", probe="probes.generate_no_code()")
WHOLE = Rung("the whole compiler")


@dataclass
class Runs:
    """Each run ends after the call that `wrong` found to be the first wrong one."""

    baseline: Baseline
    wrong: Check
    recipes: Sequence[Path]
    announce: Callable[[str], None]
    cured: tuple[Change, ...] = ()  # What took an earlier fault away.
    log: list[Run] = field(default_factory=list)
    _known: dict[tuple[Rung, frozenset[Change]], bool | None] = field(default_factory=dict, init=False)

    def is_right(self, rung: Rung = WHOLE, changes: Sequence[Change] = ()) -> bool | None:
        """None means that the run failed, or could not be compared."""
        if (key := (rung, frozenset(changes))) not in self._known:
            if len(self.log) >= MAX_RUNS:
                return None
            check = self._run(rung, changes, is_whole=False)
            self._known[key] = None if check.verdict == "unknown" else check.agrees
        return self._known[key]

    def survey(self, changes: Sequence[Change] = ()) -> tuple[Survey, Check]:
        """Compile afresh, and note all that happens."""
        folder = self.new_folder()
        asked = [key_of(setting) for settings in SETTINGS.values() for setting in settings]
        rung = Rung("the whole compiler, with empty caches", probe=f"probes.survey({str(folder)!a}, {asked!a})")
        check = self._run(rung, changes, is_whole=False)
        survey = read_survey(folder)
        if check.verdict == "unknown":  # It may have failed before it got that far.
            survey.uses.add("inductor")
        return survey, check

    def confirm(self, changes: Sequence[Change]) -> Check:
        """Compare every call, under the very text that the recipe will have."""
        return self._run(Rung("all calls"), changes, is_whole=True)

    def text_of(self, changes: Sequence[Change]) -> str:
        made_for = MadeFor(self.wrong.torch or "", (self.wrong.device,) if self.wrong.device else ())
        text = recipe_text([*self.cured, *changes], made_for)
        # Only one recipe can be applied, so the cure holds those that the program was run with.
        earlier = [_EARLIER.format(number=n, source=path.read_bytes()) for n, path in enumerate(self.recipes)]
        head, call, _ = text.rpartition("changes()\n")
        return "".join([head, *earlier, call])

    def written(self, text: str) -> Path:
        path = self.new_folder() / "changes.py"
        path.write_text(text, encoding="utf-8")
        return path

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(prefix="stages-", dir=self.baseline.folder))

    def _run(self, rung: Rung, changes: Sequence[Change], *, is_whole: bool) -> Check:
        title = rung.title + (f": {first_and_more(list(map(str, changes)))}" if changes else "")
        self.announce(f"Run {len(self.log) + 1}, {title}")
        files = [self.written(self.text_of(changes))] if changes or self.cured else list(self.recipes)
        if rung.probe:
            probe = self.written(f"{_PROBES}{rung.probe}\n")
            # The survey comes first, to tell torch's defaults from what a recipe sets.
            files = [probe, *files] if rung.probe.startswith("probes.survey") else [*files, probe]
        check = self.baseline.check(files, backend=rung.backend, until=None if is_whole else self.wrong.first_wrong)
        reason = check.reason if check.verdict == "unknown" else None
        self.log.append(Run(change=title, verdict=check.verdict, reason=reason))
        return check
