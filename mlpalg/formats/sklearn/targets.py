"""Undoing the step that was applied to the targets: a scaler, or an encoder of classes."""

from collections.abc import Sequence
from dataclasses import replace

from mlpalg.errors import OperandError, format_list
from mlpalg.formats.sklearn.features import Feature
from mlpalg.formats.sklearn.steps import Estimator, Step
from mlpalg.model.output_spec import Head


def apply_targets(estimator: Estimator, targets: Sequence[Step]) -> Estimator:
    """Return the estimator with predictions in the original units or classes. `targets` has a step for each head."""
    if not targets:
        return estimator
    spec = estimator.output_spec
    if len(targets) != len(spec.heads):
        raise OperandError(
            f"`target=` takes one step for each head. {estimator.step.title} has {len(spec.heads)}, "
            f"but the steps are {format_list([target.title for target in targets])}"
        )

    def transform(features: Sequence[Feature]) -> list[Feature]:
        outputs = estimator.step.transform(features)
        restored: list[Feature] = []
        for target, columns in zip(targets, spec.slices, strict=True):
            restored += target.inverse_transform(outputs[columns]) if target.inverse_transform else outputs[columns]
        return restored

    heads = tuple(map(_update_head, spec.heads, targets, strict=True))
    return Estimator(replace(estimator.step, transform=transform), replace(spec, heads=heads), estimator.dtype)


def _update_head(head: Head, target: Step) -> Head:
    if target.classes:
        return _name_classes(head, target.classes, target.title)
    if target.inverse_transform is None:
        raise OperandError(f"{target.title} is neither a scaler nor an encoder of one column, as `target=` requires")
    if target.input_count not in (None, head.width):
        raise OperandError(f"{target.title} scales {target.input_count} targets, but there are {head.width} outputs")
    if head.is_classifier and (head.classes or head.width > 1):  # one unnamed sigmoid may predict a min-max target
        raise OperandError(f"{target.title} scales a regression target, but the task is {head.task}")
    names = target.input_names or head.output_names
    return Head(head.width, "regression", names, name=head.name, shape=head.shape)


def _name_classes(head: Head, classes: Sequence[str], title: str) -> Head:
    class_count = max(head.width, 2)
    name_by_code = {str(code): name for code, name in enumerate(classes)}
    if head.is_classifier and len(head.classes or ()) == class_count and set(head.classes or ()) <= set(name_by_code):
        classes = [name_by_code[code] for code in head.classes or ()]  # training may have seen only some codes
    elif head.is_classifier and head.classes and set(head.classes) <= set(classes):
        return head
    if len(classes) != class_count or head.task == "regression":
        raise OperandError(
            f"{title} has {len(classes)} classes ({format_list(classes)}), "
            f"which do not fit a {head.task} head of width {head.width}"
        )
    if head.task == "multilabel" and not head.is_task_assumed:
        return head.with_classes(classes)
    if head.task == "unknown" and head.width <= 2:  # a binary head needs probabilities
        return head.with_classes(classes)
    task = head.task if head.is_classifier else "multiclass"
    return replace(head.with_classes(classes), task=task, is_task_assumed=False)
