"""Sketches of training data, and merging classifiers by their sketches."""
