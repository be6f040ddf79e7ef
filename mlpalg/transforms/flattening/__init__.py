"""Rewriting a graph as a chain of Dense layers."""
