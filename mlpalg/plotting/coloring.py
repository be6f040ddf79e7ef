"""The categories that a plot colors, for each task: classes, combinations of labels, or intervals of a value."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from mlpalg.data.labels import LabelColumns
from mlpalg.errors import OperandError, format_list, prefix_errors
from mlpalg.graph.arrays import Floats, Integers
from mlpalg.metrics.agreement import makes_decisions
from mlpalg.metrics.targets import LabelledHead, TargetEncoder, assign_labels
from mlpalg.model.label_mapping import list_class_names, list_output_names
from mlpalg.model.network import Network
from mlpalg.transforms.component import component

type Color = tuple[int, int, int]

# Okabe and Ito's palette for color-blind readers, extended by four colors.
_CLASS_COLORS: list[Color] = [
    *((0, 114, 178), (230, 159, 0), (0, 158, 115), (204, 121, 167), (213, 94, 0), (86, 180, 233)),
    *((190, 180, 30), (110, 70, 160), (140, 86, 75), (80, 80, 80)),
]
_NEGATIVE_COLOR: Color = (150, 150, 150)
_INTERVAL_COLORS: list[Color] = [  # from blue for low values to red for high ones
    *((20, 40, 140), (30, 110, 200), (60, 180, 210), (110, 190, 120)),
    *((220, 200, 40), (240, 140, 20), (215, 60, 30), (140, 10, 40)),
]
_MAX_COMBINED_LABEL_COUNT = 3


@dataclass(frozen=True, eq=False)
class Coloring:
    """Maps the outputs of one head, and its labels, to indices into `legend`.

    Attributes:
        edges: For a regression, the ascending bounds of its intervals; else None.
    """

    head: LabelledHead
    edges: Floats | None

    @classmethod
    def fit(cls, head: LabelledHead, rows: Floats) -> Coloring:
        """Divide the range of a regression's outputs on `rows` into equal intervals."""
        if makes_decisions(head.network):
            return cls(head, None)
        outputs = head.network(rows).astype(np.float64)
        return cls(head, np.linspace(outputs.min(), outputs.max(), len(_INTERVAL_COLORS) + 1))

    @property
    def legend(self) -> list[tuple[str, Color]]:
        head = self.head.network.head
        if self.edges is not None:
            names = [f"{low} to {high}" for low, high in pairwise(_format_distinctly(self.edges))]
            return list(zip(names, _INTERVAL_COLORS, strict=True))
        if head.task == "multilabel":
            labels = list(enumerate(list_output_names(head)))
            names = [" + ".join(name for bit, name in labels if code >> bit & 1) for code in range(1, 1 << head.width)]
            return [("none", _NEGATIVE_COLOR), *zip(names, _CLASS_COLORS, strict=False)]
        names = list(list_class_names(head, ("no", head.classes[-1] if head.classes else "yes")))
        colors = [_NEGATIVE_COLOR, _CLASS_COLORS[0]] if head.task == "binary" else _CLASS_COLORS
        return [(name, colors[index % len(colors)]) for index, name in enumerate(names)]

    def categorize_outputs(self, network: Network, rows: Floats) -> Integers:
        """Return each row's category. `network` is the head, possibly as a function of other inputs."""
        return self._categorize(network.decide(rows) if self.edges is None else network(rows))

    def categorize_labels(self, labels: LabelColumns, positive: Collection[str]) -> Integers:
        encoder = TargetEncoder(self.head, positive)
        expected = encoder.encode(self.head.select_columns(labels))
        with prefix_errors(labels.title):
            encoder.check_labels()
        return self._categorize(expected)

    def _categorize(self, values: np.ndarray) -> Integers:
        if self.edges is not None:
            return np.searchsorted(self.edges[1:-1], values[:, 0])
        return values if values.ndim == 1 else np.asarray(values @ (1 << np.arange(values.shape[1])))


def _format_distinctly(values: Floats) -> list[str]:
    """Format with the fewest significant digits, at least three, that keep different values different."""
    for digit_count in range(3, 18):
        texts = [f"{value:.{digit_count}g}" for value in values]
        if len(set(texts)) == len(set(values)):
            break
    return texts


def select_head(
    network: Network, labels: LabelColumns | None, name: str | None, is_classifier: bool
) -> tuple[LabelledHead, str]:
    """Return the head or single output to draw, and its name if it is not the whole network.

    The default is the first head; and its first output, if a picture cannot show all its outputs.
    """
    if name is not None and labels is not None and len(labels.names) == 1:
        selected = component(network, name)
        return assign_labels(selected, labels, is_classifier)[0], name
    for head in _list_heads(network, labels, is_classifier):
        part, outputs = head.network, list_output_names(head.network.head)
        has_column_per_output = part.task in ("multilabel", "regression")
        if name in (None, head.name):
            max_output_count = 1 if part.task == "regression" else _MAX_COMBINED_LABEL_COUNT
            if not has_column_per_output or part.outputs <= max_output_count:
                return head, head.name or ""
            index = 0
        elif (output_name := str(name).removeprefix(f"{head.name}.")) in outputs:
            index = outputs.index(output_name)
        else:
            continue
        positions = head.positions[index : index + 1] if has_column_per_output else head.positions
        return head._replace(network=component(part, index), positions=positions), name or outputs[index]
    names = [*(head.name for head in network.heads if head.name), *(network.classes or range(network.outputs))]
    scope = " that the labels cover" if labels and len(network.heads) > 1 else ""
    raise OperandError(f"{network.title} has no head or output {name!r}{scope}; it has {format_list(names)}")


def _list_heads(network: Network, labels: LabelColumns | None, is_classifier: bool) -> list[LabelledHead]:
    if labels is not None:
        return assign_labels(network, labels, is_classifier)
    parts = network.without_encodings.head_networks
    return [LabelledHead(part, part.head.name if len(parts) > 1 else None, (), False) for part in parts]


def lighten_color(color: Color) -> Color:
    """Return the color of a region, which must contrast with its points."""
    opacity = 0.12 if color == _NEGATIVE_COLOR else 0.35
    red, green, blue = (round(255 - opacity * (255 - channel)) for channel in color)
    return red, green, blue
