"""The immutable computation graph: nodes, activations, traversal, evaluation and differentiation."""
