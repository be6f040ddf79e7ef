"""Reading PyTorch files and writing state dicts for them, with real PyTorch as the oracle."""

import io
import json
import pickle
import random
import re
import subprocess
import sys
from collections import OrderedDict
from functools import partial

import joblib
import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

import mlpalg
from mlpalg import FormatError, Network
from mlpalg.graph import build
from mlpalg.graph.nodes import Input

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning", "ignore::DeprecationWarning")

INPUT_WIDTH = 5
ROWS = np.random.default_rng(0).normal(size=(40, INPUT_WIDTH))
NAMED_ACTIVATIONS = {
    "relu": nn.ReLU,
    "relu6": nn.ReLU6,
    "leaky_relu(0.01)": nn.LeakyReLU,
    "elu(0.5)": partial(nn.ELU, 0.5),
    "selu": nn.SELU,
    "gelu": nn.GELU,
    "gelu_tanh": partial(nn.GELU, "tanh"),
    "silu": nn.SiLU,
    "mish": nn.Mish,
    "hardswish": nn.Hardswish,
    "hard_sigmoid": nn.Hardsigmoid,
    "sigmoid": nn.Sigmoid,
    "tanh": nn.Tanh,
    "softplus": nn.Softplus,
    "softsign": nn.Softsign,
}
WEIGHT_TRANSFORMS = [
    lambda linear: prune.l1_unstructured(prune.random_unstructured(linear, "bias", 0.5), "weight", 0.3),
    *(partial(nn.utils.weight_norm, dim=dim) for dim in (0, 1, None)),
    *(partial(parametrizations.weight_norm, dim=dim) for dim in (0, 1, None)),
]


class Classifier(nn.Module):
    """The usual tutorial class: Linear layers first, then the rest."""

    def __init__(self):
        super().__init__()
        self.layer_1, self.layer_2, self.layer_out = nn.Linear(INPUT_WIDTH, 8), nn.Linear(8, 8), nn.Linear(8, 1)
        self.relu, self.loss = nn.ReLU(), nn.BCELoss()
        self.norm1, self.norm2 = nn.BatchNorm1d(8), nn.BatchNorm1d(8)

    def forward(self, x):
        x = self.norm2(self.relu(self.layer_2(self.norm1(self.relu(self.layer_1(x))))))
        return torch.sigmoid(self.layer_out(x))


class Wrapper(nn.Module):
    def __init__(self, model, **attributes):
        super().__init__()
        self.model = model
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, x):
        return self.model(x)


CLASSIFIER_ACTIVATIONS = ["relu", "linear", "relu", "linear", "sigmoid"]


def randomize_module(module, seed=0):
    """Give normalizations and PReLUs other values than their initial ones, and switch to evaluation mode."""
    torch.manual_seed(seed)
    with torch.no_grad():
        for name, tensor in module.state_dict().items():
            if name.endswith("running_var"):
                tensor.uniform_(0.5, 2)
            elif tensor.is_floating_point() and not name.endswith(("_mask", "_u", "_v")):
                tensor.uniform_(-0.8, 0.8)
    return module.eval()


def create_mlp(*widths, seed=0):
    layers = [
        module
        for shape in zip((INPUT_WIDTH, *widths), widths, strict=False)
        for module in (nn.Linear(*shape), nn.Tanh())
    ]
    return randomize_module(nn.Sequential(*layers[:-1]), seed)


def create_random_sequential(seed, weight_transforms=WEIGHT_TRANSFORMS):
    """Return a Sequential, and the `activations=` of its state dict."""
    generator = random.Random(seed)
    torch.manual_seed(seed)
    modules, entries, width = [], [], INPUT_WIDTH
    for unit_count in generator.choices([4, 6, 6], k=generator.randint(1, 4)):
        linear = nn.Linear(width, unit_count, bias=generator.random() < 0.8)
        if linear.bias is not None and generator.random() < 0.4:
            linear = generator.choice(weight_transforms)(linear)
        width, entry = unit_count, generator.choice([*NAMED_ACTIVATIONS, *["prelu"] * 5])
        activation = nn.PReLU(generator.choice([1, width])) if entry == "prelu" else NAMED_ACTIVATIONS[entry]()
        norm = generator.choice([nn.BatchNorm1d(width), nn.BatchNorm1d(width, affine=False), nn.LayerNorm(width)])
        block_modules, block_entries = generator.choice(
            [([activation], [entry]), ([norm, activation], ["linear", entry]), ([activation, norm], [entry, "linear"])]
        )
        modules += [linear, *block_modules, *[nn.Dropout()] * generator.randint(0, 1)]
        entries += block_entries
    return randomize_module(nn.Sequential(*modules, nn.Linear(width, 3)), seed), [*entries, "linear"]


def run_module(module, dtype=torch.float32):
    with torch.no_grad():
        return module.eval()(torch.tensor(ROWS, dtype=dtype)).numpy()


def assert_same_outputs(network, module):
    np.testing.assert_allclose(network(ROWS), run_module(module), atol=2e-5, rtol=2e-5)


def load_saved(value, is_zip=True, **options):
    stream = io.BytesIO()
    torch.save(value, stream, _use_new_zipfile_serialization=is_zip)
    return mlpalg.load(io.BytesIO(stream.getvalue()), **options)


def get_example_options(value, **options):
    """Return the arguments of the first example in the error that reading `value` raises."""
    with pytest.raises(FormatError) as error:
        load_saved(value, **options)
    call = re.search(r"`load\((.*?)\)`", str(error.value))[1]
    return {name: json.loads(items) for name, items in re.findall(r"(\w+)=(\[.*?\])", call)}


def write_like(network, original, tmp_path):
    """Return the state dict that `like=` writes for a saved `original`."""
    torch.save(original, tmp_path / "original.pth")
    mlpalg.save(network, tmp_path / "edited.safetensors", like=tmp_path / "original.pth")
    return safetensors.torch.load((tmp_path / "edited.safetensors").read_bytes())


@pytest.mark.parametrize("seed", range(40))
def test_random_state_dict(seed):
    module, activations = create_random_sequential(seed)
    assert_same_outputs(load_saved(module.state_dict(), seed % 2, activations=activations), module)
    data = safetensors.torch.save(module.state_dict())
    assert_same_outputs(mlpalg.load(io.BytesIO(data), activations=activations), module)


@pytest.mark.parametrize("seed", range(40, 80))
def test_random_pickled_module(seed):
    module, _ = create_random_sequential(seed, WEIGHT_TRANSFORMS[:4])  # PyTorch cannot pickle parametrizations
    nested = nn.Sequential(OrderedDict(flatten=nn.Flatten(), body=module, head=nn.Softmax(1)))
    assert_same_outputs(load_saved(nested, seed % 2), nested)
    assert_same_outputs(load_saved(Wrapper(module), **get_example_options(Wrapper(module))), module)


@pytest.mark.parametrize(
    "step",
    [
        nn.CELU(0.3),
        nn.Hardtanh(-0.2, 0.3),
        nn.Softplus(3),
        nn.LogSigmoid(),
        nn.RReLU(),
        nn.LogSoftmax(-1),
        nn.BatchNorm1d(4, eps=0.5),
        nn.LayerNorm(4, eps=0.5, bias=False),
        nn.LayerNorm(4, elementwise_affine=False),
        nn.utils.spectral_norm(nn.Linear(4, 4)),
    ],
    ids=str,
)
def test_module_options(step):
    module = randomize_module(nn.Sequential(nn.Linear(INPUT_WIDTH, 4), step, step, nn.Linear(4, 2)))
    assert_same_outputs(load_saved(module), module)


@pytest.mark.parametrize(
    "step",
    [nn.Conv1d(1, 1, 1), nn.Embedding(4, 4), nn.GLU(), nn.Softmax(0), nn.RMSNorm(4), nn.GroupNorm(2, 4)],
    ids=str,
)
def test_unknown_module_is_refused_by_name(step):
    module = nn.Sequential(nn.Linear(INPUT_WIDTH, 4), step)
    for value in (module, Wrapper(module)):
        with pytest.raises(FormatError, match=type(step).__name__):
            load_saved(value, activations=["linear"])


def test_forward_hook_is_refused():
    module = create_mlp(4, 2)
    module[0].register_forward_hook(print)
    with pytest.raises(FormatError, match=r"hook builtins\.print"):
        load_saved(module)


def test_custom_class_needs_activations():
    module = randomize_module(Classifier())
    with pytest.raises(FormatError, match=r"forward method of .*Classifier.*layer_1 \(5 -> 8\), norm1"):
        load_saved(module)
    for value in (module, module.state_dict()):
        assert_same_outputs(load_saved(value, activations=CLASSIFIER_ACTIVATIONS), module)


def test_example_has_the_activations_that_a_custom_class_defines():
    layers = {
        "fc1": nn.Linear(5, 4),
        "act": nn.ELU(),
        "fc2": nn.Linear(4, 4),
        "fc3": nn.Linear(4, 1),
        "out": nn.Sigmoid(),
    }
    assert get_example_options(Wrapper(None, **layers)) == {"activations": ["elu(1)", "elu(1)", "sigmoid"]}


def test_activations_that_contradict_the_file_are_refused():
    with pytest.raises(FormatError, match="no effect"):
        load_saved(create_mlp(4, 2), activations=["relu", "linear"])
    with pytest.raises(FormatError, match="stores tanh"):
        load_saved(Wrapper(create_mlp(4, 2)), activations=["relu", "linear"])


@pytest.mark.parametrize(
    "block",
    [
        (nn.ReLU(), nn.BatchNorm1d(4)),
        (nn.ReLU(), nn.BatchNorm1d(4), nn.Dropout()),
        (nn.BatchNorm1d(4), nn.ReLU()),
        (nn.LayerNorm(4), nn.ReLU(), nn.Dropout()),
        (nn.BatchNorm1d(4), nn.PReLU()),
    ],
)
def test_example_in_the_error_is_correct(block):
    module = randomize_module(nn.Sequential(nn.Linear(INPUT_WIDTH, 4), *block, nn.Linear(4, 2)))
    assert_same_outputs(load_saved(module.state_dict(), **get_example_options(module.state_dict())), module)


@pytest.mark.parametrize("is_zip", [True, False])
def test_checkpoint_layouts(is_zip):
    module = create_mlp(4, 2)
    optimizer = torch.optim.Adam(module.parameters())
    module(torch.ones(1, INPUT_WIDTH)).sum().backward()
    optimizer.step()
    checkpoints = [
        ({"epoch": 3, "model_state_dict": module.state_dict(), "optimizer": optimizer.state_dict()}, ["optimizer"]),
        (
            {"state_dict": Wrapper(module).state_dict(), "optimizer_states": [optimizer.state_dict()]},
            ["optimizer_states"],
        ),
        ({"net": nn.DataParallel(module).state_dict(), "mean": np.zeros(5), "loss": np.float32(1)}, ["mean"]),
        ([module.state_dict(), optimizer.state_dict()], ["1"]),
        ({"model": Wrapper(module), "state_dict": module.state_dict()}, []),
        (dict(module.named_parameters()), []),
    ]
    for checkpoint, expected_ignored in checkpoints:
        ignored = []
        network = load_saved(checkpoint, is_zip, activations=["tanh", "linear"], on_ignored=ignored.extend)
        assert_same_outputs(network, module)
        assert ignored == expected_ignored
    assert_same_outputs(load_saved({"model": nn.DataParallel(module), "optimizer": optimizer}, is_zip), module)


def test_one_of_several_models_is_selected(tmp_path):
    actor, target = create_mlp(4, 2), create_mlp(4, 2, seed=1)
    checkpoint = {"actor": actor.state_dict(), "target": target.state_dict()}
    assert get_example_options(checkpoint, activations=["tanh", "linear"]) == {"layers": ["actor"]}
    network = load_saved(checkpoint, layers=["target"], activations=["tanh", "linear"])
    assert_same_outputs(network, target)
    actor.load_state_dict(write_like(network, checkpoint, tmp_path))
    assert_same_outputs(network, actor)


@pytest.mark.parametrize(
    "attribute", [nn.Parameter(torch.ones(5)), torch.ones(5), nn.Buffer(torch.ones(5), persistent=False)]
)
def test_tensor_outside_the_layers_is_named(attribute):
    module, ignored = Wrapper(create_mlp(4, 2), mean=attribute), []
    with pytest.raises(FormatError, match="'mean'"):
        load_saved(module, activations=["tanh", "linear"])
    load_saved(module, layers=["model"], activations=["tanh", "linear"], on_ignored=ignored.extend)
    assert ignored == ["mean"]


@pytest.mark.parametrize("is_zip", [True, False])
def test_strided_and_shared_storages(is_zip):
    module, storage = create_mlp(4, 2), torch.randn(10, 12)
    module[0].weight, module[0].bias = nn.Parameter(storage[1:6, 2:10:2].T), nn.Parameter(storage[7, 3].expand(4))
    module[2].weight = nn.Parameter(storage[8:, ::3])
    assert_same_outputs(load_saved(module, is_zip), module)


@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision(dtype, is_zip):
    module, activations = create_random_sequential(3)
    network = load_saved(module.to(dtype).state_dict(), is_zip, activations=activations)
    assert_same_outputs(network, module.float())


def test_spectral_norm_parametrization():
    module = nn.Sequential(parametrizations.spectral_norm(nn.Linear(INPUT_WIDTH, 4)), nn.Tanh(), nn.Linear(4, 2))
    assert_same_outputs(load_saved(module.state_dict(), activations=["tanh", "linear"]), module)


def test_double_precision():
    module = randomize_module(create_mlp(4, 2).double())
    np.testing.assert_allclose(load_saved(module)(ROWS), run_module(module, torch.float64), atol=1e-14)


@pytest.mark.parametrize("dump", [pickle.dump, partial(joblib.dump, compress="lz4"), joblib.dump])
def test_module_in_a_plain_pickle(dump):
    module, stream = create_mlp(4, 2), io.BytesIO()
    dump(module, stream)
    assert_same_outputs(mlpalg.load(io.BytesIO(stream.getvalue())), module)


def test_cyclic_module_is_refused():
    module = create_mlp(4, 2)
    module.append(module).append(module)
    with pytest.raises(FormatError, match="cyclic"):
        load_saved(module)


def test_expanded_tensor_is_refused():
    with pytest.raises(FormatError, match="expands"):
        load_saved({"weight": torch.ones(1).expand(30_000, 30_000)}, activations=["linear"])


@pytest.mark.parametrize("suffix", [".h5", ".onnx"])
@pytest.mark.parametrize("seed", range(80, 100))
def test_like_restores_a_random_module(seed, suffix, tmp_path):
    module, activations = create_random_sequential(seed)
    mlpalg.save(load_saved(module.state_dict(), activations=activations), tmp_path / f"m{suffix}")
    network = mlpalg.load(tmp_path / f"m{suffix}")
    other = randomize_module(create_random_sequential(seed)[0], seed + 1)
    other.load_state_dict(write_like(network, other.state_dict(), tmp_path))
    assert_same_outputs(network, other)


def test_like_matches_by_position_with_other_widths_and_folded_batch_norms(tmp_path, rng):
    def create_module(width):
        first = nn.utils.weight_norm(nn.Linear(INPUT_WIDTH, width, bias=False))
        return nn.Sequential(first, nn.BatchNorm1d(width), nn.ReLU(), nn.Linear(width, 2))

    scaled_input = build.standardize(Input(INPUT_WIDTH), ROWS[0], ROWS[1])
    layers = [
        (rng.normal(size=(INPUT_WIDTH, 3)) * [0, 1, 1], ROWS[2, :3], "relu"),
        (ROWS[:3, :2], ROWS[3, :2], "linear"),
    ]
    network, narrow = Network(build.chain(layers, scaled_input)), create_module(3)
    narrow.load_state_dict(write_like(network, create_module(8).state_dict(), tmp_path))
    assert_same_outputs(network, narrow)


def test_like_copies_other_branches_and_updates_aliases(tmp_path):
    policy = create_mlp(4, 2)
    module = Wrapper(policy, first=policy[0], value=create_mlp(4, 1), log_std=nn.Parameter(torch.ones(2)))
    network = load_saved(Wrapper(create_mlp(4, 2, seed=1)).state_dict(), activations=["tanh", "linear"])
    expected_values = run_module(module.value)
    module.load_state_dict(write_like(network, module.state_dict(), tmp_path))
    assert_same_outputs(network, module)
    np.testing.assert_array_equal(run_module(module.value), expected_values)


@pytest.mark.parametrize(
    ("original", "message"),
    [
        (create_mlp(4, 4, 2), "lacks the original's layers 4"),
        (nn.Linear(INPUT_WIDTH, 2), "2 Linear layers, but the original has 1"),
        (nn.Sequential(nn.Linear(INPUT_WIDTH, 4, bias=False), nn.Tanh(), nn.Linear(4, 2)), "has a bias"),
    ],
)
def test_like_refuses_another_architecture(original, message, tmp_path):
    with pytest.raises(FormatError, match=message):
        write_like(load_saved(create_mlp(4, 2)), original.state_dict(), tmp_path)


def test_mutated_files_are_read_or_refused(tmp_path):
    module = create_random_sequential(7, WEIGHT_TRANSFORMS[:4])[0]
    torch.save(create_mlp(4, 2).state_dict(), tmp_path / "zip.pth")
    torch.save(create_mlp(4, 2).state_dict(), tmp_path / "legacy.pth", _use_new_zipfile_serialization=False)
    (tmp_path / "module.pkl").write_bytes(pickle.dumps(module))
    subprocess.run([sys.executable, "-m", "tests.formats.fuzz", "500", *sorted(tmp_path.iterdir())], check=True)
