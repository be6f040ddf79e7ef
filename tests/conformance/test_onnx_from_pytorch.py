"""ONNX files that PyTorch exports, against the modules that they came from."""

import io

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import mlpalg

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning", "ignore::FutureWarning")


class Lambda(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


ACTIVATIONS = {
    "gelu": nn.GELU(),
    "gelu_tanh": nn.GELU("tanh"),
    "swish": nn.SiLU(),
    "mish": nn.Mish(),
    "hard_swish": nn.Hardswish(),
    "softsign": nn.Softsign(),
}
LAYER_FACTORIES = [
    lambda: nn.LayerNorm(4),
    lambda: nn.GroupNorm(1, 4),
    lambda: nn.BatchNorm1d(4),
    lambda: nn.PReLU(4),
    lambda: nn.Softplus(2),
    lambda: nn.Softshrink(),
    lambda: nn.Sequential(nn.Linear(4, 8), nn.GLU()),
    lambda: nn.utils.parametrizations.weight_norm(nn.Linear(4, 4)),
    lambda: Lambda(functional.normalize),
    lambda: Lambda(lambda x: x - x.logsumexp(1, keepdim=True)),
    lambda: Lambda(lambda x: (x - x.mean(1, keepdim=True)) / x.std(1, keepdim=True)),
    lambda: Lambda(lambda x: torch.where(x.abs() < 0.2, torch.zeros_like(x), x)),
]


def export_and_load(module, opset, dtype=torch.float32):
    """Return the exported module as a network, after checking its outputs."""
    module, x, stream = module.to(dtype).eval(), 2 * torch.randn(50, 3, dtype=dtype), io.BytesIO()
    options = {"opset_version": opset, "input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}}
    torch.onnx.export(module, (x[:2],), stream, dynamo=False, **options)
    network = mlpalg.load(io.BytesIO(stream.getvalue()))
    expected = module(x).detach().numpy()
    assert network.dtype == expected.dtype
    np.testing.assert_allclose(network(x.numpy()), expected, atol=1e-4 * np.abs(expected).max())
    return network


@pytest.mark.parametrize("opset", [11, 17, 20])
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activation_is_one_node_in_every_opset(name, opset):
    torch.manual_seed(0)
    network = export_and_load(nn.Sequential(nn.Linear(3, 4), ACTIVATIONS[name]), opset)
    assert network.plain
    assert network.output.activation.name == name


@pytest.mark.parametrize("seed", range(30))
def test_random_module_matches(seed):
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    layers = [nn.Linear(3, 4)]
    for factory in rng.choice(LAYER_FACTORIES, 3):
        layers += [factory(), nn.Linear(4, 4)]
    module = nn.Sequential(*layers)
    for parameter in module.parameters():
        nn.init.normal_(parameter, std=0.7)
    export_and_load(module, int(rng.choice([11, 17, 20])), torch.float64 if seed % 5 == 0 else torch.float32)
