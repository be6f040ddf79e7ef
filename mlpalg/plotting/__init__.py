"""Plots of a network over a plane through its inputs."""
