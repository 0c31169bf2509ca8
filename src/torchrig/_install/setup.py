"""Creating or repairing an environment, and verifying it."""

from __future__ import annotations

import functools
import platform
import re
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path

from .._compat.limits import LIMITS
from .._compat.names import FAMILY
from .._compat.tables import dotted, major_minor, version_tuple
from .._diagnose.fit import EXTENSIONS
from .._diagnose.rules.add_ons import extension_mismatch
from .._facts import Driver, Facts
from .._interpreter import find_interpreter
from .._plan.companions import PlannedPackage
from .._plan.steps import build_command
from .._privacy import without_secrets
from .._probe import gather_facts
from .._probe.python import inspect_python
from .._project.needs import Remark
from .._shell import Shell, command_line, likely_shell
from .._terminal import strip_controls
from .._verify import LOCAL_CHECKS, TIMEOUT_S, local
from .._verify.render import check_text, tally
from .._verify.results import Check
from ..errors import InputError, TorchrigError
from .changer import change, resume
from .changes import PackageChange
from .conda.model import CondaRequest
from .conda.program import PROGRAMS
from .conda_requests import change_conda
from .consistency import Unmet, inconsistency, review_requirements, unmet
from .creation import create_environment, creation_command, existing_environment
from .environment import Environment
from .screen import Screen
from .sources import Sources
from .targets import FromLock, FromPlan, Place, SetupTarget, check_python, locked_target, planned_target

_MAX_QUOTED_LINES = 15
_SEEDS = {"pip", "setuptools", "wheel", "packaging"}  # What a new environment may start with.


@dataclass(frozen=True, kw_only=True)
class SetupOptions:
    sources: Sources = field(default_factory=Sources)
    installer: str = "uv"
    python: str | None = None  # The interpreter to make a new environment from.
    dry_run: bool = False
    verify: bool = True


@dataclass(frozen=True)
class SetupResult:
    target: SetupTarget
    environment: Environment | None  # None after a dry run for a new one.
    changes: list[PackageChange] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    reason: str | None = None  # Why the environment is not in order, apart from its checks.

    @property
    def has_failed(self) -> bool:
        return self.reason is not None or any(check.status == "fail" for check in self.checks)


def set_up(folder: Path, request: FromPlan | FromLock, options: SetupOptions, screen: Screen) -> SetupResult:
    """Make the environment in `folder` hold what is requested, creating it if need be."""
    options = replace(options, sources=options.sources.with_pip_settings(folder))
    place = _examine(folder, options, screen)
    target = _target(place, request, options, screen)
    environment, creation = place.environment, None
    if environment is None:
        base = place.facts.python
        creation = creation_command(folder, options.installer, target.python, base, options.sources, target.conda)
        screen.say(f"To create {folder}:\n  {command_line(creation, likely_shell(place.facts.os))}\n")
        if options.dry_run:
            return SetupResult(target, None)
        screen.agree("Create it, and install into it?")
        environment = create_environment(folder, creation, options.sources, target.conda)
        if isinstance(request, FromPlan) and "torch" in environment.installed():  # It had lost only its interpreter.
            place = _examine(folder, replace(options, python=None), screen)
            target = _target(place, request, options, screen)
    unmet_before = unmet(environment)
    changes = _install(environment, target, creation is not None, options, screen)
    if options.dry_run:
        return SetupResult(target, environment, changes)
    failed = _install_sources(environment, target, creation is not None, options, screen, changes)
    shell = likely_shell(place.facts.os)
    checks = _verify(environment, target.variant, screen) if options.verify else []
    unbuilt = _report_unbuilt(environment, target, shell, screen)
    inconsistent = _report_inconsistency(environment, target, unmet_before, screen)
    lacking = _report_lacking(target, failed, screen)
    return SetupResult(target, environment, changes, checks, lacking or unbuilt or inconsistent)


def _examine(folder: Path, options: SetupOptions, screen: Screen) -> Place:
    """Gather the facts of the folder's environment, or those that a new one would start with."""
    environment = existing_environment(folder)
    if environment is None:
        interpreter = find_interpreter(options.python)
        if interpreter.executable.is_relative_to(folder):  # That is the one which does not work.
            interpreter = find_interpreter(sys.executable)
        facts = gather_facts(interpreter, quick=True)
        base = replace(facts.python, externally_managed=False, is_private=False, has_pip=True)
        return Place(folder, None, replace(facts, python=base, torch=None, packages={}, modules={}, libraries=None))
    if options.python is not None:
        named = inspect_python(find_interpreter(options.python))[0]
        check_python(folder, environment, dotted(major_minor(named.version)))
    screen.say(f"Python: {environment.interpreter.executable}")
    resume(environment, screen, dry_run=options.dry_run)
    return Place(folder, environment, replace(gather_facts(environment.interpreter, quick=True), local_modules={}))


def _target(place: Place, request: FromPlan | FromLock, options: SetupOptions, screen: Screen) -> SetupTarget:
    if isinstance(request, FromLock):
        return locked_target(place, request, options.sources, screen)
    is_new = place.environment is None
    by_conda = place.environment.is_condas if place.environment else options.installer in PROGRAMS
    place = replace(place, by_conda=by_conda, is_python_open=is_new and options.python is None)
    return planned_target(place, request, options.sources, screen, may_build=not options.dry_run)


def _install(
    environment: Environment, target: SetupTarget, is_new: bool, options: SetupOptions, screen: Screen
) -> list[PackageChange]:
    """Make the changes: what is asked of conda, then the wheels, and last what makes conda's records true."""
    # A folder that had lost its interpreter still has packages, and changes to those are asked about.
    wheels = {name for name, package in environment.installed().items() if not package.by_conda}
    is_agreed, dry_run = is_new and wheels <= _SEEDS, options.dry_run
    ask_conda = functools.partial(
        change_conda, environment, sources=options.sources, screen=screen, is_agreed=is_agreed, dry_run=dry_run
    )
    return [
        *ask_conda(target.conda),
        *change(environment, options.installer, target.work_out, screen, is_agreed=is_agreed, dry_run=dry_run),
        *ask_conda(CondaRequest(mend=() if target.locked else (*FAMILY, "numpy"))),
    ]


def _install_sources(
    environment: Environment,
    target: SetupTarget,
    is_agreed: bool,
    options: SetupOptions,
    screen: Screen,
    changes: list[PackageChange],
) -> list[Remark]:
    """Install the project's folders and repositories, add that to `changes`, and give a remark on each that fails."""
    failed = []
    for need, work_out in target.later:
        screen.say(strip_controls(f"\n{need.origin}: {need.line}"))
        try:
            changes += change(environment, options.installer, work_out, screen, is_agreed=is_agreed)
        except InputError:
            raise
        except TorchrigError as error:
            said = without_secrets(str(error.__cause__ or error))  # The installer's own words, where it has any.
            screen.say("\n".join(said.splitlines()[-_MAX_QUOTED_LINES:]))
            pick = PlannedPackage(need.name or "", need.url or "", "", "build")
            build = command_line(
                build_command(Facts(python=environment.python), pick), likely_shell(platform.system().lower())
            )
            lead = (
                "Its build imports torch, so"
                if re.search(r"No module named '?torch", said)
                else "If its build imports torch,"
            )
            text = f"{need.line} was not installed. {lead} run: {build}"
            failed.append(Remark(need.origin, text, is_lacking=True))
    return failed


def _report_lacking(target: SetupTarget, failed: list[Remark], screen: Screen) -> str | None:
    """Show again each line of the project's that was not honoured, and return them as a reason to fail."""
    remarks = target.project.rest.remarks if target.project else ()
    lacking = [strip_controls(str(remark)) for remark in (*remarks, *failed) if remark.is_lacking]
    for line in lacking:
        screen.say(f"\nerror: {line}")
    return "; ".join(lacking) or None


def _verify(environment: Environment, variant: str | None, screen: Screen) -> list[Check]:
    screen.say("\nVerifying.")
    facts = replace(gather_facts(environment.interpreter, quick=False), local_modules={})
    if variant == "cpu":  # It was asked for, so an idle GPU is no failure.
        facts = replace(facts, gpus=[], driver=Driver())
    names, skipped = list(LOCAL_CHECKS), []
    if facts.torch and facts.torch.device_count and "triton" not in (facts.modules or {}):
        names.remove("compile")
        skipped.append(Check(name="compile", status="skip", detail="it needs Triton; add --with triton"))
    checks = []
    for source in (local.run_checks(names, environment.interpreter, facts, TIMEOUT_S), skipped, local.imports(facts)):
        for check in source:
            checks.append(check)
            screen.report(check_text(check, likely_shell(facts.os)))
    screen.report(f"\n{tally(checks)}")
    return checks


def _report_unbuilt(environment: Environment, target: SetupTarget, shell: Shell, screen: Screen) -> str | None:
    """Show how to build each add-on that has yet to be built, and return that as a reason to fail."""
    versions = {name: package.version for name, package in environment.installed().items()}
    unbuilt = [pick for pick in target.to_build if not _is_built(pick, versions.get(pick.name), target)]
    for pick in unbuilt:
        line = command_line(build_command(Facts(python=environment.python), pick), shell)
        screen.say(f"\n{pick.name} has no wheel for this stack, and is not installed. To build it:\n  {line}")
    return f"{' and '.join(pick.name for pick in unbuilt)} must still be built" if unbuilt else None


def _is_built(pick: PlannedPackage, version: str | None, target: SetupTarget) -> bool:
    """Tell whether the installed version is the wanted build, and not an older one that PyPI has a wheel of."""
    if version is None or version != target.locked.get(pick.name, version):
        return False
    return pick.name != "sageattention" or version_tuple(version) >= LIMITS.sage_2


def _report_inconsistency(
    environment: Environment, target: SetupTarget, unmet_before: list[Unmet], screen: Screen
) -> str | None:
    """Show the unmet requirements and the extensions that do not fit torch, and return them as a reason to fail."""
    problems = review_requirements(environment, unmet_before, screen, target.locked)
    if target.project:  # A folder that was installed without its pins still records them.
        own = {need.name for need in target.project.after_torch if need.is_expanded}
        moved = {pin.name for pin in target.project.changed_pins}
        expected = [str(need) for need in unmet(environment) if need.asker in own and need.name in moved]
        for problem in (problem for problem in problems if problem in expected):
            screen.say(f"note: As planned, {problem}.")
        problems = [problem for problem in problems if problem not in expected]
    if environment.installed().keys() & EXTENSIONS:
        findings = extension_mismatch(gather_facts(environment.interpreter, quick=True))
        problems += [found.seen for found in findings if found.severity == "error"]
    if reason := inconsistency(list(dict.fromkeys(problems))):
        screen.say(f"\nerror: {reason}")
    return reason
