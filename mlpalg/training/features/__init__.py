"""Validation, scaling and geometry of feature matrices."""
