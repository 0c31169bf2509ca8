"""Choosing each token of `generate` from its logits, and telling when to stop, with few launches.

A small model's step is one launch, so those around it set the pace. transformers' rules for the least and the greatest
length, and for the end token, would take about twenty for each token.
"""

from __future__ import annotations

import math
from typing import Any

import torch


def _is_transformers(rule: Any, name: str) -> bool:
    """A subclass may do anything, and so does not count."""
    return type(rule).__name__ == name and type(rule).__module__.startswith("transformers.generation.")


class _NoEndBefore:
    """A logits processor for a least length, whose mask is built once."""

    def __init__(self, length: int, end_tokens: Any, logits: Any) -> None:
        self._length, self._never = length, logits.new_full((), -math.inf)
        self._is_end = torch.isin(torch.arange(logits.shape[-1], device=logits.device), end_tokens.to(logits.device))

    def __call__(self, tokens: Any, scores: Any) -> Any:
        return torch.where(self._is_end, self._never, scores) if tokens.shape[1] < self._length else scores


def _cheaper_processor(rule: Any, logits: Any) -> Any:
    if _is_transformers(rule, "MinLengthLogitsProcessor"):
        return _NoEndBefore(rule.min_length, rule.eos_token_id, logits)
    if _is_transformers(rule, "MinNewTokensLengthLogitsProcessor"):
        return _NoEndBefore(rule.prompt_length_to_skip + rule.min_new_tokens, rule.eos_token_id, logits)
    return rule


def _later(values: Any) -> Any:
    """Return a function that waits for the values, as a list, but not for work that is launched after this."""
    copy = values.to("cpu", non_blocking=True)
    event = torch.cuda.current_stream(values.device).record_event() if values.is_cuda else None

    def wait() -> Any:
        if event is not None:
            event.synchronize()
        return copy.flatten().tolist()

    return wait


class Chooser:
    """For one call of `generate`. `call` has the arguments of transformers' loop."""

    def __init__(self, call: dict[str, Any], logits: Any) -> None:
        processors, self._stop = call["logits_processor"], call["stopping_criteria"]
        self._process = type(processors)(_cheaper_processor(rule, logits) for rule in processors)
        self._config, self._device = call["generation_config"], logits.device
        self._pads = any(hasattr(rule, "eos_token_id") for rule in self._stop)
        self._ended = [False] * len(logits)
        self._padded_rows: Any = None
        self._end_tokens: set[int] = set()
        self._plain_length = math.inf  # Below it, only an end token can stop a row.
        for rule in self._stop:
            if _is_transformers(rule, "EosTokenCriteria"):
                self._end_tokens.update(rule.eos_token_id.flatten().tolist())
            elif _is_transformers(rule, "MaxLengthCriteria"):
                self._plain_length = min(self._plain_length, rule.max_length, rule.max_position_embeddings or math.inf)
            else:
                self._plain_length = 0

    def choose(self, tokens: Any, logits: Any) -> Any:
        scores = self._process(tokens, logits.clone())
        chosen = torch.multinomial(scores.softmax(-1), 1) if self._config.do_sample else scores.argmax(-1, keepdim=True)
        if self._padded_rows is None:
            return chosen
        return torch.where(self._padded_rows, self._config._pad_token_tensor.to(self._device), chosen)

    def ask_if_done(self, tokens: Any, chosen: Any) -> Any:
        """Return a function that waits for the answer. `tokens` ends with `chosen`."""
        is_plain = tokens.shape[1] < self._plain_length
        wait = _later(chosen if is_plain else self._stop(tokens, None))
        return lambda: self._note_ends([token in self._end_tokens for token in wait()] if is_plain else wait())

    def _note_ends(self, ends: list[bool]) -> bool:
        ended = [has_ended or ends[row] for row, has_ended in enumerate(self._ended)]
        if self._pads and ended != self._ended and not all(ended):
            self._padded_rows = torch.tensor(ended)[:, None].to(self._device, non_blocking=True)
        self._ended = ended
        return all(ended)
