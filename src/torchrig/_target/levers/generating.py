"""A loop for transformers' `generate` in which a token costs one launch, and the host never makes the GPU wait.

It takes the place of greedy search and sampling in decoder-only models. The program's own logits processors, stopping
criteria and streamer are called as before. Any other call goes to transformers' loop.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
import threading
import weakref
from typing import Any

import torch

from .choosing import Chooser
from .graphs import graphs_of_eager_kernels, replace_inductors_replay, replays_of
from .machine import warn
from .modules import copy_of, on_module_classes

_KNOWN_INPUTS = {"attention_mask", "position_ids", "cache_position", "past_key_values", "use_cache", "logits_to_keep"}
_MIN_CAPACITY = 128  # Tokens. Capacities are powers of two, so that few are compiled.
_MAX_AHEAD = 512  # Tokens that a cache has room for before they are needed.
_MAX_CACHES = 2  # That a model keeps between calls.


class _DecodeState:
    """A cache and the inputs of the next token, all at fixed addresses."""

    def __init__(self, model: Any, batch: int, capacity: int, device: Any) -> None:
        caches = sys.modules["transformers.cache_utils"]
        self.cache = caches.StaticCache(config=model.config, max_cache_len=capacity)
        if any(type(layer).__name__ not in ("StaticLayer", "StaticSlidingWindowLayer") for layer in self.cache.layers):
            raise TypeError("its cache holds more than keys and values")
        # A sliding layer counts in Python. The mask gives a plain one the same window.
        self.cache.layers = [caches.StaticLayer(max_cache_len=capacity) for _ in self.cache.layers]
        accepted = inspect.signature(type(model).forward).parameters
        self.needs_slots = "cache_position" in accepted
        self.options = {"logits_to_keep": 1} if "logits_to_keep" in accepted else {}
        self.mask = torch.ones(batch, capacity, dtype=torch.long, device=device)
        self.tokens = torch.zeros(batch, 1, dtype=torch.long, device=device)
        self.positions, self.length = torch.zeros_like(self.tokens), self.tokens.new_zeros(())
        with torch.compiler.set_stance("force_eager"):  # The cache allocates at its first use.
            self.logits = self.last_logits(model, self.tokens, self.positions).float().clone()
        torch._dynamo.mark_static_address(self.tokens, guard=False)

    def last_logits(self, model: Any, tokens: Any, positions: Any) -> Any:
        inputs = {"input_ids": tokens, "position_ids": positions, "attention_mask": self.mask, **self.options}
        if self.needs_slots:
            inputs["cache_position"] = self.length + torch.arange(tokens.shape[1], device=tokens.device)
        return model.forward(**inputs, past_key_values=self.cache, use_cache=True, return_dict=True).logits[:, -1]


def _advance(model: Any, state: _DecodeState, tokens: Any, positions: Any) -> None:
    """Feed a prompt, or else the state's next token. Everything that changes is changed in place."""
    tokens, positions = (state.tokens, state.positions) if tokens is None else (tokens, positions)
    state.logits.copy_(state.last_logits(model, tokens, positions))
    state.positions.copy_(positions[:, -1:] + 1)
    state.length.add_(tokens.shape[1])


class _Decoder:
    """What one model keeps from one call of `generate` to the next."""

    def __init__(self, name: str, compiler: dict[str, Any]) -> None:
        self.lock, self.is_usable = threading.Lock(), True
        self._states: dict[Any, _DecodeState] = {}
        self._prefill, self._decode = (
            torch.compile(copy_of(_advance, f"{name}_{part}"), fullgraph=True, **compiler)
            for part in ("prefill", "decode")
        )

    def give_up(self, error: Exception) -> None:
        self.is_usable = False
        self._states.clear()
        warn(f"generate runs as usual for this model: {type(error).__name__}: {str(error).strip().splitlines()[:1]}")

    def _call(self, compiled: Any, *args: Any) -> None:
        if self.is_usable:
            try:
                with torch._dynamo.config.patch(cache_size_limit=64):
                    compiled(*args)
                return
            except (torch._dynamo.exc.TorchDynamoException, torch._dynamo.exc.FailOnRecompileLimitHit) as error:
                self.give_up(error)  # The step is one graph, so nothing of it has run.
        with torch.compiler.set_stance("force_eager"):
            _advance(*args)

    def state_for(self, model: Any, tokens: Any, max_length: int) -> _DecodeState:
        batch, length = tokens.shape
        capacity = max(_MIN_CAPACITY, 1 << (max(length + 1, min(max_length, length + _MAX_AHEAD)) - 1).bit_length())
        autocast = torch.is_autocast_enabled(tokens.device.type) and torch.get_autocast_dtype(tokens.device.type)
        key = batch, capacity, tokens.device, model.dtype, autocast, torch.is_inference_mode_enabled()
        state = self._states.pop(key, None)
        self._states = dict(list(self._states.items())[1 - _MAX_CACHES :])
        self._states[key] = state = state or _DecodeState(model, batch, capacity, tokens.device)
        return state

    def start(self, model: Any, state: _DecodeState, tokens: Any, mask: Any, positions: Any) -> None:
        """`mask` and `positions` are those of the prompt, which `tokens` may already go beyond."""
        state.cache.reset()
        state.length.zero_()
        state.mask.fill_(1)[:, : mask.shape[1]].copy_(mask)
        beyond = positions[:, -1:] + torch.arange(1, tokens.shape[1] - mask.shape[1] + 1, device=tokens.device)
        self._graph: Any = None
        self._call(self._prefill, model, state, tokens.contiguous(), torch.cat([positions, beyond], dim=1))

    def step(self, model: Any, state: _DecodeState, tokens: Any) -> None:
        """Dynamo's guards are checked at a call's first token. The others replay the graph that those led to."""
        state.tokens.copy_(tokens)
        if self._graph is not None:
            self._graph.replay()
            return
        with getattr(model, "_optimize_model_for_decode", contextlib.nullcontext)():
            replays = replays_of(lambda: self._call(self._decode, model, state, None, None))
        changing = {tensor.data_ptr() for tensor in (state.tokens, state.positions, state.length, state.logits)}
        if len(replays) == 1 and replays[0] and changing <= replays[0].fixed_addresses:
            self._graph, self._recording = replays[0].graph, replays[0]


def _is_plain_call(model: Any, mixin: Any, tokens: Any, config: Any, inputs: dict[str, Any]) -> bool:
    prepare = model.prepare_inputs_for_generation
    adapter = getattr(getattr(prepare, "__self__", None), "active_peft_config", None)
    if adapter is not None and not adapter.is_prompt_learning:  # peft's method adds nothing then.
        prepare = prepare.__self__.base_model_prepare_inputs_for_generation
    mask, cache = inputs.get("attention_mask"), inputs.get("past_key_values")
    return bool(
        {name for name, value in inputs.items() if value is not None} <= _KNOWN_INPUTS
        and getattr(prepare, "__func__", None) is mixin.prepare_inputs_for_generation
        and type(model)._update_model_kwargs_for_generation is mixin._update_model_kwargs_for_generation
        and getattr(model, "_can_compile_fullgraph", False)
        and model.config._attn_implementation in ("sdpa", "eager")
        and not (model.config.is_encoder_decoder or model.training or config.return_dict_in_generate)
        and not (getattr(config, "prefill_chunk_size", None) or getattr(config, "disable_compile", False))
        and config.cache_implementation in (None, "dynamic", "static")
        and inputs.get("use_cache")
        and cache is not None
        and mask is not None
        and mask.shape == tokens.shape
        and tokens.device == model.device
        and "position_ids" in inspect.signature(type(model).forward).parameters
        and (inputs.get("position_ids") is None or inputs["position_ids"].shape == tokens.shape)
        and not any(part._forward_hooks or part._forward_pre_hooks for part in model.modules())
        and not (torch.nn.modules.module._global_forward_hooks or torch.nn.modules.module._global_forward_pre_hooks)
    )


def _generate_tokens(
    model: Any, decoder: _Decoder, state: _DecodeState, chooser: Chooser, tokens: Any, call: dict[str, Any]
) -> Any:
    inputs, config, streamer = call["model_kwargs"], call["generation_config"], call.get("streamer")
    mask, positions = inputs["attention_mask"], inputs.get("position_ids")
    if positions is None:
        positions = (mask.long().cumsum(-1) - 1).masked_fill(mask == 0, 1)
    last_position = min(config.max_length, getattr(model.config, "max_position_embeddings", None) or config.max_length)
    decoder.start(model, state, tokens, mask, positions)
    while True:
        chosen = chooser.choose(tokens, state.logits)
        tokens = torch.cat([tokens, chosen], dim=1)
        if streamer is not None:
            streamer.put(chosen[:, 0].cpu())
        is_done = chooser.ask_if_done(tokens, chosen)
        # A GPU starts on the next token before the host knows whether that is needed.
        is_ahead = tokens.is_cuda and tokens.shape[1] < min(last_position, state.mask.shape[1])
        if is_ahead:
            decoder.step(model, state, chosen)
        if is_done():
            break
        if tokens.shape[1] > state.mask.shape[1]:
            state = decoder.state_for(model, tokens, config.max_length)
            decoder.start(model, state, tokens, mask, positions)
        elif not is_ahead:
            decoder.step(model, state, chosen)
    if streamer is not None:
        streamer.end()
    return tokens


def _replace_sampling(mixin: Any, triton: bool) -> None:
    usual, prepare_cache = mixin._sample, mixin._prepare_cache_for_generation
    signature = inspect.signature(usual)
    decoders: weakref.WeakKeyDictionary[Any, _Decoder] = weakref.WeakKeyDictionary()
    latest = threading.local()

    @functools.wraps(prepare_cache)
    def noting_cache(model: Any, config: Any, inputs: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        latest.is_own_cache = inputs.get("past_key_values") is None  # One that the program passes must be filled.
        return prepare_cache(model, config, inputs, *args, **kwargs)

    @functools.wraps(usual)
    def sample(model: Any, tokens: Any, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():  # The program compiles all of `generate`.
            return usual(model, tokens, *args, **kwargs)
        call = signature.bind(model, tokens, *args, **kwargs).arguments
        inputs, config = call.get("model_kwargs", {}), call["generation_config"]
        is_own_cache = vars(latest).pop("is_own_cache", False)
        if not is_own_cache or call.get("synced_gpus") or not _is_plain_call(model, mixin, tokens, config, inputs):
            return usual(model, tokens, *args, **kwargs)
        if model not in decoders:
            replace_inductors_replay()
            options = {"triton.cudagraphs": tokens.is_cuda}
            if hasattr(torch._inductor.config, "graph_partition"):  # A replay must be the whole step.
                options["graph_partition"] = False
            compiler = {"options": options} if triton else {"backend": graphs_of_eager_kernels}
            decoders[model] = _Decoder(f"{type(model).__name__}_{len(decoders)}", compiler)
        decoder = decoders[model]
        with contextlib.ExitStack() as stack:
            if decoder.is_usable and decoder.lock.acquire(blocking=False):
                stack.callback(decoder.lock.release)
                try:
                    state = decoder.state_for(model, tokens, config.max_length)
                    chooser = Chooser(call, state.logits)
                except Exception as error:  # Another version of transformers, or no memory for the cache.
                    decoder.give_up(error)
                else:
                    return _generate_tokens(model, decoder, state, chooser, tokens, call)
        return usual(model, tokens, *args, **kwargs)

    mixin._sample, mixin._prepare_cache_for_generation = sample, noting_cache


def speed_up_generate(triton: bool) -> None:
    replaced: set[type] = set()

    def consider(cls: type) -> None:
        for base in cls.__mro__:
            if base.__module__ == "transformers.generation.utils" and "_sample" in vars(base) and base not in replaced:
                replaced.add(base)
                _replace_sampling(base, triton)

    on_module_classes(consider)
