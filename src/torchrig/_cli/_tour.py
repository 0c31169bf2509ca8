"""What `demo` does once the stack works: it profiles, optimizes and compares a built-in program."""

from __future__ import annotations

import shutil
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import click

from .._facts import Facts
from .._findings import Finding
from .._interpreter import Interpreter
from .._measure.launcher import INTERRUPTED_CODES, command_for
from .._reports.overview import Section
from .._reports.pages import Bar
from ..errors import NothingMeasuredError, ProgramError
from .common import console, status

_PROGRAM = Path(__file__).parent.parent / "_target" / "demo_program.py"
_CAPTURED_STEPS = 3


def copy_program(folder: Path) -> Path:
    """Put the program among the results. Inside torchrig's own folder, its lines would not count as the user's."""
    return shutil.copyfile(_PROGRAM, folder / "tiny_bert.py")


@dataclass
class Tour:
    """Each stage prints its result as its own command does, and adds a section to the page and fields to the JSON."""

    interpreter: Interpreter
    program: list[str]
    output: Path
    as_json: bool
    sections: list[Section] = field(default_factory=list)
    fields: dict[str, Any] = field(default_factory=dict)
    exit_code: int = 0

    def describe_stack(self, facts: Facts, findings: list[Finding]) -> None:
        from .._diagnose.render import summary

        self.sections.append(
            Section(
                question="Is the stack right?",
                command="torchrig doctor",
                answer="Yes: nothing was found that stops torch from running or compiling.",
                facts=summary(facts),
                lines=[f"Warning: {found.seen}" for found in findings if found.severity == "warning"],
            )
        )

    def profile(self) -> None:
        self._stage("Where does a step's time go?", "torchrig profile", self._profile)

    def optimize(self, budget_s: float) -> None:
        self._stage("What is the fastest correct way?", "torchrig optimize", lambda own: self._optimize(own, budget_s))

    def compare(self) -> None:
        self._stage("Which kernels lose to eager?", "torchrig fusion run", self._compare)

    def _stage(self, question: str, command: str, run: Callable[[Section], Section]) -> None:
        """A stage that measures nothing costs its own section. A program that fails, or Ctrl+C, ends the tour."""
        status(click.style(f"\n== {question} ({command}) ==", bold=True))
        section = Section(question=question, command=command, answer="")
        try:
            self.sections.append(run(section))
        except NothingMeasuredError as error:
            status(f"error: {error}")
            self.sections.append(replace(section, answer=f"No answer: {error}", has_failed=True))
            self.fields.setdefault("reason", str(error))
            self.exit_code = self.exit_code or error.exit_code

    def _profile(self, section: Section) -> Section:
        from .._causes.catalogue import cause
        from .._measure.steps import StepOptions
        from ..profile._report import files, page, terminal, text
        from ..profile._run import profiled

        status("The model is compiled first, which can take a minute.")
        options = StepOptions(output_to_stderr=True)
        with (
            files.reserve_files(self.output) as paths,
            profiled(self.program, self.interpreter, options, status) as (measured, trace),
        ):
            result, unwritten = files.write_files(measured, trace, paths)
        if unwritten is not None:
            raise unwritten
        _raise_if_ended(result.exit_code)
        result = files.shareable(result, Path())
        self.fields["profile"] = files.json_fields(result)
        terminal.print_profile(replace(result, files={}), console(stderr=self.as_json))
        findings = [f"{text.cost(found)}: {cause(found.id).title}. {found.fix.text}" for found in result.findings]
        return replace(
            section,
            answer=text.headline(result),
            bars=page.step_bars(replace(result, payoff=None)),
            lines=[*(findings or [text.without_findings(result)]), *_warnings(result.warnings)],
            links={"The full profile": paths["html"].name},
        )

    def _optimize(self, section: Section, budget_s: float) -> Section:
        from .._search.runner import Program
        from ..optimize import _run
        from ..optimize._report import files, terminal, text

        program = Program(command_for(self.program, self.interpreter), self.interpreter, None)
        # The program writes nothing, so a file that changes here meanwhile, such as this run's log, is not its doing.
        request = _run.Request(program=program, budget_s=budget_s, may_write=True, output_to_stderr=True)
        with files.reserve_files(self.output) as paths:
            result = files.write_files(_run.optimize(request, paths.trials, paths.recipe, status), paths)
        _raise_if_ended(result.exit_code)
        self.fields["optimize"] = files.json_fields(result)
        terminal.print_optimization(replace(result, files={}), console(stderr=self.as_json))
        answer, *lines = text.summary(result)
        changes = [("Changes", "; ".join(kept.change for kept in result.changes))] if result.changes else []
        links = {"Every trial": paths.html.name} if "html" in result.files else {}
        return replace(
            section,
            answer=answer,
            bars=files.step_bars(result),
            facts=[*changes, *text.figures(result)],
            lines=[*lines, *_warnings(result.warnings)],
            links=links | ({"The recipe": paths.recipe.name} if result.changes else {}),
        )

    def _compare(self, section: Section) -> Section:
        from ..fusion._capture import CaptureOptions
        from ..fusion._comparison import Totals
        from ..fusion._report import text
        from ..fusion._report.sharing import shareable
        from ..fusion._report.terminal import print_comparison
        from ..fusion._run import run_program
        from ._fusion_screen import FusionScreen, report_faults

        options, screen = CaptureOptions(steps=_CAPTURED_STEPS), FusionScreen(self.as_json)
        finished = run_program(self.program, self.interpreter, self.output, options, screen, kernels_only=True)
        result = shareable(finished.comparison, Path(), keep_working=True)
        self.fields |= result.to_dict()  # At the top, where `fusion run` has them.
        shown = replace(result, payoff=None, files={"xlsx": result.files["xlsx"]})  # Whole steps are the profile's job.
        print_comparison(shown, console(stderr=self.as_json))
        exit_code = report_faults(result)
        self.exit_code = self.exit_code or exit_code
        totals = Totals.of(result.kernels)
        bars = [
            Bar("Compiled", [("kept", totals.compiled_us / 1000 / _CAPTURED_STEPS)]),
            Bar("Eager", [("plain", totals.original_us / 1000 / _CAPTURED_STEPS)]),
        ]
        return replace(
            section,
            answer=text.tally(result.kernels),
            has_failed=bool(exit_code),
            bars=bars if totals.compiled_us else [],
            lines=[
                "The bars add up these kernels in one step, and the eager operations that they replace.",
                *text.alarms(result),
                *(f"The worst: {line}." for line in text.losers(result)[:1]),
                *_warnings(result.warnings),
            ],
            links={"Every kernel": Path(result.files["html"]).name, "The workbook": Path(result.files["xlsx"]).name},
        )


def _warnings(warnings: list[str]) -> list[str]:
    return [f"Warning: {warning}" for warning in warnings]


def _raise_if_ended(exit_code: int) -> None:
    if exit_code:
        ending = "was interrupted" if exit_code in INTERRUPTED_CODES else f"exited with code {exit_code}"
        raise ProgramError(f"the program {ending}", exit_code)
