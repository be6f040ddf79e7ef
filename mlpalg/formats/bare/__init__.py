"""Bare weights: layers without an architecture. The user gives the activations, and the widths give the order."""

from mlpalg.formats.bare.chain import build_chain_from_weights, create_input
from mlpalg.formats.bare.layers import BatchNorm, Layer, LayerNorm, Linear, Module, PReLU, Unsupported

__all__ = [
    "BatchNorm",
    "Layer",
    "LayerNorm",
    "Linear",
    "Module",
    "PReLU",
    "Unsupported",
    "build_chain_from_weights",
    "create_input",
]
