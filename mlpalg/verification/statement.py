"""What all statements share: networks on one input space, their literals, and the replay of points."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mlpalg.data.options import DEFAULT_OPTIONS, TableOptions
from mlpalg.errors import DataError, NetworkError, prefix_errors
from mlpalg.graph.arrays import Floats, Integers
from mlpalg.graph.nodes import Input, Node
from mlpalg.graph.traversal import substitute_input
from mlpalg.model.network import Network
from mlpalg.transforms.alignment import align_inputs
from mlpalg.verification.budget import UNLIMITED_BUDGET, Budget
from mlpalg.verification.clauses import Clause
from mlpalg.verification.expressions import ExpressionGraph
from mlpalg.verification.lowering import lower_graph
from mlpalg.verification.problem import Case, Problem, build_problem
from mlpalg.verification.results import Example, Verdict, Verification, keep_finite
from mlpalg.verification.solver import solve_problem
from mlpalg.verification.space import Boxes, BoxSpec, InputSpace


class Statement:
    """The context of a statement about `networks`, which have one schema.

    Lowering a network and building a problem raise BudgetExhaustedError at the deadline of `budget`.
    """

    def __init__(self, *networks: Network, budget: Budget = UNLIMITED_BUDGET) -> None:
        self.networks = networks
        self.space = InputSpace(min(networks, key=lambda network: network.dtype.itemsize))
        self.expressions = ExpressionGraph(self.space.network.inputs, budget)
        self.features = tuple(column.name for column in self.space.columns)
        self.notes: tuple[str, ...] = ()

    @classmethod
    def from_pair(cls, a: Network, b: Network, budget: Budget) -> Statement:
        """Give two networks one schema. Each keeps its precision, so that a replay is what `predict` computes."""
        aligned = zip(align_inputs([a, b], "compare"), (a.dtype, b.dtype), strict=True)
        networks = [
            replace(each, output=substitute_input(each.output, Input(each.inputs, dtype))) for each, dtype in aligned
        ]
        return cls(*networks, budget=budget)

    def lower_output(self, network: Network, output: Node | None = None) -> list[int]:
        """Return the literals of the network's outputs, or of `output`, which is a node on the same inputs."""
        with prefix_errors(network.title):
            return lower_graph(self.expressions, self.space.rebase_graph(output or network.output))

    def read_rows(self, x: Any, options: TableOptions = DEFAULT_OPTIONS) -> Floats:
        """Return the coordinates of the raw rows of a path, a data frame or an array."""
        if isinstance(x, str | os.PathLike) or options != DEFAULT_OPTIONS:
            from mlpalg.data.table import load_table

            table = load_table(x, self.space.network, options, "none")
            self.notes += table.notes
            return table.x
        rows = self.space.network.encode(x).astype(np.float64)
        if not len(rows) or not np.isfinite(rows).all():
            raise DataError("the rows must be finite, and there must be at least one")
        return rows

    def create_boxes(self, box: BoxSpec | None, box_from: Any, options: TableOptions) -> Boxes:
        return self.space.create_boxes(box, None if box_from is None else self.read_rows(box_from, options))

    def decode_rows(self, points: Floats) -> Any:
        """Return the raw rows of `points`, as the networks take them."""
        if self.space.network.schema.encodings is None:
            return points
        return np.array(list(map(self.space.decode_point, points)), object)

    def predict(self, point: Floats) -> Floats:
        return self.networks[0](self.decode_rows(point[None])).ravel()

    def decide(self, point: Floats, network_index: int = 0) -> Integers:
        return self.networks[network_index].decide(self.decode_rows(point[None])).ravel()

    def create_examples(self, points: Floats) -> list[Example]:
        if not len(points):
            return []
        rows = self.decode_rows(points)
        outputs = np.hstack([network(rows) for network in self.networks]).tolist()
        return [
            Example(self.space.decode_point(point), tuple(each)) for point, each in zip(points, outputs, strict=True)
        ]

    def find_example(self, point: Floats) -> Example | None:
        """Return None if the point is NaN, or outside the domain of a layer."""
        try:
            return self.create_examples(point[None])[0] if np.isfinite(point).all() else None
        except NetworkError:
            return None

    def build_problem(
        self,
        boxes: Boxes,
        clauses: Sequence[Clause],
        is_violation: Callable[[int, Floats], bool],
        cases: Sequence[Case] | Integers | None = None,
        query_count: int = 1,
    ) -> Problem:
        """Return the problem of `cases`, by default one query of all `clauses` on all `boxes`."""

        def confirm(query: int, point: Floats) -> bool:
            try:
                return bool(is_violation(query, point))
            except NetworkError:  # the point is outside a layer's domain
                return False

        if cases is None:
            cases = [Case(0, box, clause) for box in range(len(boxes.lower)) for clause in range(len(clauses))]
        return build_problem(self.expressions, self.space, boxes, clauses, cases, confirm, query_count)

    def create_result(self, verdict: Verdict, budget: Budget) -> Verification:
        return Verification(verdict, budget.elapsed_seconds, features=self.features, notes=self.notes)

    def verify(self, problem: Problem, budget: Budget, seed: int) -> Verification:
        """Solve a problem of one query."""
        findings = solve_problem(problem, budget, seed)
        result = self.create_result("proved", budget)._replace(domains=findings.domain_count)
        if findings.is_proved[0]:
            return result
        example = self.find_example(findings.points[0])
        if findings.is_violated[0]:
            return result._replace(result="violated", counterexample=example)
        margin, bound = keep_finite(findings.margins[0]), keep_finite(findings.bounds[0])
        return result._replace(result="unknown", nearest=example, nearest_margin=margin, margin_bound=bound)
