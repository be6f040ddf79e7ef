"""Reading the metadata of earlier format versions."""

from dataclasses import replace
from typing import Any

from mlpalg.graph.nodes import Node
from mlpalg.model.input_schema import InputSchema
from mlpalg.model.labels import LabelSet
from mlpalg.model.output_spec import Head, OutputSpec, infer_head

_NEGATION_PREFIX = "not "


def migrate_version_1(metadata: dict[str, Any], output: Node) -> tuple[InputSchema, OutputSpec]:
    """Return the schema and the single head of a version 1 file, which stores no task."""
    head = infer_head(output, metadata["logits"]).with_classes(metadata["classes"])
    if head.task == "multilabel":
        # Version 1 decides by argmax. Only a stack is known to be a classifier: the rest may be foreign files.
        is_stack = (metadata["expression"] or "").startswith("stack(")
        head = replace(head, task="multiclass", is_task_assumed=not is_stack)
    head = replace(head, label_sets=_find_label_sets(head, metadata["yes_labels"]))
    return InputSchema(output.input_width, metadata["features"]), OutputSpec((head,))


def _find_label_sets(head: Head, yes_labels: dict[str, Any] | None) -> tuple[LabelSet, ...] | None:
    """Version 1 has a label set only for a gate's result, and marks a complemented class by a prefix of its name."""
    if yes_labels and head.width == 1:
        return (LabelSet(tuple(yes_labels["names"]), yes_labels["inverted"]),)
    names = head.classes or ()
    if len(names) == head.width and all(name.startswith(_NEGATION_PREFIX) for name in names):
        return tuple(~LabelSet((name.removeprefix(_NEGATION_PREFIX),)) for name in names)
    return None
