"""Proofs about a network on a box of inputs.

A statement is negated into `clauses` over an exact scalar graph (`expressions`, `lowering`), which `folding` turns into
`layers`. The `solver` then runs a branch-and-bound `search`: `propagation` and `duals` bound each domain, `attack`
looks for counterexamples, and `branching` splits what stays open. `propagation` derives the rounding error bound.
"""
