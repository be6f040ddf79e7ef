"""The task of each output of a Keras model, from its training loss and its last activation."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from mlpalg.formats.keras.config import is_builtin
from mlpalg.formats.tensors import Tensor
from mlpalg.graph.nodes import Node
from mlpalg.model.output_spec import Head, Logits, Task, infer_head

# Names are in lower case without underscores, which unifies `MeanSquaredError` and `mean_squared_error`.
_LOSS_TASKS: dict[str, Task] = {
    r"bce|binary(focal)?crossentropy": "multilabel",
    r"(sparse)?categorical(focal)?crossentropy": "multiclass",
    r"mse|mae|mape|msle|mean(squared|absolute)\w*error|huber(loss)?|logcosh|poisson": "regression",
}


def infer_heads(outputs: Sequence[tuple[str, Tensor]], loss: Any) -> tuple[Head, ...]:
    """Return a head for each (name, tensor). `loss` is one serialized loss, or a list or dict with one per output."""
    if isinstance(loss, dict) and "class_name" not in loss:
        losses = [loss.get(name) for name, _ in outputs]
    elif isinstance(loss, list):
        losses = loss if len(loss) == len(outputs) else [None] * len(outputs)
    else:
        losses = [loss] * len(outputs)
    return tuple(
        replace(_infer_from_loss(tensor.node, own_loss), name=name, shape=tensor.shape)
        for (name, tensor), own_loss in zip(outputs, losses, strict=True)
    )


def _parse_loss(loss: Any) -> tuple[Task | None, bool]:
    """Return the task that a loss trains for, if it is a known one, and its `from_logits`."""
    match loss:
        case str(name) | {"class_name": "function", "config": str(name)}:
            from_logits = False
        case {"class_name": str(name), "config": dict(config)} if is_builtin(loss):
            from_logits = bool(config.get("from_logits"))
        case _:
            return None, False
    name = name.lower().replace("_", "")
    return next((task for pattern, task in _LOSS_TASKS.items() if re.fullmatch(pattern, name)), None), from_logits


def _infer_from_loss(output: Node, loss: Any) -> Head:
    """Combine the evidence of the graph and the loss. Where they conflict, the task is marked as assumed."""
    loss_task, from_logits = _parse_loss(loss)
    head = infer_head(output)
    if from_logits and head.find_probabilities(output) is None and (loss_task == "multilabel" or output.width > 1):
        logits: Logits = "sigmoid" if loss_task == "multilabel" else "softmax"
        head = infer_head(output, logits)
    match loss_task, head.task:
        case "multilabel", "multilabel":
            return replace(head, is_task_assumed=False)
        case "regression", "unknown":
            return replace(head, task="regression")
        case "regression", _:
            return replace(head, is_task_assumed=True)
        case "multiclass", "multilabel" | "unknown" if output.width > 1:
            return replace(head, task="multiclass", is_task_assumed=True)
    return head
