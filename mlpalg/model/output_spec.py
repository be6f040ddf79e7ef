"""What the outputs of a network mean: its heads, each with a task and class names."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Literal, NamedTuple, get_args

from mlpalg.errors import NetworkError
from mlpalg.graph import build, output_analysis
from mlpalg.graph.nodes import Node
from mlpalg.model.labels import LabelSet, parse_boolean
from mlpalg.model.names import make_unique, validate_names

Task = Literal["binary", "multiclass", "multilabel", "regression", "unknown"]
Logits = Literal["sigmoid", "softmax"]

TASKS: tuple[Task, ...] = get_args(Task)
CLASS_TASKS: tuple[Task, ...] = ("binary", "multiclass")  # those that choose one class for each row


class LabelOutput(NamedTuple):
    """The predicted-label output that an ONNX classifier has before its probabilities, which may be in a ZipMap."""

    name: str
    dtype: str
    has_zipmap: bool


@dataclass(frozen=True)
class Head:
    """Consecutive outputs that answer one question.

    Attributes:
        task: A binary head has one probability, or two that sum to one, of which the second is the positive class.
        classes: A name for each output. A single output may instead have two: the negative and the positive class.
        logits: The activation that turns the outputs into probabilities, if they are known to be logits.
        label_sets: The labels that each output stands for, where that is not simply its class name.
        known_labels: The classes of the classifier that this head was taken from, in their original order.
        is_task_assumed: Whether `task` is only a default, which the labels of a table may override.
        name: The name of the original model's output.
        shape: The shape of one row of that output, if it is not (width,).
    """

    width: int
    task: Task = "unknown"
    classes: tuple[str, ...] | None = None
    logits: Logits | None = None
    label_sets: tuple[LabelSet, ...] | None = None
    known_labels: tuple[str, ...] = ()
    is_task_assumed: bool = False
    name: str | None = None
    shape: tuple[int, ...] | None = None
    label_output: LabelOutput | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "classes", self._validate_classes(self.classes))
        object.__setattr__(self, "shape", None if self.shape == (self.width,) else self.shape)
        if self.task not in TASKS:
            raise NetworkError(f"unknown task {self.task!r}; known: {', '.join(TASKS)}")
        if (self.task == "binary" and self.width > 2) or (self.task == "multiclass" and self.width < 2):
            raise NetworkError(f"a {self.task} head cannot have {self.width} output{'s' * (self.width > 1)}")
        if self.logits not in (None, *get_args(Logits)):
            raise NetworkError(f"logits must be 'sigmoid', 'softmax' or None, not {self.logits!r}")
        if self.label_sets is not None and len(self.label_sets) != self.width:
            raise NetworkError(f"{len(self.label_sets)} label sets do not fit {self.width} outputs")
        if self.shape is not None and math.prod(self.shape) != self.width:
            raise NetworkError(f"an output of shape {self.shape} does not hold {self.width} values")

    def _validate_classes(self, classes: Sequence[str] | None) -> tuple[str, ...] | None:
        return validate_names(classes, "class", (1, 2) if self.width == 1 else (self.width,), "outputs")

    @property
    def is_classifier(self) -> bool:
        """Whether the head is known to choose exactly one class for each row."""
        return self.task in CLASS_TASKS and not self.is_task_assumed

    @property
    def output_names(self) -> tuple[str, ...] | None:
        """One name for each output."""
        return self.classes and self.classes[-self.width :]

    @property
    def has_boolean_classes(self) -> bool:
        """Whether the classes only spell no and yes, as 0 and 1 do, and so do not say what the head detects."""
        return [parse_boolean(name) for name in self.classes or ()] == [False, True]

    @property
    def output_label_sets(self) -> tuple[LabelSet, ...] | None:
        """The labels that each output stands for, if they are known."""
        if self.label_sets or not self.output_names:
            return self.label_sets
        return tuple(LabelSet((name,)) for name in self.output_names)

    @property
    def positive_labels(self) -> LabelSet | None:
        """The labels that a binary head accepts, if they are known."""
        label_sets = self.output_label_sets
        return label_sets[-1] if label_sets else None

    def with_classes(self, classes: Sequence[str] | None) -> Head:
        """Return the head with other class names, which replace all that it knew about labels."""
        names = self._validate_classes(classes)
        return replace(self, classes=names, label_sets=None, known_labels=(), label_output=None)

    def with_index_classes(self) -> Head:
        """Return the head with each unnamed class named by its index."""
        return self if self.classes else replace(self, classes=tuple(map(str, range(max(2, self.width)))))

    def with_label_sets(self, label_sets: Sequence[LabelSet]) -> Head:
        """Return the head with outputs that stand for these sets, and are named after them."""
        is_implied = all(len(labels.names) == 1 and not labels.inverted for labels in label_sets)
        stored = None if is_implied else tuple(label_sets)
        return replace(self, classes=tuple(map(str, label_sets)), label_sets=stored, label_output=None)

    def find_probabilities(self, output: Node) -> Node | None:
        """Return the probabilities that the head's node holds or implies, if any."""
        return build.activate(output, self.logits) if self.logits else output_analysis.find_probabilities(output)


def infer_head(output: Node, logits: Logits | None = None, task: Task | None = None) -> Head:
    """Return the head of a node, with the given `task` or else the one that its last activation is evidence for."""
    head = Head(output.width, task or "unknown", logits=logits)
    if task is not None or (probabilities := head.find_probabilities(output)) is None:
        return head
    is_distribution = output_analysis.sums_to_one(probabilities)
    if output.width == 1:
        return head if is_distribution else replace(head, task="binary")  # a softmax of one unit is constant
    if is_distribution:
        return replace(head, task="binary" if output.width == 2 else "multiclass")
    return replace(head, task="multilabel", is_task_assumed=True)


@dataclass(frozen=True)
class OutputSpec:
    """The heads of a network, in the order of its outputs.

    Attributes:
        is_keyed: Whether the original model returns its outputs as a dict.
    """

    heads: tuple[Head, ...]
    is_keyed: bool = False

    def __post_init__(self) -> None:
        heads = tuple(self.heads)
        if len(heads) > 1:
            names = make_unique([head.name or f"output_{index}" for index, head in enumerate(heads)])
            heads = tuple(replace(head, name=name) for head, name in zip(heads, names, strict=True))
        object.__setattr__(self, "heads", heads)

    @property
    def width(self) -> int:
        return sum(head.width for head in self.heads)

    @property
    def slices(self) -> list[slice]:
        """The output columns of each head."""
        return [slice(*ends) for ends in pairwise(accumulate((head.width for head in self.heads), initial=0))]

    @property
    def task(self) -> Task:
        """The task that all heads share, or else "unknown"."""
        tasks = {head.task for head in self.heads}
        return tasks.pop() if len(tasks) == 1 else "unknown"

    @property
    def classes(self) -> tuple[str, ...] | None:
        """The classes of a single head. With several heads, a name for each output: HEAD, or HEAD.CLASS."""
        if len(self.heads) == 1:
            return self.heads[0].classes
        return tuple(
            str(head.name) if head.width == 1 else f"{head.name}.{name}"
            for head in self.heads
            for name in head.output_names or range(head.width)
        )

    def with_classes(self, classes: Sequence[str] | None) -> OutputSpec:
        """Name the classes of a single head, or each output of several heads."""
        if len(self.heads) == 1 or classes is None:
            return replace(self, heads=tuple(head.with_classes(classes) for head in self.heads))
        if isinstance(classes, str) or len(classes) != self.width:
            raise NetworkError(f"a network with several heads needs a class name for each of its {self.width} outputs")
        heads = [head.with_classes(classes[columns]) for head, columns in zip(self.heads, self.slices, strict=True)]
        return replace(self, heads=tuple(heads))
