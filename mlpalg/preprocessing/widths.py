"""The message for a training table whose encoded width is not that of the network."""

from collections.abc import Mapping
from itertools import product

from mlpalg.errors import format_list
from mlpalg.formats.sklearn.steps import Step
from mlpalg.preprocessing.table_steps import TrainingTable

_MAX_LISTED_COLUMNS = 20


def describe_width_mismatch(table: TrainingTable, consumer: Step, width: int) -> str:
    """Return a message with the width that each usual choice of encoding would give."""
    counts = table.count_categories()
    numeric = [name for name in table.columns if name not in counts]
    lines = [
        f"{consumer.title} takes {consumer.input_count} inputs, but {table.raw.title} gives {width}.",
        f"Numeric columns: {format_list(numeric, _MAX_LISTED_COLUMNS) or 'none'}",
    ]
    if not table.label_names:
        lines.append("No column was taken as the label. If one of them is, name it with `label=` first.")
    if counts:
        described = [f"{name} ({count})" for name, count in counts.items()]
        lines.append(f"Text columns, with their category counts: {format_list(described, _MAX_LISTED_COLUMNS)}")
    too_wide = [name for name, count in counts.items() if count > (consumer.input_count or 0)]
    choices = _list_encoding_choices(counts, []) | _list_encoding_choices(counts, too_wide)
    for description, encoded_width in choices.items():
        total = len(numeric) + encoded_width
        lines.append(f"{total:>6} with {description}{'  <- fits' * (total == consumer.input_count)}")
    lines.append("Leave columns out with `ignore=`. Encode a numeric column with `one_hot=`.")
    lines.append("One-hot columns go last, as in get_dummies. For a ColumnTransformer, add `one_hot_first=True`.")
    return "\n".join(lines)


def _list_encoding_choices(category_counts: Mapping[str, int], ignored: list[str]) -> dict[str, int]:
    """Return the encoded width of the text columns that are not `ignored`, by the options that give it."""
    counts = {name: count for name, count in category_counts.items() if name not in ignored}
    binary = [name for name, count in counts.items() if count == 2]
    choices = {}
    for ordinal, drop_first in product([[], binary, list(counts)], (False, True)):
        one_hot_widths = [count - drop_first for name, count in counts.items() if name not in ordinal]
        lists = {"ignore": ignored, "ordinal": ordinal}
        references = [f'`{option}="{",".join(names)}"`' for option, names in lists.items() if names]
        if one_hot_widths or (references and not drop_first):
            description = " ".join(references + ["`drop_first=True`"] * drop_first)
            choices[description or "one-hot encoding, the default"] = len(ordinal) + sum(one_hot_widths)
    return choices
