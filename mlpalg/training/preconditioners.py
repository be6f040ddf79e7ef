"""Changes of coordinates for one Dense layer, within which Adam takes its step.

Each works in place on the layer's block of the gradient vector: the kernel, with the bias as a last row. `transform`
maps the gradient to the new coordinates. Adam overwrites it with the update, and `restore` maps that back.
"""

from typing import Protocol

import numpy as np

from mlpalg.graph.arrays import Floats
from mlpalg.training.features.scaling import standardize_features

_MAX_ROTATED_SIZE = 256  # above this, the eigendecomposition costs more than the steps that it saves
_SCATTER_DECAY = 0.6  # at each update of the basis
_BASIS_UPDATE_INTERVAL = 100
_EARLY_BASIS_UPDATES = (4, 16)
_MAX_RELATIVE_SCALE = 10  # of a weight's step, relative to the mean magnitude of its input's weights


class Preconditioner(Protocol):
    def transform(self, step_number: int) -> None: ...

    def restore(self) -> None: ...


class Rotation:
    """The eigenbasis of the gradients' scatter matrix along the block's first axis, as in SOAP (Vyas et al.).

    Adam scales each coordinate separately. With few features a layer's units are strongly correlated, so the directions
    that fit fine detail are differences of many coordinates, which Adam needs thousands of steps to find.
    """

    def __init__(self, gradient: Floats, first_moment: Floats, second_moment: Floats) -> None:
        self._gradient, self._first_moment, self._second_moment = gradient, first_moment, second_moment
        self._basis = np.eye(len(gradient), dtype=gradient.dtype)
        self._scatter = np.zeros_like(self._basis)

    def transform(self, step_number: int) -> None:
        if step_number % 2:
            # The other axis's basis is orthonormal, so the scatter is the same whether or not it has been applied.
            self._scatter += self._gradient @ self._gradient.T
        if step_number % _BASIS_UPDATE_INTERVAL == 0 or step_number in _EARLY_BASIS_UPDATES:
            self._update_basis()
        self._gradient[:] = self._basis.T @ self._gradient

    def restore(self) -> None:
        self._gradient[:] = self._basis @ self._gradient

    def _update_basis(self) -> None:
        basis = np.linalg.eigh(self._scatter).eigenvectors
        change = basis.T @ self._basis
        self._first_moment[:] = change @ self._first_moment
        self._second_moment[:] = np.square(change) @ self._second_moment
        self._basis = basis
        self._scatter *= _SCATTER_DECAY


def build_rotations(gradient: Floats, first_moment: Floats, second_moment: Floats) -> list[Rotation]:
    """Return a rotation for each axis of the block whose length is between 2 and _MAX_ROTATED_SIZE."""
    axes = (gradient, first_moment, second_moment), (gradient.T, first_moment.T, second_moment.T)
    return [Rotation(*blocks) for blocks in axes if 1 < len(blocks[0]) <= _MAX_ROTATED_SIZE]


class Standardization:
    """The coordinates in which a trained layer's inputs and outputs are standardized.

    Adam moves every weight by about the learning rate. In raw coordinates that would destroy a weight that reads an
    income, and leave unchanged one that outputs a price.
    """

    def __init__(self, gradient: Floats, kernel: Floats, inputs: Floats, outputs: Floats, has_bias: bool) -> None:
        self._kernel, self._bias = gradient[:-1], gradient[-1]
        _, center, factor = standardize_features(inputs)
        if not has_bias:  # nothing can absorb the center, so it counts as spread
            center, factor = np.zeros_like(center), factor / np.hypot(1, center * factor)
        self._center = center.astype(gradient.dtype)
        deviations = outputs.std(axis=0, dtype=np.float64)
        self._bias_scale = np.where(deviations > 0, deviations, deviations.mean() or 1).astype(gradient.dtype)
        # Updates to the weights of one unit add up, so each is divided by the square root of the fan-in.
        scale = np.outer(factor / np.sqrt(len(factor)), self._bias_scale)
        # A saturated or nearly dead input has almost no spread, but may have on other rows. Its weights must not grow.
        magnitudes = abs(kernel).mean(axis=1, keepdims=True)
        limits = _MAX_RELATIVE_SCALE * np.where(magnitudes > 0, magnitudes, magnitudes.mean() or np.inf)
        self._kernel_scale = np.minimum(scale, limits).astype(gradient.dtype)
        self._bias_scale *= has_bias

    def transform(self, step_number: int) -> None:
        self._kernel -= self._center[:, None] * self._bias
        self._kernel *= self._kernel_scale
        self._bias *= self._bias_scale

    def restore(self) -> None:
        self._kernel *= self._kernel_scale
        self._bias *= self._bias_scale
        self._bias -= self._center @ self._kernel
