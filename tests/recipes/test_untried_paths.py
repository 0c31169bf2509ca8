"""What a program does only after the steps that were tried still works under a recipe."""

import copy

import pytest
import torch
from torch import nn

from torchrig._target.levers import compiling, modules

pytestmark = pytest.mark.usefixtures("at_exit")


@pytest.fixture
def runs():
    """Compiles with AOTAutograd and no code generator, and notes the graph of each compiled call."""
    noted = []

    def backend(graph, inputs):
        compiled = torch._dynamo.lookup_backend("aot_eager")(graph, inputs)
        return lambda *args: noted.append(graph) or compiled(*args)

    compiling.use_backend(backend)
    return noted


def stack():
    """Its class is new each time, since a lever changes it."""

    class Stack(nn.Sequential):
        pass

    return Stack(*(Stack(nn.Linear(3, 3), nn.Tanh()) for _ in range(2)))


def penalty(model, x):
    (slope,) = torch.autograd.grad(model(x := x.clone().requires_grad_()).sum(), x, create_graph=True)
    return torch.autograd.grad(slope.square().sum(), model[0][0].weight)


def saliency(model, x):
    seen = []
    with model[0][0].register_forward_hook(lambda module, inputs, output: seen.append(output)):
        return torch.autograd.grad(model(x).sum(), seen)


def twice(model, x):
    loss = model(x).sum()
    return [torch.autograd.grad(loss, model[0][0].weight, retain_graph=True) for _ in range(2)]


def transformed(model, x):
    return torch.func.jacrev(model)(x), torch.func.jvp(model, (x,), (x,))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:The .grad attribute")
@pytest.mark.parametrize("lever", [modules.compile_modules, modules.compile_blocks])
def test_gradients_that_compiled_code_cannot_give(runs, lever):
    model, x, uses = stack(), torch.randn(2, 3), (penalty, saliency, twice, transformed)
    expected = [use(model, x) for use in uses]
    lever(["Stack"])
    for use, wanted in zip(uses, expected, strict=True):
        runs.clear()
        for _ in range(2):
            model(x).sum().backward()
        assert len(runs) == (2 if lever is modules.compile_modules else 4)
        torch.testing.assert_close(use(model, x), wanted)


@torch.no_grad()
def test_a_copy_in_every_step_does_not_compile_in_every_step(runs):
    model, x = stack(), torch.randn(2, 3)
    modules.compile_modules(["Stack"])
    for _ in range(4):
        twin = copy.deepcopy(model)
        nn.init.normal_(twin[1][0].bias)
        torch.testing.assert_close(twin(x), twin[1].forward(twin[0].forward(x)))
    assert len(runs) == 4
    assert len(set(runs)) <= 2


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("compiles", [False, True])
def test_a_view_that_channels_last_does_not_allow(runs, compiles, device):
    class Masked(nn.Conv2d):
        def forward(self, x):
            hidden = super().forward(x)
            hidden.view(len(x), -1)[:, 1] = 0
            return hidden

    model, x = Masked(3, 4, 3, device=device).eval(), torch.randn(2, 3, 5, 5, device=device)
    expected = model(x)
    if compiles:
        modules.compile_modules(["Masked"])
    modules.use_channels_last(["Masked"])
    with pytest.warns(UserWarning, match="evaluated without channels_last"):
        torch.testing.assert_close(model(x), expected)
    torch.testing.assert_close(model(x), expected)
    with pytest.raises(RuntimeError, match="drop that from the recipe"):
        model.train()(x)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_an_exported_model_keeps_its_layout_and_precision():
    class Exported(nn.Conv2d):
        pass

    model, x = nn.Sequential(Exported(3, 4, 3)), torch.randn(2, 3, 5, 5)
    expected = torch.export.export(model, (x,)).graph_module.code
    modules.use_channels_last(["Exported"])
    modules.autocast_modules(["Exported"])
    assert torch.export.export(model, (x,)).graph_module.code == expected
    assert "aten::to" not in str(torch.jit.trace(model, x, check_trace=False).inlined_graph)


def test_a_marked_input_is_noticed_through_channels_last(runs):
    class Marked(nn.Conv2d):
        pass

    model, x = Marked(3, 4, 3), torch.randn(2, 3, 5, 5)
    modules.compile_modules(["Marked"])
    modules.use_channels_last(["Marked"])
    model(x)
    model(x.requires_grad_())
    assert len(runs) == 1


def test_static_shapes_take_more_sizes_than_the_recompile_limit():
    torch._dynamo.config.cache_size_limit = 1
    compiling.set_shapes(False)
    double = torch.compile(lambda x: 2 * x, fullgraph=True, backend="eager")
    assert [double(torch.ones(size)).sum() for size in (2, 3)] == [4, 6]
