"""Scoring a network on labelled rows."""

from collections.abc import Sequence
from typing import Any

from mlpalg.data.options import TableOptions
from mlpalg.errors import MlpalgError, prefix_errors
from mlpalg.metrics.batches import open_rows
from mlpalg.metrics.score import Score
from mlpalg.metrics.scoring import ScoreState, score_stream
from mlpalg.metrics.thresholds import Limits, MetricThresholds
from mlpalg.model.network import Network
from mlpalg.transforms.operands import check_operands


def accuracy(
    net: Network,
    x: Any,
    y: Any = None,
    *,
    positive: object = None,
    classes: Sequence[str] | None = None,
    top_k: int | None = None,
    minimum: Limits = None,
    maximum: Limits = None,
    baseline: Network | None = None,
    max_drop: Limits = None,
    **table_options: Any,
) -> Score:
    """Return the share of rows decided correctly, or R² for a regression, as a float that has the other figures.

    Args:
        x: Raw rows as an array or data frame, or the path of a table, which is read in batches.
        y: The labels: a vector, a matrix, or a data frame or mapping with columns named after the heads or outputs.
            Without `y`, they are columns of `x`.
        positive: The label that means yes, or a list of them.
        classes: The label of each output, in place of the network's own.
        top_k: Adds `top_k_accuracy`.
        minimum, maximum: A limit on the result, or on each figure, as in {"recall:Yes": 0.7}. See `Score.passed`.
        baseline: A network to score on the same rows. The result may not be worse, unless `max_drop` is given.
        max_drop: How much worse than the baseline's the result, or each figure, may be.
        table_options: `label`, `label_file`, `features`, `ignore`, `encoding` and `header`.

    >>> from mlpalg.graph.build import chain
    >>> is_positive = Network(chain([([[1.0]], [0.0], "sigmoid")]))
    >>> score = accuracy(is_positive, [[-2], [-1], [1], [3]], ["no", "yes", "yes", "yes"], minimum={"recall:yes": 0.7})
    >>> score, score.confusion.tolist(), score.roc_auc, score.passed
    (0.75, [[1, 0], [1, 2]], 1.0, False)
    """
    if max_drop is not None and baseline is None:
        raise MlpalgError("`max_drop=` needs `baseline=`")
    thresholds = MetricThresholds.from_limits(minimum, maximum, max_drop)
    networks = [net] if baseline is None else [net, baseline]
    check_operands(networks, "score")
    networks = [rename_classes(network, classes) for network in networks]
    states = [ScoreState(network, positive=positive, top_k=top_k) for network in networks]
    with open_rows(networks, x, y, TableOptions(**table_options), "required") as stream:
        (score,) = score_stream(stream, states, thresholds, has_baseline=baseline is not None)
        score.notes = (*stream.notes, *score.notes)
    return score


def rename_classes(network: Network, classes: Sequence[str] | None) -> Network:
    with prefix_errors(network.title):
        return network if classes is None else network.with_classes(classes)
