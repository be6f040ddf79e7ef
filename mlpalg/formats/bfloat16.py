"""Decoding bfloat16, which numpy has no dtype for."""

import numpy as np

from mlpalg.graph.arrays import Floats, Integers


def decode_bfloat16(bits: Integers) -> Floats:
    """Return the float32 values of 16-bit patterns: a bfloat16 is the upper half of a float32.

    >>> decode_bfloat16(np.array([0x3FC0, 0xC000], np.uint16)).tolist()
    [1.5, -2.0]
    """
    return np.asarray(bits.astype(np.uint32) << 16).view(np.float32)
