"""Putting preprocessing in front of a network: saved scikit-learn steps, or steps that are refitted to a table."""
