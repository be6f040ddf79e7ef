"""`finetune` against the same job as a Keras script, which runs in the conformance environment."""

import subprocess
from collections.abc import Iterator

import numpy as np

import mlpalg
from benchmarks.datasets import load_split
from benchmarks.timing import KERAS_PYTHON, format_heading, format_row

_KERAS_SCRIPT = """
import keras, numpy

def build_model(layers, labels):
    return keras.Sequential([keras.Input((64,)), *layers, keras.layers.Dense(int(labels.max()) + 1, "softmax")])

def fit_model(model, x, y, **options):
    model.compile(keras.optimizers.Adam(0.003), "sparse_categorical_crossentropy")
    model.fit(x, y, verbose=0, **options)

for problem, new_head, freeze in {jobs}:
    keras.utils.set_random_seed(0)
    x_source, y_source, x, y = numpy.load(problem + ".npz").values()
    model = build_model([keras.layers.Dense(128, "relu"), keras.layers.Dense(64, "relu")], y_source)
    fit_model(model, x_source, y_source, epochs=20)
    model.save(f"{{problem}}_{{freeze}}_pretrained.keras")
    model = build_model(model.layers[:-1], y) if new_head else model
    model.layers[0].trainable = not freeze
    stopping = keras.callbacks.EarlyStopping(patience=5, restore_best_weights=True)
    fit_model(model, x, y, epochs=100, validation_split=0.1, callbacks=[stopping])
    model.save(f"{{problem}}_{{freeze}}_peer.keras")
"""
# Title -> the problem, whether it needs a new head, and whether the first layer is frozen.
_JOBS = {
    "Shifted images": ("shifted", False, False),
    "New classes, `--new-head`": ("classes", True, False),
    "New classes, `--new-head --freeze-to 1`": ("classes", True, True),
}


def compare_finetuning(_: np.random.Generator) -> Iterator[str]:
    """Test accuracy of a 64-128-64 network that Keras pretrained on half of the digits images.

    It is fine-tuned on the other half: shifted by a pixel, or of five classes that it has not seen. The Keras script
    uses Adam and early stopping. Both hold out a tenth of the rows.
    """
    x, x_test, y, y_test = load_split("digits", 0)
    half, is_new, is_new_test = len(x) // 2, y >= 5, y_test >= 5
    np.savez("shifted.npz", x[:half], y[:half], np.roll(x[half:], 1, axis=1), y[half:])
    np.savez("classes.npz", x[~is_new], y[~is_new], x[is_new], y[is_new] - 5)
    tests = {"shifted": (np.roll(x_test, 1, axis=1), y_test), "classes": (x_test[is_new_test], y_test[is_new_test] - 5)}
    subprocess.run([KERAS_PYTHON, "-c", _KERAS_SCRIPT.format(jobs=list(_JOBS.values()))], check=True)
    yield format_heading("Job", "mlpalg", "Keras")
    for title, (problem, new_head, freeze) in _JOBS.items():
        pretrained, peer = (mlpalg.load(f"{problem}_{freeze}_{stage}.keras") for stage in ("pretrained", "peer"))
        *_, rows, labels = np.load(f"{problem}.npz").values()
        tuned = mlpalg.finetune(pretrained, rows, labels, new_head=new_head, freeze_to=1 if freeze else None)
        test_rows, expected = tests[problem]
        yield format_row(title, *(f"{np.mean(each.decide(test_rows) == expected):.1%}" for each in (tuned, peer)))
