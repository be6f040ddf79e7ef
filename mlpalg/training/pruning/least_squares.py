"""Ridge regression and forward subset selection, from the covariance of the regressors."""

from collections.abc import Sequence

import numpy as np

from mlpalg.graph.arrays import Floats, Integers

_RIDGE = 1e-4  # for columns of norm 1
_MIN_RELATIVE_DEVIATION = 1e-5  # of a column's root mean square. Less is rounding error.
_MAX_TARGET_COUNT = 128


def _normalize_columns(values: Floats, subtracts_means: bool = True) -> tuple[Floats, Floats, Floats]:
    """Return (values − means) / scales in float32, the means and the scales. A constant column is 0, with scale 0.

    A typical column gets a norm of about 1. The scale follows the largest deviation and not the standard one, so that
    the ridge penalty also limits the weight of a unit that few rows activate.
    """
    means = values.mean(axis=0, dtype=np.float64) * subtracts_means
    centered = values - means.astype(values.dtype)
    extents = np.maximum(centered.max(axis=0), -centered.min(axis=0)).astype(np.float64)
    is_varying = extents > np.maximum(_MIN_RELATIVE_DEVIATION * abs(means), np.finfo(values.dtype).tiny ** 0.5)
    scales = np.where(is_varying, extents * len(values) ** 0.5 / 4, 0)
    centered *= np.divide(1, scales, out=np.zeros_like(scales), where=is_varying).astype(values.dtype)
    return centered.astype(np.float32, copy=False), means, scales


def fit_ridge(inputs: Floats, targets: Floats, has_bias: bool) -> tuple[Floats, Floats]:
    """Return the kernel and bias that predict `targets` from `inputs`. Without `has_bias`, the bias is 0."""
    columns, means, scales = _normalize_columns(inputs, has_bias)
    target_columns, target_means, target_scales = _normalize_columns(targets, has_bias)
    gram = (columns.T @ columns).astype(np.float64) + _RIDGE * np.eye(len(means))
    inverse = np.linalg.inv(gram)
    solution = inverse @ (columns.T @ target_columns)
    solution += _RIDGE * (inverse @ solution)  # one iteration squares the penalty's bias where the rows determine it
    kernel = solution * target_scales / np.where(scales > 0, scales, np.inf)[:, None]
    return kernel, target_means - means @ kernel


class SubsetRegression:
    """The regression of `inputs @ kernel`, with each target standardized, on a growing subset of the inputs.

    This is a pivoted Cholesky factorization of the Gram matrix, one column at a time. The residual covariances are
    never formed, so a step reads memory in proportion to the subset's size, and writes one vector.
    """

    def __init__(self, inputs: Floats, kernel: Floats, max_count: int, rng: np.random.Generator) -> None:
        columns, _, scales = _normalize_columns(inputs)
        self._gram = columns.T @ columns
        weights = scales[:, None] * kernel
        weights = (weights / abs(weights).max(axis=0).clip(min=1e-300)).astype(np.float32)
        covariances = self._gram @ weights
        deviations = np.sqrt((weights * covariances).sum(axis=0).clip(min=1e-12))
        covariances /= deviations * len(deviations) ** 0.5
        if len(deviations) > _MAX_TARGET_COUNT:  # a random projection preserves the sums of squares
            projection = rng.standard_normal((len(deviations), _MAX_TARGET_COUNT), np.float32)
            covariances = covariances @ projection / _MAX_TARGET_COUNT**0.5
        self._covariances = covariances.astype(np.float64)
        self._squared_covariances = np.square(self._covariances).sum(axis=1)
        self._variances = self._gram.diagonal().astype(np.float64) + _RIDGE
        self._factors = np.empty((max_count, len(scales)))
        self._target_factors = np.empty((max_count, covariances.shape[1]))
        self._count = 0

    def compute_gains(self) -> Floats:
        """Return the share of the targets' variance that adding each input would explain."""
        variances = self._variances.clip(min=_RIDGE)
        gains: Floats = self._squared_covariances / variances
        return gains

    def add_input(self, index: int) -> None:
        factors, target_factors = self._factors[: self._count], self._target_factors[: self._count]
        pivot = max(self._variances[index], _RIDGE) ** 0.5
        factor = (self._gram[index] - factors[:, index] @ factors) / pivot
        target_factor = (self._covariances[index] - factors[:, index] @ target_factors) / pivot
        overlaps = self._covariances @ target_factor - (target_factors @ target_factor) @ factors
        self._squared_covariances += factor * (factor * (target_factor @ target_factor) - 2 * overlaps)
        self._variances -= np.square(factor)
        self._factors[self._count], self._target_factors[self._count] = factor, target_factor
        self._count += 1


def select_inputs(regressions: Sequence[SubsetRegression], count: int) -> Integers:
    """Return, in ascending order, the `count` inputs that greedily explain the most in all `regressions` together."""
    selected: list[int] = []
    for _ in range(count):
        gains = np.sum([regression.compute_gains() for regression in regressions], axis=0)
        gains[selected] = -np.inf
        selected.append(int(gains.argmax()))
        for regression in regressions:
            regression.add_input(selected[-1])
    return np.sort(selected)
