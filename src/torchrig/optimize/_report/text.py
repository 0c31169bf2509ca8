"""The words and tables that the terminal and the page share."""

from __future__ import annotations

from ..._format import ms, percent, plural, size_text
from .._result import Offer, Optimization

_NUMERICS = {
    "same": "the same as eager's, bit for bit",
    "rounding": "eager's, but for rounding",
    "lossy": "less precise than eager's, as you allowed",
}


def summary(result: Optimization) -> list[str]:
    """Return the verdict, and what qualifies it."""
    lines = [_verdict(result)]
    if result.verdict == "too-short":
        lines.append(f"For a longer run, use {result.unrepaid_recipe}")
    if result.verdict == "faster" and not result.is_confirmed:
        lines.append("These are the search's own times: the recipe was not timed again, and may gain a little less.")
    if failed := next((trial for trial in result.trials if trial.numerics in ("wrong", "unknown")), None):
        lines.append(f"Rejected: {failed.change}: {failed.reason.rstrip('.')}.")
        lines.append(f"`torchrig accuracy --recipe {failed.recipe} PROGRAM` says more.")
    lines += [_offer(offer, result) for offer in result.offers]
    if result.untried:
        why = "The search was interrupted" if result.interrupted else "The budget ran out"
        lines.append(f"{why}, with these left to try: {'; '.join(result.untried)}.")
    elif result.verdict == "unfinished":
        lines.append(f"The first trial: {result.trials[0].reason}.")
    return lines


def _verdict(result: Optimization) -> str:
    before = ms(result.before_ms)
    if result.verdict == "faster":
        speedup = result.before_ms / result.after_ms
        return f"{speedup:.2f}x as fast: a step takes {ms(result.after_ms)} ms with the recipe, and {before} without."
    if result.verdict == "too-short":
        return (
            f"The program is too short, so nothing is changed. A step could take {ms(result.unrepaid_ms or 0)} ms, not "
            f"{before}, but {result.break_even_steps:,} steps would repay the start-up, and it has "
            f"{result.program_steps:,}."
        )
    if result.verdict == "unfinished":
        return f"The search could not finish, so nothing is changed. A step takes {before} ms."
    tried = "Nothing that was tried helps" if result.trials else "Nothing is likely to help"
    return f"{tried}, so nothing is changed. A step takes {before} ms."


def _offer(offer: Offer, result: Optimization) -> str:
    cost = _errors(offer.error, offer.gradient_error) or "its error is unknown"
    again = " again" if result.changes else ""
    return f"With --allow {offer.allow}, a step would be {offer.speedup:.2f}x as fast{again}; {cost}."


def _errors(error: float | None, gradient_error: float | None) -> str:
    sizes = [f"{size:.1e} in {name}" for name, size in (("outputs", error), ("gradients", gradient_error)) if size]
    return f"the relative error is {' and '.join(sizes)}" if sizes else ""


def changes_table(result: Optimization) -> list[list[str]]:
    rows = [[kept.change, percent(kept.share), kept.numerics] for kept in result.changes]
    return [["Change", "Share of the gain", "Numerics"], *rows]


def unknown_shares(result: Optimization) -> str | None:
    is_unknown = any(kept.share is None for kept in result.changes)
    return "A share is found by leaving the change out, which needs a larger --budget." if is_unknown else None


def figures(result: Optimization) -> list[tuple[str, str]]:
    """Return labelled figures: what the recipe costs, and what the times are of."""
    found = []
    if result.verdict == "faster":
        errors = _errors(result.error, result.gradient_error)
        found.append(("Results", _NUMERICS[result.numerics] + (f": {errors}" if errors else "")))
        if result.after_peak_bytes:
            found.append(
                ("Peak memory", f"{size_text(result.after_peak_bytes)}, from {size_text(result.before_peak_bytes)}")
            )
    if result.added_startup_s is not None:
        found.append(("Start-up", _startup(result)))
    if result.verdict == "faster" and result.break_even_steps:
        length = f"has {result.program_steps:,}" if result.program_steps else f"was seen to run {result.steps_seen:,}"
        found.append(("Repaid after", f"{plural(result.break_even_steps, 'step')}; the program {length}"))
    if result.device_busy_ms is not None:
        found.append(("GPU busy", f"{ms(result.device_busy_ms)} ms a step, without the recipe"))
    found.append(("Step", f"ends with {result.step}, on {result.device} with torch {result.torch}"))
    return found


def _startup(result: Optimization) -> str:
    added_s = result.added_startup_s or 0.0
    size = f"{abs(added_s):.1f}" if abs(added_s) >= 0.1 else "less than 0.1"
    text = f"{size} s {'longer' if added_s >= 0 else 'shorter'}"
    if result.is_confirmed and (result.first_startup_s or 0.0) > max(added_s, 0.0) + 1:
        text += f", now that the compiler's caches are warm. Its first run added {result.first_startup_s:.0f} s"
    return text
