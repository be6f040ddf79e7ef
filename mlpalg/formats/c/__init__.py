"""Exporting a network as C99 source, with no dependency but libm."""
