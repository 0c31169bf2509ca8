"""Programs that would break under plain CUDA graphs give eager's results, and are still replayed."""

import copy
import gc
import itertools

import pytest
import torch
from torch import nn

from torchrig._target.levers import graphs, modules

pytestmark = pytest.mark.slow


def network(device):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.Tanh(), nn.Linear(16, 4)).to(device)


def batches(device, sizes):
    generator = torch.Generator().manual_seed(1)
    return [torch.randn(size, 8, generator=generator).to(device) for size in sizes]


def assert_as_in_eager(program, model):
    expected = program(copy.deepcopy(model))
    torch.testing.assert_close(program(torch.compile(model)), expected, rtol=1e-3, atol=1e-4)


def test_training_with_accumulation_a_short_batch_and_an_evaluation_pass(graphed):
    def program(model):
        optimizer, kept = torch.optim.SGD(model.parameters(), 0.1), []
        for _ in range(3):
            for step, batch in enumerate(batches(graphed.device, [6] * 7 + [3])):
                loss = model.train()(batch).square().mean()
                loss.backward()
                if step % 4 == 3:
                    kept.append(next(model.parameters()).grad)
                    optimizer.step()
                    optimizer.zero_grad()
                kept.append(loss.detach())
            with torch.inference_mode():
                kept += [model.eval()(batch) for batch in batches(graphed.device, [6] * 3)]
        return kept, list(model.state_dict().values())

    assert_as_in_eager(program, network(graphed.device))
    assert graphed.replayed >= 45
    assert graphed.recorded <= 10


def test_a_plain_training_loop_copies_no_results_and_records_once(graphed):
    model = torch.compile(network(graphed.device))
    for batch in batches(graphed.device, [6] * 8):
        model.zero_grad()
        model(batch).square().mean().backward()
    assert (graphed.recorded, graphed.replayed) == (2, 13)
    assert not any(variant.recording._copied_out for variant in graphs._variants)
    assert [len(variant.recording._copied_in) for variant in graphs._variants] == [1, 1]


class Split(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(8, 32), nn.Linear(32, 4)

    def forward(self, x):
        hidden = self.first(x).tanh()
        torch._dynamo.graph_break()
        return self.second(hidden).square().mean()


def test_graphs_on_two_sides_of_a_break_read_each_others_results_in_place(graphed):
    def program(model):
        optimizer, losses = torch.optim.SGD(model.parameters(), 0.1), []
        for batch in batches(graphed.device, [6] * 8):
            optimizer.zero_grad()
            (loss := model(batch)).backward()
            optimizer.step()
            losses.append(loss.item())
        return losses, list(model.parameters())

    assert_as_in_eager(program, Split().to(graphed.device))
    assert graphed.recorded == 4
    copied = [buffer.shape for variant in graphs._variants for _, buffer in variant.recording._copied_in]
    assert (6, 8) in copied
    assert (6, 32) not in copied


@pytest.mark.parametrize("is_backward", [False, True])
def test_a_view_into_the_middle_of_another_graphs_result_is_read_in_place(graphed, is_backward):
    first = graphs.Replayer(lambda inputs: [inputs[0] * 2], (), (), is_backward=False)
    second = graphs.Replayer(lambda inputs: [inputs[0] + 1], (), (), is_backward)
    for batch in batches(graphed.device, [6] * 6):
        assert torch.equal(second([first([batch])[0][:, 4:]])[0], batch[:, 4:] * 2 + 1)
    assert sorted(len(variant.recording._copied_in) for variant in graphs._variants) == [0, 1]


def test_an_input_that_comes_from_a_graph_only_at_first_is_copied_from_then_on(graphed):
    first, second = torch.compile(lambda x: x.sin() * 2), torch.compile(lambda x: x.cos() + 1)
    for step, batch in enumerate(batches(graphed.device, [6] * 12)):
        is_chained = step < 4 or step % 2
        expected = (batch.sin() * 2 if is_chained else batch).cos() + 1
        torch.testing.assert_close(second(first(batch) if is_chained else batch).clone(), expected)
    assert graphed.recorded == 4


def test_an_output_that_is_first_kept_late_and_only_as_a_view_is_not_overwritten(graphed):
    @torch.no_grad()
    def program(model):
        kept = []
        for step, batch in enumerate(batches(graphed.device, [6] * 12)):
            kept.append(model(batch)[1:3] if step in (5, 8) else model(batch).sum())
        return kept

    assert_as_in_eager(program, network(graphed.device).eval())
    assert (graphed.recorded, graphed.replayed) == (2, 11)


@pytest.mark.parametrize("is_kept", [False, True])
def test_changing_a_result_that_the_backward_pass_needs_raises_as_in_eager(graphed, is_kept):
    exp, kept = torch.compile(lambda x: (x @ x).exp()), []
    weight = torch.eye(4, device=graphed.device, requires_grad=True)
    for _ in range(5):
        kept = [*kept, exp(weight)] if is_kept else []
        (kept[-1] if is_kept else exp(weight)).sum().backward()
    replayed, changed = graphed.replayed, exp(weight)
    assert graphed.replayed == replayed + 1
    changed.detach().mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        changed.sum().backward()


def test_two_forward_passes_before_one_backward_pass(graphed):
    def program(model):
        gradients = []
        for step, batch in enumerate(batches(graphed.device, [6] * 9)):
            loss = model(batch).square().sum() if step < 4 else (model(batch) * model(batch.flip(1))).sum()
            gradients.append(torch.autograd.grad(loss, list(model.parameters())))
        return gradients

    assert_as_in_eager(program, network(graphed.device))
    assert graphed.replayed >= 18


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(8))

    def forward(self, x, shift):
        x.mul_(2)
        self.last = wave = (x * self.scale + shift).sin()
        torch._dynamo.graph_break()
        return wave.cos()


def test_changed_inputs_stored_results_odd_layouts_and_exchanged_weights(graphed):
    @torch.no_grad()
    def program(model):
        data, kept = batches(graphed.device, [4])[0], []
        shifts = torch.arange(40.0, device=graphed.device)
        for step in range(12):
            if step == 6:
                model.scale.data = model.scale.data * 3
            kept += [model(data, shifts[step : step + 8].expand(4, 8)), model.last]
            data.div_(1.9)
        return kept, data

    assert_as_in_eager(program, Stateful().to(graphed.device))
    assert graphed.replayed >= 18


def test_each_replay_draws_new_random_numbers_and_a_seed_repeats_them(graphed):
    drop = torch.compile(lambda x: nn.functional.dropout(x, 0.5) + 1)
    ones, runs = torch.ones(256, device=graphed.device), []
    for _ in range(2):
        torch.manual_seed(0)
        runs.append([tuple(drop(ones).tolist()) for _ in range(4)])
    assert len(set(runs[0])) == 4
    assert runs[0] == runs[1]
    assert graphed.replayed == 7


class Language(nn.Module):
    """With tied weights, both kinds of dropout, and a graph break before the loss."""

    def __init__(self):
        super().__init__()
        self.words, self.joint = nn.Embedding(64, 32), nn.Linear(32, 96)

    def forward(self, one_hot, labels):
        hidden = nn.functional.dropout(one_hot @ self.words.weight, 0.1)
        parts = self.joint(hidden).view(2, 16, 3, 2, 16).permute(2, 0, 3, 1, 4)
        attended = nn.functional.scaled_dot_product_attention(*parts, dropout_p=0.1, is_causal=True)
        logits = (hidden + attended.transpose(1, 2).flatten(2)) @ self.words.weight.T
        torch._dynamo.graph_break()
        return nn.functional.cross_entropy(logits.flatten(0, 1), labels)


def test_a_long_run_has_the_very_losses_of_the_same_code_without_replays(graphed, monkeypatch):
    def losses():
        torch.manual_seed(0)
        model, tokens = Language().to(graphed.device), torch.randint(64, (2, 17), device=graphed.device)
        compiled, optimizer, seen = torch.compile(model), torch.optim.AdamW(model.parameters(), 0.01), []
        for _ in range(100):
            optimizer.zero_grad()
            with torch.autocast("cuda", torch.bfloat16, enabled=graphed.device == "cuda"):
                loss = compiled(nn.functional.one_hot(tokens[:, :-1], 64).float(), tokens[:, 1:].flatten())
            loss.backward()
            optimizer.step()
            seen.append(loss.item())
        return seen

    replayed, replays = losses(), graphed.replayed
    monkeypatch.setattr(graphs, "graph_stream", lambda device: None)
    assert replayed == losses()
    assert graphed.replayed == replays > 380


def test_blocks_share_a_compilation_but_not_their_weights(graphed, at_exit):
    class Stack(nn.Sequential):
        pass

    def program(model):
        for batch in batches(graphed.device, [6] * 6):
            model.zero_grad()
            model(batch.requires_grad_()).square().sum().backward()
        return [weight.grad for weight in model.parameters()]

    model = Stack(*(nn.Sequential(nn.Linear(8, 8), nn.Tanh()) for _ in range(3))).to(graphed.device)
    expected, before = program(copy.deepcopy(model)), torch._dynamo.utils.counters["stats"]["unique_graphs"]
    modules.compile_blocks(["Stack"])
    try:
        torch.testing.assert_close(program(model), expected, rtol=1e-3, atol=1e-4)
    finally:
        del nn.Sequential._call_impl
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == before + 1
    assert graphed.replayed >= 24


def test_each_fold_of_a_cross_validation_frees_the_graphs_of_the_last(graphed):
    def program(model):
        for batch in batches(graphed.device, [6] * 5):
            model.zero_grad()
            model(batch).square().mean().backward()
        return [weight.grad for weight in model.parameters()]

    models = [network(graphed.device) for _ in range(4)]
    for fold in range(1, 5):
        gc.collect()
        assert_as_in_eager(program, models.pop())
        assert (graphed.recorded, len(graphs._variants)) == (2 * fold, 2)


def test_weights_that_are_made_anew_at_known_addresses_are_not_recorded_again(cpu_graphs):
    replayer = graphs.Replayer(lambda inputs: [inputs[0] * 2], [0], (), is_backward=False)
    places, used = [torch.ones(3).numpy(), torch.zeros(3).numpy()], []
    for place in places * 5:
        used += graphs.replays_of(lambda: replayer([nn.Parameter(torch.from_numpy(place), False)]))  # noqa: B023
    assert graphs._deleted_weights
    assert used[2:] == used[2:4] * 4
    assert all(used[2:4])


def test_only_so_many_shapes_are_recorded(graphed):
    double = torch.compile(lambda x: x * 2 + 1, dynamic=True)
    for size in [*range(2, 20)] * 3:
        assert double(torch.ones(size, device=graphed.device)).tolist() == [3] * size
    assert graphed.recorded == graphs._MAX_SHAPES


def test_a_graph_that_would_leave_too_little_memory_is_given_up(graphed, monkeypatch):
    monkeypatch.setattr(graphs, "reserved_and_total_bytes", lambda device: (100, 101))
    double = torch.compile(lambda x: x * 2 + 1)
    with pytest.warns(UserWarning, match="too little memory"):
        results = [double(torch.full((4,), step, device=graphed.device)) for step in range(8)]
    assert [result[0].item() for result in results] == list(range(1, 16, 2))
    assert graphed.recorded == 2
    assert not graphs._variants


def test_a_function_that_fails_to_record_runs_as_it_is(graphed):
    calls = []

    def run(inputs):
        calls.append(doubled := inputs[0] * 2)
        if len(calls) in (2, 4):
            raise RuntimeError("cannot be recorded")
        return [doubled]

    replayer = graphs.Replayer(run, (), (), is_backward=False)
    with pytest.warns(UserWarning, match="without a CUDA graph: cannot be recorded"):
        results = [replayer([torch.tensor(step, device=graphed.device)])[0].item() for step in range(5)]
    assert results == [0, 2, 4, 6, 8]
    assert torch.rand(2, device=graphed.device).shape == (2,)


@pytest.mark.parametrize("backend", ["EFFICIENT_ATTENTION", "FLASH_ATTENTION"])
def test_both_passes_of_attention_are_recorded(graphed, backend):
    attend = torch.compile(lambda x: nn.functional.scaled_dot_product_attention(x, x, x).float().square().sum())
    x = torch.randn(2, 2, 16, 16, device=graphed.device, dtype=torch.half, requires_grad=True)
    with nn.attention.sdpa_kernel([getattr(nn.attention.SDPBackend, backend), nn.attention.SDPBackend.MATH]):
        gradients = [torch.autograd.grad(attend(x), x)[0].tolist() for _ in range(5)]
    torch.testing.assert_close(gradients, gradients[:1] * 5, rtol=1e-2, atol=1e-2)
    assert graphed.recorded == 2


def test_the_backward_pass_copies_no_keys_or_values_of_a_joint_projection(graphed):
    def attend(x, weight):
        queries, keys, values = (x @ weight).view(2, 16, 3, 2, 16).permute(2, 0, 3, 1, 4)
        return nn.functional.scaled_dot_product_attention(queries, keys, values).float().square().sum()

    weight = nn.Parameter(torch.randn(8, 96, device=graphed.device, dtype=torch.half) / 4)
    for batch in batches(graphed.device, [32] * 5):
        (own,), (eagers,) = (
            torch.autograd.grad(f(batch.half(), weight), weight) for f in (torch.compile(attend), attend)
        )
        torch.testing.assert_close(own, eagers, rtol=1e-2, atol=0.1)
        del own
    copied = [buffer.dim() for variant in graphs._variants for _, buffer in variant.recording._copied_in]
    assert (graphed.recorded, 4 in copied) == (2, False)


@pytest.mark.parametrize("backend", ["EFFICIENT_ATTENTION", "FLASH_ATTENTION", "CUDNN_ATTENTION"])
def test_both_passes_of_attention_use_one_dropout_mask(graphed, backend):
    if graphed.device == "cpu":
        pytest.skip("only a GPU's kernels draw the mask again")
    attend = torch.compile(lambda x, v: nn.functional.scaled_dot_product_attention(x, x, v, dropout_p=0.5).float())
    x, v = torch.rand(2, 1, 2, 16, 16, device="cuda", dtype=torch.half)
    with nn.attention.sdpa_kernel(getattr(nn.attention.SDPBackend, backend)):
        for _ in range(5):
            total = attend(x, v.requires_grad_()).sum()
            (gradient,) = torch.autograd.grad(total, v)
            assert (gradient.float() * v).sum().item() == pytest.approx(total.item(), rel=2e-3)  # It is linear in v.
    assert graphed.recorded == 2


@pytest.mark.parametrize("is_kept", [False, True])
def test_a_backward_pass_that_is_not_recorded_finds_a_seed_where_it_is_without_graphs(cpu_graphs, is_kept):
    calls, seen, kept = itertools.count(), [], []

    def forward(inputs):
        return [inputs[0] * 2, torch.zeros((), device="cpu" if next(calls) else "meta")]

    def backward(inputs):
        seen.append(inputs[1].device.type)
        return [inputs[0] + 1]

    first = graphs.Replayer(forward, (), (), is_backward=False)
    for _ in range(4):
        saved = first([torch.ones(3)])
        assert not kept or saved[1].is_cpu
        kept += [saved[1]] * is_kept
        graphs.Replayer(backward, (), (), is_backward=True)(saved)
        saved.clear()
    assert seen == ["meta"] * 4
    assert [bool(variant.recording._copied_out) for variant in graphs._variants] == [is_kept]
