"""`prune` against Torch-Pruning, at the same parameter count."""

import copy
import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
import torch_pruning
from torch import nn
from torch_pruning import importance

import mlpalg
from benchmarks.datasets import Split, load_split
from benchmarks.inputs import build_relu_network
from benchmarks.jobs import Job, format_job_heading, time_job
from benchmarks.timing import format_heading, format_row
from benchmarks.trained_networks import (
    BATCH_SIZE,
    PROBLEMS,
    compute_loss,
    compute_score,
    convert_model,
    fit_model,
    run_unless_refused,
    split_problem,
    train_model,
)

_EPOCH_COUNT = 5
_LEARNING_RATES = (3e-3, 3e-2)
_BISECTION_COUNT = 6
_GRADIENT_ROW_COUNT = 1000
_PEER_SCRIPT = """
import numpy, torch, torch_pruning
model = torch.load("model.pt", weights_only=False)
x, y = map(torch.tensor, numpy.load("rows.npz").values())
importance = torch_pruning.importance.GroupMagnitudeImportance()
torch_pruning.pruner.BasePruner(model, x[:2], importance, pruning_ratio=0.75, ignored_layers=[model[-1]]).step()
optimizer = torch.optim.Adam(model.parameters(), 0.003, fused=True)
for epoch in range(5):
    for batch in torch.randperm(len(x)).split(64):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
        optimizer.step()
torch.save(model, "peer.pt")
"""


def _list_criteria(model: nn.Sequential) -> list[importance.Importance]:
    criteria = [importance.GroupMagnitudeImportance(p=1), importance.GroupMagnitudeImportance(p=2)]
    criteria += [importance.LAMPImportance(), importance.FPGMImportance(), importance.GroupTaylorImportance()]
    has_batch_norm = any(isinstance(module, nn.BatchNorm1d) for module in model)
    return criteria + [importance.BNScaleImportance()] * has_batch_norm


def _prune_model(
    original: nn.Sequential, data: Split, criterion: importance.Importance, ratio: float, is_global: bool
) -> nn.Sequential:
    model = copy.deepcopy(original)
    x, y = (torch.tensor(array[:_GRADIENT_ROW_COUNT]) for array in (data.x_train, data.y_train))
    pruner = torch_pruning.pruner.BasePruner(
        model, x[:2], criterion, global_pruning=is_global, pruning_ratio=ratio, ignored_layers=[model[-1]]
    )
    if isinstance(criterion, importance.GroupTaylorImportance):
        compute_loss(model(x), y).backward()
    pruner.step()
    return model


def _generate_peer_models(original: nn.Sequential, data: Split, keep: float) -> Iterator[nn.Sequential]:
    """Yield each criterion's result with equal ratios, and its largest one with global ranking that is no larger."""
    for criterion in _list_criteria(original):
        yield (uniform := _prune_model(original, data, criterion, 1 - keep, False))
        budget, low, high, best = torch_pruning.utils.count_params(uniform), 1 - 2 * keep, 1.0, uniform
        for _ in range(_BISECTION_COUNT):
            model = _prune_model(original, data, criterion, ratio := (low + high) / 2, True)
            if torch_pruning.utils.count_params(model) <= budget:
                best, high = model, ratio
            else:
                low = ratio
        yield best


def _score_peer(original: nn.Sequential, data: Split, keep: float) -> tuple[float, float]:
    """Return the best test score, and the best after fine-tuning that model or the default criterion's."""

    def score_model(model: nn.Sequential) -> float:
        return compute_score(convert_model(model), data.x_test, data.y_test)

    models = list(_generate_peer_models(original, data, keep))
    best = max(models, key=score_model)
    tuned_scores = []
    for model in dict.fromkeys([best, models[2]]):
        for learning_rate in _LEARNING_RATES:
            torch.manual_seed(0)
            tuned = copy.deepcopy(model)
            fit_model(tuned, data, _EPOCH_COUNT * math.ceil(len(data.x_train) / BATCH_SIZE), learning_rate)
            tuned_scores.append(score_model(tuned))
    return score_model(best), max(tuned_scores)


def compare_pruning_quality(_: np.random.Generator) -> Iterator[str]:
    """Test accuracy in percent, or 100 R², of one PyTorch network per row, pruned to `--keep` 0.25 / 0.1.

    `prune` gets the training rows without labels, or no rows. Torch-Pruning gets the same parameter count, and the best
    on the test rows of five or six criteria, each per layer and global. Its last column adds five labelled epochs of
    Adam, at the better of two learning rates.
    """
    yield format_heading("Network", "Original", "`prune --data`", "`prune`", "Torch-Pruning", "With 5 epochs")
    for problem in PROBLEMS:
        model, data = train_model(problem, 0), split_problem(problem)
        network, scores = convert_model(model), []
        for keep in (0.25, 0.1):
            results = [run_unless_refused(partial(mlpalg.prune, network, x, keep=keep)) for x in (data.x_train, None)]
            own_scores = [None if each is None else compute_score(each, data.x_test, data.y_test) for each in results]
            scores.append([*own_scores, *_score_peer(model, data, keep)])
        pairs = zip(*scores, strict=True)
        cells = ["refused" if first is None else f"{first:.1f} / {second:.1f}" for first, second in pairs]
        yield format_row(problem, f"{compute_score(network, data.x_test, data.y_test):.1f}", *cells)


def time_pruning(rng: np.random.Generator) -> Iterator[str]:
    """`prune --keep 0.25 --data`, against a script that runs Torch-Pruning and five labelled epochs.

    The networks have random weights.
    """
    yield format_job_heading("Network", "Torch-Pruning")
    for dataset, hidden in [("digits", (128, 64)), ("MNIST", (300, 100)), ("MNIST", (2048, 2048))]:
        x, _, y, _ = load_split(dataset, 0)
        x, widths = np.float32(x), (x.shape[1], *hidden, 10)
        np.savez("rows.npz", x=x, y=y)
        mlpalg.save(build_relu_network(rng, widths), "model.h5")
        layers = [nn.Linear(*widths[:2]), nn.ReLU(), nn.Linear(*hidden), nn.ReLU(), nn.Linear(*widths[2:])]
        torch.save(nn.Sequential(*layers), "model.pt")
        function = """import numpy
mlpalg.save(mlpalg.prune(mlpalg.load("model.h5"), numpy.load("rows.npz")["x"], keep=0.25), "ours.h5")"""
        costs = time_job(Job("prune model.h5 --data rows.npz --keep 0.25 -q -o ours.h5", function, _PEER_SCRIPT))
        yield format_row("-".join(map(str, widths)), *costs.format_cells())
