"""Exact operations that take networks and return a network."""
