"""The changes that may mend a comparison's weak kernels, the most promising first.

Each candidate has an expected saving. Its weights are estimates: they decide what is tried and in which order, and
never what is kept.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from ..._measure.noise import TUNE_TOTAL
from ..._recipes.changes import EagerOp, LeaveToEager, Setting
from ..._target.recorded_calls import is_tensor
from ..._target.schema import DumpIndex
from .._comparison import Comparison, OriginalOp, Row
from .changes import Candidate, SearchLaunches

# One instruction each. Fusing these is not what makes a kernel lose.
_PLAIN_OPS = {
    *("add", "sub", "rsub", "mul", "div", "neg", "abs", "relu", "threshold_backward"),
    *("where", "masked_fill", "clamp", "clone", "_to_copy"),
}
# Dozens of instructions for each element. Fused, they can cost more than the memory traffic that fusing saves.
_COSTLY_OPS = {
    *("sin", "cos", "tan", "exp", "expm1", "log", "log1p", "erf", "tanh", "sigmoid"),
    *("gelu", "silu", "softplus", "native_dropout"),
}

_MIN_SAVING_ON_CPU = 0.01  # Of the compiled total. Less would be lost in a CPU's noise.
_FAR_BELOW_PEAK = 0.5  # Of the peak bandwidth. Above it, recompiling with other settings has little to gain.
_AT_PEAK = 0.95  # No launch configuration moves bytes much faster than a plain copy does.
_MANY_OPS = 8  # In one kernel. Fewer seldom run out of registers.
_MAX_SUSPECTS = 3  # That are tried one by one, since each trial runs the program again.
_MIN_SEARCHED_SHARE = 0.005  # Of the time in generated kernels. A smaller kernel is not worth its compiles.
_MAX_SEARCHED = 32  # Kernels in one trial, so that the budget reaches the other candidates.

# The share of a kernel's loss that leaving some of its operations to eager is expected to win back. The rest of the
# kernel may well beat eager, so the less is unfused, the higher the share.
_COSTLIEST_SUSPECT_WEIGHT = 1.0
_ALL_SUSPECTS_WEIGHT = 0.8
_LESSER_SUSPECT_WEIGHT = 0.6  # It is less likely to be the cause than the costliest.
_ALL_OPS_WEIGHT = 0.5  # This can only draw level with eager.

_HEADROOM_WEIGHT = 1 / 4  # A setting changes every kernel, not this one alone, so it ranks below any unfusing.
_LAYOUT_COPY_WEIGHT = 1 / 2  # The copy goes, but the convolution that it served may get slower.
_REPEATED_SEARCH_WEIGHT = 1 / 8  # Inductor's autotuning covers much the same ground as the launch search.
_LAUNCH_SEARCH_WEIGHT = 2  # It needs no recompiling of the program, so it goes ahead of the settings.
_MIN_LAUNCH_HEADROOM = 1 / 32  # Of a kernel's time: about the least gain that the launch search accepts.


def _lost_us(row: Row) -> float:
    return -(row.saved_us or 0) if row.verdict in ("slower", "added") else 0.0


def _headroom_us(row: Row) -> float:
    """Return what a setting may save of a kernel that loses to eager, or that runs far below the peak."""
    below_peak_us = 0.0
    if row.peak_share is not None and row.peak_share < _FAR_BELOW_PEAK:
        below_peak_us = row.total_us * (1 - row.peak_share)
    return _HEADROOM_WEIGHT * max(_lost_us(row), below_peak_us)


def _own_ops(row: Row) -> list[OriginalOp]:
    return [op for op in row.original_ops if not op.recomputed]


@dataclass(frozen=True)
class SettingRule:
    """A setting, the kernels that it may help, and what it is expected to save of each."""

    setting: Setting
    fits: Callable[[Row], bool]
    saving_us: Callable[[Row], float] = _headroom_us
    is_autotuning: bool = False


# Inductor names a Triton kernel for its form: `poi` is pointwise, `red` a reduction, and `per` a persistent reduction.
SETTING_RULES = (
    SettingRule(
        Setting("layout_optimization", False),
        fits=lambda row: row.verdict == "added" and not row.original_ops,
        saving_us=lambda row: _LAYOUT_COPY_WEIGHT * _lost_us(row),
    ),
    SettingRule(
        Setting("max_fusion_size", _MANY_OPS),
        fits=lambda row: row.verdict == "slower" and len(_own_ops(row)) >= _MANY_OPS,
    ),
    SettingRule(
        Setting("coordinate_descent_tuning", True),
        fits=lambda row: row.device != "cpu",
        is_autotuning=True,
    ),
    SettingRule(
        Setting("max_autotune_pointwise", True),
        fits=lambda row: row.device != "cpu" and "_poi_" in row.name,
        is_autotuning=True,
    ),
    SettingRule(
        Setting("triton.persistent_reductions", False),
        fits=lambda row: row.device != "cpu" and "_per_" in row.name,
    ),
    SettingRule(
        Setting("split_reductions", False),
        fits=lambda row: row.device != "cpu" and "_red_" in row.name and any(op.shared for op in _own_ops(row)),
    ),
)


def candidates_for(
    comparison: Comparison,
    index: DumpIndex,
    searchable: Mapping[str, str] | None = None,
    searched: Collection[str] = (),
) -> list[Candidate]:
    """Return the candidates that are expected to save more than noise, the largest saving first.

    `searchable` has the identity, by key, of each kernel whose launch can be searched. `searched` has identities.
    """
    kernels = comparison.kernels
    identities = _identities_by_row(kernels, index, searchable) if searchable else {}
    expected_savings = [
        *_unfusings(kernels, index).items(),
        *_settings(kernels, identities).items(),
        *_launch_search(kernels, identities, searched).items(),
    ]
    min_share = _MIN_SAVING_ON_CPU if list(comparison.devices) == ["cpu"] else TUNE_TOTAL.share
    min_us = min_share * comparison.totals.compiled_us
    expected_savings.sort(key=lambda pair: -pair[1])
    return [candidate for candidate, saving_us in expected_savings if saving_us > min_us]


def _identities_by_row(kernels: list[Row], index: DumpIndex, searchable: Mapping[str, str]) -> dict[str, str]:
    keys = {row.id: index["calls"][row.id]["kernel"] for row in kernels}
    return {row_id: searchable[key] for row_id, key in keys.items() if key in searchable}


def _settings(kernels: list[Row], searchable_rows: Collection[str]) -> dict[Candidate, float]:
    savings: dict[Candidate, float] = defaultdict(float)
    for rule in SETTING_RULES:
        for row in filter(rule.fits, kernels):
            weight = _REPEATED_SEARCH_WEIGHT if rule.is_autotuning and row.id in searchable_rows else 1
            savings[rule.setting] += weight * rule.saving_us(row)
    return savings


def _launch_search(
    kernels: list[Row], identities: Mapping[str, str], searched: Collection[str]
) -> dict[Candidate, float]:
    """Return one search for all the kernels that lose or run below the peak, with the costliest first."""
    times_us: dict[str, float] = defaultdict(float)
    saving_us = 0.0
    for row in kernels:
        identity = identities.get(row.id)
        is_weak = row.verdict == "slower" or (row.peak_share or 0) < _AT_PEAK
        if identity and identity not in searched and row.fused_us and is_weak:
            times_us[identity] += row.total_us
            saving_us += _LAUNCH_SEARCH_WEIGHT * max(_headroom_us(row), _MIN_LAUNCH_HEADROOM * row.total_us)
    min_us = _MIN_SEARCHED_SHARE * sum(row.total_us for row in kernels)
    costliest = sorted(times_us, key=lambda identity: -times_us[identity])[:_MAX_SEARCHED]
    chosen = tuple(identity for identity in costliest if times_us[identity] >= min_us)
    return {SearchLaunches(chosen): saving_us} if chosen else {}


def _unfusings(kernels: list[Row], index: DumpIndex) -> dict[Candidate, float]:
    """Return the operations to leave to eager, from the kernels that lose and from those that are held back."""
    savings: dict[LeaveToEager, float] = defaultdict(float)
    for row in kernels:
        if row.verdict != "slower":
            continue
        for ops, weight in _suspects(row):
            if candidate := _left_to_eager(ops, index):
                savings[candidate] += weight * _lost_us(row)
    for candidate, saving_us in _held_back(kernels, index).items():
        savings[candidate] = max(saving_us, savings[candidate])
    return _joined(savings)


def _suspects(row: Row) -> list[tuple[list[OriginalOp], float]]:
    """Return the different sets of a losing kernel's operations that may be to blame, each with its weight."""
    ops = _own_ops(row)
    suspects = [op for op in ops if op.op not in _PLAIN_OPS] or ops[:1]
    choices = [
        (suspects[:1], _COSTLIEST_SUSPECT_WEIGHT),
        (suspects, _ALL_SUSPECTS_WEIGHT),
        *(([op], _LESSER_SUSPECT_WEIGHT) for op in suspects[1:_MAX_SUSPECTS]),
        (ops, _ALL_OPS_WEIGHT),
    ]
    different: list[tuple[list[OriginalOp], float]] = []
    for chosen, weight in choices:
        if all(chosen != earlier for earlier, _ in different):
            different.append((chosen, weight))
    return different


def _held_back(kernels: list[Row], index: DumpIndex) -> dict[LeaveToEager, float]:
    """Return the costly operations that take less time alone than their kernels spend beyond moving bytes.

    Even a kernel that wins can be held back so, above all by an operation that is broadcast. Rotary embeddings, for
    instance, work out a small table of sines again for every head and every sequence.
    """
    ops = [op for row in kernels for op in row.original_ops]
    eager_us = {op.call: op.us / op.share for op in ops if op.us and op.share}  # A recomputed one shows no time.
    savings: dict[LeaveToEager, float] = defaultdict(float)
    for row in kernels:
        costly = sorted((op for op in row.original_ops if op.op in _COSTLY_OPS), key=lambda op: op.op)
        if row.fused_us and row.peak_share and (candidate := _left_to_eager(costly, index)):
            spare_us = row.fused_us * (1 - row.peak_share)
            alone_us = sum(eager_us.get(op.call, row.fused_us) for op in costly)
            savings[candidate] += (spare_us - alone_us) * row.calls
    return {candidate: saving_us for candidate, saving_us in savings.items() if saving_us > 0}


def _joined(savings: dict[LeaveToEager, float]) -> dict[Candidate, float]:
    """Join the candidates that differ only in their shapes, since each trial runs the program again."""
    groups: dict[frozenset[str], list[LeaveToEager]] = defaultdict(list)
    for candidate in sorted(savings, key=lambda candidate: -savings[candidate]):
        groups[frozenset(target.op for target in candidate.ops)].append(candidate)
    joined: dict[Candidate, float] = {}
    for group in groups.values():
        ops = tuple(dict.fromkeys(target for candidate in group for target in candidate.ops))
        added_shapes = {target.shape for target in ops} - {target.shape for target in group[0].ops}
        joined[replace(group[0], ops=ops, more_shapes=len(added_shapes))] = sum(savings[member] for member in group)
    return joined


def _left_to_eager(ops: Sequence[OriginalOp], index: DumpIndex) -> LeaveToEager | None:
    """Return the change that leaves all these operations to eager, if every one of them can be left."""
    targets = [target for op in ops if (target := _eager_op(op, index))]
    if not ops or len(targets) < len(ops):
        return None
    return LeaveToEager(tuple(dict.fromkeys(op.op for op in ops)), tuple(dict.fromkeys(targets)))


def _eager_op(op: OriginalOp, index: DumpIndex) -> EagerOp | None:
    """Return the operation's overload and shape, or None if it does not reach Inductor as eager calls it."""
    if op.call is None or op.op.endswith("_") or "::" in op.op or "batch_norm" in op.op:
        return None
    call = index["calls"][op.call]
    first = next(iter(call.get("args", ())), None)
    if op.op == "cat" and isinstance(first, list) and first:
        first = first[0]
    if call.get("gradient") or not is_tensor(first):
        return None
    return EagerOp(call["op"], tuple(first["shape"]))
