"""Drawing a view with matplotlib."""

import io
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mlpalg.data.options import DEFAULT_OPTIONS, TableOptions
from mlpalg.data.table import load_table
from mlpalg.errors import MlpalgError, import_extra
from mlpalg.files import PathLike, open_atomic
from mlpalg.metrics.batches import encode_arrays
from mlpalg.metrics.scoring import list_positive_labels
from mlpalg.model.network import Network
from mlpalg.plotting.coloring import lighten_color
from mlpalg.plotting.view import View, build_view
from mlpalg.transforms.operands import check_operands

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_GRID_COLUMN_COUNT = 600
_MAX_POINT_COUNT = 3000
_MAX_LEGEND_ENTRY_COUNT = 20
_MAX_TITLE_LENGTH = 70


def plot(network: Network, x: Any = None, labels: Any = None, *, ax: Axes | None = None, **plane: Any) -> Axes:
    """Draw the network's decision regions, or the values of a regression, with the data over them.

    Args:
        x: Raw rows as an array or data frame, or the path of a table.
        labels: The labels of an array or data frame, in any form that `accuracy` takes.
        ax: Where to draw. The default is a new figure.
        plane: `axes` (two numeric features), `at` (values of other features), `xlim`, `ylim`, `positive`, and `name`
            (the head or output to draw). For a table, also `label` and the other table options of `accuracy`.
    """
    check_operands([network], "plot")
    options = TableOptions(**{name: plane.pop(name) for name in TableOptions._fields if name in plane})
    is_table = isinstance(x, str | os.PathLike) or options != DEFAULT_OPTIONS
    if x is None and (is_table or labels is not None):
        raise MlpalgError("labels and table options need their rows, x")
    if is_table and labels is not None:
        raise MlpalgError("a table holds its own labels: name their columns with `label=`, and omit `labels=`")
    if is_table:
        table = load_table(x, network, options)
        plane |= {"rows": table.x, "labels": table.label_columns}
    elif x is not None:
        arrays = encode_arrays([network], x, labels)
        plane |= {"rows": arrays.xs[0], "labels": arrays.labels}
    plane["positive"] = list_positive_labels(plane.get("positive"))
    view = build_view(network, **plane)
    return draw_view(view, ax or _create_figure(view).add_subplot())


def save_picture(view: View, path: PathLike) -> None:
    """Write a PNG or SVG, by the suffix. The same view gives the same bytes."""
    image_format = Path(path).suffix.lower()[1:]
    if image_format not in ("png", "svg"):
        raise MlpalgError(f"cannot write {path}: a picture is a .png or an .svg")
    figure = _create_figure(view)
    draw_view(view, figure.add_subplot())
    contents = io.BytesIO()
    with import_extra("matplotlib", "a picture").rc_context({"svg.hashsalt": "mlpalg"}):
        metadata = {"Date": None} if image_format == "svg" else None
        figure.savefig(contents, format=image_format, metadata=metadata, bbox_inches="tight")
    with open_atomic(path) as stream:
        stream.write(contents.getbuffer())


def _create_figure(view: View) -> Figure:
    figure: Figure = import_extra("matplotlib.figure", "a picture").Figure((6, 1 + 5 * view.aspect), dpi=130)
    return figure


def draw_view(view: View, ax: Axes) -> Axes:
    from matplotlib.patches import Patch

    names, colors = zip(*view.coloring.legend, strict=True)
    point_colors, region_colors = np.array(colors) / 255, np.array(list(map(lighten_color, colors))) / 255
    categories = view.compute_categories(_GRID_COLUMN_COUNT, round(_GRID_COLUMN_COUNT * view.aspect))
    (left, right), (bottom, top) = view.plane.limits
    ax.imshow(region_colors[categories], extent=(left, right, bottom, top), aspect="auto", interpolation="nearest")
    for points, category in view.sample_points(_MAX_POINT_COUNT):
        color = "black" if category is None else point_colors[category]
        ax.scatter(points[:, 0], points[:, 1], s=14 if len(view.points) < 400 else 4, linewidths=0, color=color)
    ax.set(xlim=(left, right), ylim=(bottom, top), box_aspect=view.aspect)
    if len(view.plane.basis) == 1:
        ax.set_yticks([])

    # With parse_math=False, a $ in a name is not the start of a formula.
    title = view.title if len(view.title) <= _MAX_TITLE_LENGTH else f"{view.title[:_MAX_TITLE_LENGTH]}..."
    ax.set_title(_replace_control_characters(f"{title}\n{view.subtitle}".strip()), parse_math=False, fontsize=10)
    ax.set_xlabel(_replace_control_characters(view.axis_names[0]), parse_math=False)
    ax.set_ylabel(_replace_control_characters(view.axis_names[1]), parse_math=False)
    indices = range(min(len(names), _MAX_LEGEND_ENTRY_COUNT))
    patches = [Patch(facecolor=region_colors[index], edgecolor=point_colors[index]) for index in indices]
    legend = ax.legend(patches, ["?"] * len(patches), loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    for text, name in zip(legend.get_texts(), names, strict=False):  # `legend` would drop names that start with _
        text.set(text=_replace_control_characters(name), parse_math=False)
    return ax


def _replace_control_characters(text: str) -> str:
    """No font has control characters, and SVG forbids them."""
    return "".join(character if character.isprintable() or character == "\n" else "?" for character in text)
