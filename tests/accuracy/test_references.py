"""The two runs that show what rounding can do."""

import copy

import pytest
import torch

from torchrig._target.accuracy import tensors
from torchrig._target.accuracy.precise import PreciseMode
from torchrig._target.accuracy.record import Distance
from torchrig._target.accuracy.ties import TieMode
from torchrig.accuracy._tolerance import Yardstick, judge


def error(value, exact):
    return float((value.double() - exact).norm() / exact.norm())


def tipped(precision="float32"):
    mode = TieMode()
    mode.start(precision)
    return mode


@pytest.mark.parametrize(("dtype", "offset"), [(torch.float32, 1e4), (torch.bfloat16, 30.0)])
def test_the_precise_run_matches_float64_through_views_and_updates(dtype, offset):
    def cancelling(x):
        y = (x + offset).t()
        y[1:].mul_(2).div_(2)
        return (y - offset).t()

    x = torch.randn(16, 16, generator=torch.Generator().manual_seed(0)).to(dtype)
    with PreciseMode():
        precise = cancelling(x)
    assert precise.dtype is dtype
    assert error(precise, x.double()) < error(cancelling(x), x.double()) / 50


def test_the_precise_run_trains_with_eagers_masks_and_updates_buffers_once():
    torch.manual_seed(0)
    eager = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.BatchNorm1d(8), torch.nn.Dropout(), torch.nn.Tanh())
    precise, exact, x = copy.deepcopy(eager), copy.deepcopy(eager).double(), torch.randn(32, 8) + 300

    def train(net, x):
        torch.manual_seed(1)
        net(x).square().sum().backward()

    train(eager, x)
    train(exact, x.double())
    with PreciseMode():
        train(precise, x)
    assert error(precise[1].weight.grad, exact[1].weight.grad) < error(eager[1].weight.grad, exact[1].weight.grad) / 10
    assert error(precise[1].running_mean, exact[1].running_mean) < 1e-6
    assert precise[1].num_batches_tracked == 1


def test_only_close_rankings_go_the_other_way():
    x = torch.tensor([[1.0, 3.0, 3.0000005, 0.0], [1.0, 3.0, 2.9, 0.0], [5.0, 5.0, 1.0, 2.0]])
    with tipped():
        found = x.argmax(1), x.max(1).indices, (-x).argmin(1), x.t().topk(1, dim=0).indices[0]
        ranked = x.sort(descending=True).indices
    assert [indices.tolist() for indices in found] == [[1, 1, 1]] * 4
    assert ranked[:2].tolist() == [[1, 2, 0, 3], [1, 2, 0, 3]]


def test_only_close_thresholds_go_the_other_way():
    x = torch.tensor([1e-8, -1e-8, 0.0, 0.5, 1.9999999, 2.0], requires_grad=True)
    with tipped():
        x.relu().sum().backward()
        is_positive, whole = x > 0, x.detach()[3:].long()
    assert x.grad.tolist() == is_positive.tolist() == [0, 1, 0, 1, 1, 1]
    assert whole.tolist() == [0, 2, 2]


@pytest.mark.parametrize("kind", ["MaxPool1d", "MaxPool2d", "MaxPool3d", "AdaptiveMaxPool2d"])
def test_only_a_close_second_takes_the_gradient_of_a_pool(kind):
    rows = [[1.0, 3.0, 3.0000005, 0.0], [1.0, 3.0, 2.9, 0.0], [0.0, 1e-8, 0.0, 0.0], [-torch.inf] * 3 + [2.0]]
    x, dims = torch.tensor(rows, requires_grad=True), int(kind[-2])
    pool = getattr(torch.nn, kind)(1 if "Adaptive" in kind else (*[1] * (dims - 1), 4))
    with tipped():
        pool(x.view(4, *[1] * dims, 4)).sum().backward()
    assert x.grad.argmax(1).tolist() == [1, 1, 1, 3]


def test_a_convolution_that_uses_tf32_only_in_the_checked_run_raises_no_alarm():
    def gradients(seed, rounded=lambda x: x):
        torch.manual_seed(seed)
        weight, bias = (torch.randn(16, 3, 3, 3) / 5).requires_grad_(), torch.zeros(16, 1, 1, requires_grad=True)
        hidden = torch.conv2d(rounded(torch.randn(32, 3, 16, 16)), rounded(weight)) + bias
        return torch.autograd.grad(torch.max_pool2d(hidden.relu(), 2), (weight, bias), torch.randn(32, 16, 7, 7))

    def as_tf32(x):
        return x + (x.half().float() - x).detach()

    def distance(value, eagers):
        tensors.measure(found := Distance("gradient", "name"), [value.flatten()], [eagers.flatten()], None)
        return found

    for seed in range(60):
        with tipped("tf32"):
            other_way = gradients(seed)
        for eagers, own, ties in zip(gradients(seed), gradients(seed, as_tf32), other_way, strict=True):
            yardstick = Yardstick(precision="tf32", precise=[], ties=distance(ties, eagers))
            assert judge(distance(own, eagers), yardstick).verdict == "rounding"
            assert judge(distance(1.3 * own, eagers), yardstick).verdict == "wrong"


def test_a_run_without_close_decisions_is_eagers():
    torch.manual_seed(0)
    net, x = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.ReLU(), torch.nn.Hardtanh()), torch.randn(4, 8)
    with tipped():
        result = net(x).sum()
    assert result == net(x).sum()
