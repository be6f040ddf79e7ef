"""Constructors for the stock layers that Keras 2 and Keras 3 both load and compute alike."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mlpalg.graph.arrays import Floats, Integers

Shape = tuple[int, ...]

_BATCH_NORM_EPSILON = 2.0**-10  # a power of two, so that variance + epsilon is exactly 1


@dataclass(eq=False)
class StockLayer:
    """A layer to be written. `shape` is that of one row of its output."""

    kind: str
    options: dict[str, Any]
    sources: Sequence[StockLayer]
    shape: Shape
    weights: dict[str, Floats] = field(default_factory=dict)
    name: str = ""  # empty until the plan generates one


class LayerBuilder:
    """Creates layers of one dtype."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.dtype = dtype
        self._sequences: dict[StockLayer, StockLayer] = {}
        self._crops: dict[tuple[StockLayer, range], StockLayer] = {}

    def add_layer(
        self, kind: str, sources: Sequence[StockLayer], shape: Shape | None = None, **options: Any
    ) -> StockLayer:
        """Create a layer, by default of the shape of its first source."""
        shape = sources[0].shape if shape is None else shape
        return StockLayer(kind, {"dtype": self.dtype.name, **options}, sources, shape)

    def add_input(self, shape: Shape, dtype: str | None, name: str | None) -> StockLayer:
        return StockLayer("InputLayer", {"dtype": dtype or self.dtype.name}, [], shape, name=name or "")

    def add_cast(self, x: StockLayer) -> StockLayer:
        """Convert an input to the builder's dtype."""
        return x if x.options["dtype"] == self.dtype.name else self.add_scale(x, 1.0)

    def add_activation(self, x: StockLayer, name: str) -> StockLayer:
        return self.add_layer("Activation", [x], activation=name)

    def add_product(self, *factors: StockLayer) -> StockLayer:
        """Multiply from left to right."""
        return self.add_layer("Multiply", factors)

    def add_dense(self, x: StockLayer, kernel: ArrayLike, bias: ArrayLike, **options: Any) -> StockLayer:
        weights = {"kernel": np.asarray(kernel, self.dtype), "bias": np.asarray(bias, self.dtype)}
        units = len(weights["bias"])
        options = {"units": units, "activation": "linear", "use_bias": True} | options
        layer = self.add_layer("Dense", [x], (*x.shape[:-1], units), **options)
        layer.weights = weights
        return layer

    def add_scale(self, x: StockLayer, factor: ArrayLike, shift: ArrayLike = 0.0) -> StockLayer:
        """Create x · factor + shift, as Rescaling where that is exact, and otherwise as a frozen BatchNormalization.

        Under image_data_format="channels_first", Keras 3 gives a Rescaling with a vector `scale` extra axes. Both
        versions round its constants to float32.
        """
        factor, shift = np.asarray(factor, self.dtype), np.asarray(shift, self.dtype)
        with np.errstate(over="ignore"):
            is_float32 = all((values == values.astype(np.float32)).all() for values in (factor, shift))
        if is_float32 and factor.min() == factor.max():
            offset = shift.flat[0].item() if shift.min() == shift.max() else shift.tolist()
            return self.add_layer("Rescaling", [x], scale=factor.flat[0].item(), offset=offset)
        layer = self.add_layer("BatchNormalization", [x], axis=-1, epsilon=_BATCH_NORM_EPSILON, trainable=False)
        weights: dict[str, Any] = {
            "gamma": factor,
            "beta": shift,
            "moving_mean": 0,
            "moving_variance": 1 - _BATCH_NORM_EPSILON,
        }
        layer.weights = {
            name: np.asarray(values) if np.ndim(values) else np.full(x.shape[-1], values, self.dtype)
            for name, values in weights.items()
        }
        return layer

    def add_reshape(self, x: StockLayer, shape: Shape) -> StockLayer:
        return x if x.shape == shape else self.add_layer("Reshape", [x], shape, target_shape=list(shape))

    def add_concat(self, parts: Sequence[StockLayer]) -> StockLayer:
        """Concatenate along the first axis of a row."""
        shape = (sum(part.shape[0] for part in parts), *parts[0].shape[1:])
        return parts[0] if len(parts) == 1 else self.add_layer("Concatenate", parts, shape, axis=1)

    def add_select(self, x: StockLayer, columns: Integers) -> StockLayer:
        """Select columns of a flat layer. Those that are exactly one source of a Concatenate are that source."""
        runs = [range(run[0], run[-1] + 1) for run in np.split(columns, np.flatnonzero(np.diff(columns) != 1) + 1)]
        start = 0
        for part in x.sources if x.kind == "Concatenate" else ():
            if runs == [range(start, start + part.shape[0])]:
                return part
            start += part.shape[0]
        return self.add_crop(x, runs)

    def add_crop(self, x: StockLayer, runs: Sequence[range]) -> StockLayer:
        """Concatenate ranges of columns. No stock layer selects columns, but Cropping1D selects steps of a sequence."""
        (width,) = x.shape
        if x not in self._sequences:
            self._sequences[x] = self.add_reshape(x, (width, 1))
        for run in runs:
            if (x, run) not in self._crops:
                cropping = [run.start, width - run.stop]
                self._crops[x, run] = self.add_layer(
                    "Cropping1D", [self._sequences[x]], (len(run), 1), cropping=cropping
                )
        sequence = self.add_concat([self._crops[x, run] for run in runs])
        return self.add_reshape(sequence, sequence.shape[:1])
