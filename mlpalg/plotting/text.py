"""Drawing a view as lines of terminal text."""

from rich.text import Text

from mlpalg.escaping import escape_control_characters
from mlpalg.graph.arrays import Integers
from mlpalg.plotting.coloring import Color, lighten_color
from mlpalg.plotting.view import View

_REGION_MARKS = ".#+=%@:*~-"
_POINT_MARKS = "oXabcdefgh"
_MARGIN_WIDTH = 10
_PIXELS_PER_POINT = 25  # more points would hide the regions


def render_lines(view: View, terminal_width: int, terminal_height: int, has_color: bool) -> list[Text]:
    # A character cell is twice as high as it is wide.
    column_count = max(20, min(terminal_width - _MARGIN_WIDTH - 1, 100, round(2 * (terminal_height - 7) / view.aspect)))
    row_count = max(3, round(column_count * view.aspect / 2))
    (left, right), (bottom, top) = view.plane.limits
    x_name, y_name = map(escape_control_characters, view.axis_names)
    y_labels = {0: f"{top:.4g}", row_count // 2: y_name[: _MARGIN_WIDTH - 1], row_count - 1: f"{bottom:.4g}"}
    lines = [Text(escape_control_characters(f"{view.title} {view.subtitle}".strip()), "bold")]
    for index, line in enumerate((_render_colors if has_color else _render_marks)(view, column_count, row_count)):
        lines.append(Text.assemble(f"{y_labels.get(index, '') if y_name else '':>{_MARGIN_WIDTH - 1}} ", line))
    x_labels = f"{left:.4g}", f"{right:.4g}"
    x_axis = x_name.center(column_count - len("".join(x_labels))).join(x_labels)
    return [*lines, Text(" " * _MARGIN_WIDTH + x_axis), _render_legend(view, has_color)]


def _render_legend(view: View, has_color: bool) -> Text:
    legend = Text(" " * _MARGIN_WIDTH)
    for index, (name, color) in enumerate(view.coloring.legend):
        if has_color:
            legend.append("██", _format_color(color))
        else:
            point_mark = "" if view.point_categories is None else _POINT_MARKS[index % 10]
            legend.append(_REGION_MARKS[index % 10] + point_mark)
        legend.append(f" {escape_control_characters(name)}   ")
    return legend


def _render_colors(view: View, column_count: int, row_count: int) -> list[Text]:
    """A cell has two pixels: the foreground of an upper half block, and its background."""
    colors = [color for _, color in view.coloring.legend]
    styles = [*map(_format_color, [*map(lighten_color, colors), *colors]), "black"]
    pixels = _compute_pixels(view, column_count, 2 * row_count)
    return [
        Text.assemble(*(("▀", f"{styles[upper]} on {styles[lower]}") for upper, lower in zip(*pair, strict=True)))
        for pair in zip(pixels[::2], pixels[1::2], strict=True)
    ]


def _render_marks(view: View, column_count: int, row_count: int) -> list[Text]:
    indices = range(len(view.coloring.legend))
    marks = [*(_REGION_MARKS[index % 10] for index in indices), *(_POINT_MARKS[index % 10] for index in indices), "o"]
    return [Text("".join(marks[pixel] for pixel in line)) for line in _compute_pixels(view, column_count, row_count)]


def _compute_pixels(view: View, column_count: int, row_count: int) -> Integers:
    """Return each pixel's category, one of K. At a point, return K + its category, or 2K if it has no label."""
    pixels, category_count = view.compute_categories(column_count, row_count), len(view.coloring.legend)
    lows, highs = view.plane.limits.T
    for points, category in view.sample_points(column_count * row_count // _PIXELS_PER_POINT):
        fractions = (points - lows) / (highs - lows)
        is_visible = ((fractions >= 0) & (fractions < 1)).all(axis=1)
        xs, ys = (fractions[is_visible] * (column_count, row_count)).astype(int).T
        pixels[row_count - 1 - ys, xs] = category_count + (category_count if category is None else category)
    return pixels


def _format_color(color: Color) -> str:
    return "rgb({},{},{})".format(*color)
