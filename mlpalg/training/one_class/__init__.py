"""Characteristic networks, trained on the members of one set."""
