"""Pruned and fused networks go back into their PyTorch modules, with only the widths changed."""

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn
from torch.nn.utils import prune

import mlpalg

ROWS, TEST_ROWS = np.random.default_rng(0).normal(size=(2, 600, 5)).astype(np.float32)

# Each hidden layer, given its input width and its own.
BLOCKS = {
    "plain": lambda inputs, width: [nn.Linear(inputs, width), nn.Tanh()],
    "batch norm": lambda inputs, width: [nn.Linear(inputs, width), nn.BatchNorm1d(width), nn.ReLU(), nn.Dropout()],
    "no bias": lambda inputs, width: [nn.Linear(inputs, width, bias=False), nn.ReLU()],
    "no bias, batch norm": lambda inputs, width: [
        nn.Linear(inputs, width, bias=False),
        nn.BatchNorm1d(width),
        nn.ReLU(),
    ],
    "batch norm last": lambda inputs, width: [nn.Linear(inputs, width), nn.ReLU(), nn.BatchNorm1d(width)],
    "layer norm": lambda inputs, width: [nn.Linear(inputs, width), nn.LayerNorm(width), nn.GELU()],
    "prelu": lambda inputs, width: [nn.Linear(inputs, width), nn.PReLU(width)],
}


def build_model(block, widths):
    first, second = widths
    return nn.Sequential(*BLOCKS[block](5, first), *BLOCKS[block](first, second), nn.Linear(second, 3)).eval()


@torch.no_grad()
def save_model(block, path, seed):
    """Save a model with its own running statistics and gains, and return its outputs on the test rows."""
    torch.manual_seed(seed)
    model = build_model(block, (48, 32)).train()
    for parameter in model.parameters():
        parameter.mul_(1 + 0.2 * torch.randn_like(parameter))
    for _ in range(30):
        model(torch.tensor(ROWS))
    torch.save(model.eval(), path)
    return model(torch.tensor(TEST_ROWS)).numpy()


@torch.no_grad()
def run_in_pytorch(cli, block, widths):
    """Return the outputs of result.h5 as PyTorch computes them from its state dict."""
    cli("convert", "result.h5", "--like", "a.pt", "-o", "result.safetensors")
    model = build_model(block, widths)
    model.load_state_dict(safetensors.torch.load_file("result.safetensors"))
    outputs = model(torch.tensor(TEST_ROWS)).numpy()
    np.testing.assert_allclose(outputs, mlpalg.load("result.h5")(TEST_ROWS), atol=1e-4)
    return outputs


@pytest.fixture(autouse=True)
def write_rows(cli, monkeypatch):
    monkeypatch.setattr("mlpalg.training.pruning.distillation._MAX_STEP_COUNT", 300)
    np.save("rows.npy", ROWS)


@pytest.mark.parametrize("block", BLOCKS)
def test_pruned_network_loads_into_a_narrower_module(cli, block):
    expected = save_model(block, "a.pt", 0)
    cli("prune", "a.pt", "--data", "rows.npy", "--hidden", "32,16", "-o", "result.h5")
    assert np.square(run_in_pytorch(cli, block, (32, 16)) - expected).mean() < 0.1 * expected.var(axis=0).mean()


@pytest.mark.parametrize("block", BLOCKS)
def test_fused_network_loads_into_the_same_module(cli, block):
    expected = (save_model(block, "a.pt", 0) + save_model(block, "b.pt", 1)) / 2
    cli("fuse", "a.pt", "b.pt", "--data", "rows.npy", "-o", "result.h5")
    assert np.square(run_in_pytorch(cli, block, (48, 32)) - expected).mean() < 0.1 * expected.var(axis=0).mean()


@torch.no_grad()
def test_exact_prune_removes_the_units_that_pytorch_masked(cli):
    model = build_model("batch norm", (48, 32))
    prune.remove(prune.ln_structured(model[0], "weight", amount=0.5, n=2, dim=0), "weight")
    torch.save(model, "a.pt")
    cli("prune", "a.pt", "-o", "result.h5")
    np.testing.assert_allclose(run_in_pytorch(cli, "batch norm", (24, 32)), model(torch.tensor(TEST_ROWS)), atol=1e-5)
