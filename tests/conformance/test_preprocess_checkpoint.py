"""PyTorch checkpoints that hold their own preprocessing."""

import numpy as np
import pytest
import torch
from sklearn.preprocessing import StandardScaler

import mlpalg
from mlpalg.errors import FormatError, OperandError
from tests.raw_tables import NUMERIC, make_frame


def make_module():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.ReLU(), torch.nn.Linear(3, 1))


def run_module(module, rows):
    return module(torch.tensor(np.asarray(rows), dtype=torch.float32)).detach().numpy()


def test_scalers_in_a_checkpoint_are_applied(rng, tmp_path):
    frame, module = make_frame(rng), make_module()
    x_scaler, y_scaler = StandardScaler().fit(frame[NUMERIC]), StandardScaler().fit(rng.normal(9, 3, (50, 1)))
    optimizer = torch.optim.Adam(module.parameters())
    module(torch.ones(1, 3)).backward()
    optimizer.step()
    checkpoint = {"model": module.state_dict(), "optimizer": optimizer.state_dict(), "epoch": 3}
    torch.save(checkpoint | {"scaler_X": x_scaler, "scaler_y": y_scaler}, tmp_path / "model.pth")
    with pytest.raises(FormatError, match=r"StandardScaler.*preprocess"):
        mlpalg.load(tmp_path / "model.pth")
    network = mlpalg.preprocess(tmp_path / "model.pth", activations=["relu", "linear"])
    expected = y_scaler.inverse_transform(run_module(module, x_scaler.transform(frame[NUMERIC])))
    np.testing.assert_allclose(network(frame), expected, atol=1e-4)


@pytest.mark.parametrize("location", ["checkpoint", "buffers"])
def test_saved_tensors_need_a_formula(rng, tmp_path, location):
    rows, module = rng.normal(5, 3, (20, 3)), make_module()
    statistics = {"mean": torch.tensor(rows.mean(axis=0)), "std": torch.tensor(rows.std(axis=0))}
    weights = module.state_dict() if location == "buffers" else {"model": module.state_dict()}
    torch.save(weights | statistics, tmp_path / "model.pth")
    options = {"activations": ["relu", "linear"], "layers": ["0", "2"]}
    with pytest.raises(OperandError, match=r"model\.mean, model\.std"):
        mlpalg.preprocess(tmp_path / "model.pth", target_formula="y / 2", **options)
    network = mlpalg.preprocess(tmp_path / "model.pth", formula="(x - mean) / std", **options)
    np.testing.assert_allclose(network(rows), run_module(module, StandardScaler().fit_transform(rows)), atol=1e-5)


def test_a_scaler_beside_a_complete_module_is_never_skipped_silently(rng, tmp_path):
    frame, module = make_frame(rng), make_module()
    scaler = StandardScaler().fit(frame[NUMERIC])
    torch.save({"model": module, "scaler": scaler}, tmp_path / "model.pth")
    with pytest.raises(FormatError, match="holds a StandardScaler beside the network"):
        mlpalg.load(tmp_path / "model.pth")
    expected = run_module(module, scaler.transform(frame[NUMERIC]))
    np.testing.assert_allclose(mlpalg.preprocess(tmp_path / "model.pth")(frame), expected, atol=1e-4)
