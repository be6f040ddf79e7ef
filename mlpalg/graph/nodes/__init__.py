"""The node kinds. A new kind is one subclass of `Node`, plus its lowering in each format's writer."""

from mlpalg.graph.nodes.affine import Concat, Dense, Scale, Select
from mlpalg.graph.nodes.base import Input, Node, UnitSelection
from mlpalg.graph.nodes.elementwise import Activate, Operation, Product, Quotient, Reduce
from mlpalg.graph.nodes.normalization import L2Normalize, LayerNorm

__all__ = [
    "Activate",
    "Concat",
    "Dense",
    "Input",
    "L2Normalize",
    "LayerNorm",
    "Node",
    "Operation",
    "Product",
    "Quotient",
    "Reduce",
    "Scale",
    "Select",
    "UnitSelection",
]
