"""Proving that a unit count is too small, by branch and bound over all assignments of codes to targets.

`exhaustive` traverses the tree. Soundness depends on the modules that prune nodes, and each states why it loses no
solution: `nodes` and `intervals` (padded floating-point ranges), `branching` and `dense_branching` (symmetry),
`lookahead` and `dual_simplex`. `target_selection` and `frontier` affect only the traversal order.
"""
