"""Optimizers give the same weights under a recipe, and checkpoints go both ways."""

import copy
import functools

import pytest
import torch
from torch import optim

from torchrig._target.levers import compiling, optimizers

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
MORE_COMPILED = ["Adadelta", "Adagrad", "Adamax", "RMSprop"]
FUSED = {
    "adam": functools.partial(optim.Adam, lr=0.1, weight_decay=0.1, amsgrad=True),
    "adamw": functools.partial(optim.AdamW, lr=0.1, weight_decay=0.1, maximize=True),
    "sgd": functools.partial(optim.SGD, lr=0.1, weight_decay=0.1),
    "momentum": functools.partial(optim.SGD, lr=0.1, momentum=0.9, dampening=0.3),
    "foreach": functools.partial(optim.SGD, lr=0.1, momentum=0.9, nesterov=True, foreach=True),
}


def weights(device, *, odd):
    torch.manual_seed(0)
    plain = [torch.randn(5, 3), torch.randn(7, dtype=torch.float64)]
    layouts = [torch.randn(2, 3, 4, 4).to(memory_format=torch.channels_last), torch.randn(3, 4).t()]
    return [torch.nn.Parameter(x.to(device)) for x in plain + (layouts if odd else [])]


def train(make, parameters, steps, checkpoint=None, late=True):
    """The learning rate changes in every step. If `late`, the last weight gets its first gradient in the third."""
    optimizer = make(parameters)
    if checkpoint:
        optimizer.load_state_dict(copy.deepcopy(checkpoint))
    for step in steps:
        optimizer.param_groups[0]["lr"] = 0.1 / (step + 1)
        optimizer.zero_grad()
        sum(x.sin().sum() for x in (parameters[:-1] if late and step < 2 else parameters)).backward()
        optimizer.step()
    return optimizer.state_dict()


def assert_same_checkpoint(found, expected):
    assert found["param_groups"] == expected["param_groups"]
    torch.testing.assert_close(found["state"], expected["state"], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", FUSED)
def test_a_fused_optimizer_resumes_a_plain_checkpoint_and_writes_a_plain_one(name, device):
    expected, resumed, fresh = (weights(device, odd=True) for _ in range(3))
    whole, half = train(FUSED[name], expected, range(6)), train(FUSED[name], resumed, range(3))
    optimizers.fuse_optimizers()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        assert_same_checkpoint(train(FUSED[name], resumed, range(3, 6), half), whole)
    assert_same_checkpoint(train(FUSED[name], fresh, range(6)), whole)
    torch.testing.assert_close([resumed, fresh], [expected] * 2, rtol=1e-4, atol=1e-5)
    assert any(event.name.startswith("aten::_fused_") for event in profile.events())


LAST_WEIGHTS = {
    "alike": lambda: torch.randn(3, 4),
    "late": lambda: torch.randn(3, 4),
    "another type": lambda: torch.randn(3, 4, dtype=torch.float64),
    "another layout": lambda: torch.randn(3, 8)[:, ::2],
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["adamw", "momentum"])
@pytest.mark.parametrize("last", LAST_WEIGHTS)
def test_a_weight_that_differs_from_the_others_in_one_way_is_updated_as_usual(last, name, device):
    def trained():
        torch.manual_seed(0)
        with torch.device(device):
            parameters = [torch.nn.Parameter(x) for x in (torch.randn(5, 3), torch.randn(7), LAST_WEIGHTS[last]())]
        return parameters, train(FUSED[name], parameters, range(6), late=last == "late")["state"]

    expected = trained()
    optimizers.fuse_optimizers()
    torch.testing.assert_close(trained(), expected, rtol=1e-4, atol=1e-5)


def test_sparse_gradients_and_a_learning_rate_in_a_tensor_still_work():
    optimizers.fuse_optimizers()
    table = torch.nn.Embedding.from_pretrained(torch.zeros(3, 1), freeze=False, sparse=True)
    (table(torch.tensor([1])) + torch.ones(1)).mul(1).sum().backward()
    optim.SGD(table.parameters(), lr=0.5).step()
    assert table.weight.flatten().tolist() == [0, -0.5, 0]
    table.weight.grad = torch.ones(3, 1)
    optim.Adam(table.parameters(), lr=torch.tensor(0.5)).step()
    assert table.weight.flatten().tolist() == pytest.approx([-0.5, -1, -0.5])


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "name", ["NAdam", *(pytest.param(name, marks=pytest.mark.exhaustive) for name in MORE_COMPILED)]
)
def test_a_compiled_optimizer_follows_its_schedule_with_one_compilation(name, device):
    make = functools.partial(getattr(optim, name), foreach=True)
    expected, found = weights(device, odd=False)[:1], weights(device, odd=False)[:1]
    whole = train(make, expected, range(8), late=False)
    torch._dynamo.utils.counters.clear()
    optimizers.compile_optimizers()
    if device == "cpu":
        compiling.use_backend("aot_eager")
    assert_same_checkpoint(train(make, found, range(8), late=False), whole)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == 1
