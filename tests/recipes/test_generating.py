"""The loop for `generate` gives the tokens that transformers' own gives."""

import pytest
import torch

from torchrig._target.levers import generating

transformers = pytest.importorskip("transformers")
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")]


def decoder(family, device, **more):
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.AutoConfig.for_model(
        family,
        vocab_size=50,
        num_hidden_layers=2,
        initializer_range=0.5,
        bos_token_id=1,
        eos_token_id=2,
        **sizes,
        **more,
    )
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_config(config).to(device).eval()


def generate(model, batch, length, **options):
    torch.manual_seed(length)
    tokens = torch.randint(3, 50, (batch, length)).to(model.device)
    mask = (torch.arange(length) >= torch.arange(batch)[:, None]).long().to(model.device)
    return model.generate(tokens, attention_mask=mask, pad_token_id=0, **{"max_new_tokens": 12, **options})


class Streamer:
    def __init__(self):
        self.heard = []

    def put(self, tokens):
        self.heard.append(tokens.tolist())

    def end(self):
        self.heard.append("end")


@pytest.fixture
def speed_up(graphed, monkeypatch):
    """Puts the lever on, and returns the list of the calls that it takes."""
    mixin, taken, loop = transformers.GenerationMixin, [], generating._generate_tokens
    for name in ("_sample", "_prepare_cache_for_generation"):
        monkeypatch.setattr(mixin, name, getattr(mixin, name))
    monkeypatch.setattr(generating, "_generate_tokens", lambda *args: taken.append(1) or loop(*args))
    monkeypatch.setattr(generating, "_MIN_CAPACITY", 32)
    monkeypatch.setattr(generating, "_MAX_AHEAD", 8)
    return lambda: generating.speed_up_generate(graphed.triton) or taken


def test_padding_sampling_stopping_streaming_other_lengths_and_new_weights(graphed, speed_up):
    def program():
        model, streamer = decoder("llama", graphed.device), Streamer()
        results = [generate(model, 3, 6, min_new_tokens=12) for _ in range(3)]
        results += [generate(model, 3, 9, do_sample=True, top_k=10, repetition_penalty=1.3, streamer=streamer)]
        results += [generate(model, 3, 7, eos_token_id=list(range(3, 15)), max_new_tokens=20)]
        results += [generate(model, 3, 20, min_new_tokens=20, max_new_tokens=20)]  # It outgrows its first cache.
        model.lm_head.weight.data = model.lm_head.weight.data.flip(0)
        results += [generate(model, 3, 6)]
        return [result.tolist() for result in results], streamer.heard, torch.rand(1, device=graphed.device).item()

    expected, taken = program(), speed_up()
    assert program() == expected
    assert len(taken) == 7
    assert 0 < graphed.replayed <= 16  # Of 90 tokens, the others skipped Dynamo.


def test_rows_end_where_transformers_ends_them(graphed, speed_up):
    class EndsOnOdd(transformers.EosTokenCriteria):
        def __call__(self, tokens, scores):
            return (tokens[:, -1] % 2 == 1) & (tokens.shape[1] > 9)

    class NoEvenTokens(transformers.MinLengthLogitsProcessor):
        def __call__(self, tokens, scores):
            return scores.index_fill(1, torch.arange(0, 50, 2, device=scores.device), -torch.inf)

    ends = list(range(3, 25))
    cases = [
        {"eos_token_id": ends},
        *({"eos_token_id": ends, "min_new_tokens": count} for count in range(1, 5)),
        {"eos_token_id": ends, "min_length": 12},
        {"eos_token_id": ends, "min_new_tokens": 2, "do_sample": True},
        {"eos_token_id": None, "stopping_criteria": [lambda tokens, scores: tokens[:, -1] % 3 == 0]},
        {"stopping_criteria": [transformers.MaxLengthCriteria(9)]},
        {"stopping_criteria": [EndsOnOdd(2)]},
        {"logits_processor": [NoEvenTokens(0, 2)]},
    ]
    model = decoder("llama", graphed.device)
    expected, taken = [generate(model, 3, 6, **case).tolist() for case in cases], speed_up()
    assert len({str(rows) for rows in expected}) == len(cases)
    assert [generate(model, 3, 6, **case).tolist() for case in cases] == expected
    assert len(taken) == len(cases)


@pytest.mark.parametrize(("family", "more"), [("mistral", {"sliding_window": 4}), ("gpt2", {})])
def test_other_families(graphed, speed_up, family, more):
    model = decoder(family, graphed.device, **more)
    expected, taken = generate(model, 2, 6).tolist(), speed_up()
    assert [generate(model, 2, 6).tolist() for _ in range(3)] == [expected] * 3
    assert len(taken) == 3


def test_calls_that_need_more_go_to_transformers(graphed, speed_up):
    model, taken, cache, seen = decoder("llama", graphed.device), speed_up(), transformers.DynamicCache(), []
    assert generate(model, 1, 4, return_dict_in_generate=True, output_scores=True).scores
    generate(model, 1, 4, num_beams=2)
    generate(model, 1, 4, past_key_values=cache)
    model.lm_head.register_forward_hook(lambda *args: seen.append(1))
    generate(model, 1, 4, min_new_tokens=12)
    assert cache.get_seq_length() >= 4
    assert len(seen) == 12
    assert not taken


def test_a_model_that_does_not_compile_whole_still_generates(graphed, speed_up):
    model = decoder("llama", graphed.device)
    norm = model.model.norm.forward
    model.model.norm.forward = lambda x: norm(x) if x.sum() < 1e9 else x
    expected, taken = generate(model, 2, 6).tolist(), speed_up()
    with pytest.warns(UserWarning, match="generate runs as usual"):
        assert [generate(model, 2, 6).tolist() for _ in range(2)] == [expected] * 2
    assert len(taken) == 1
