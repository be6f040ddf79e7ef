"""Fitting a network with fewer hidden units to one network (`prune`) or to an ensemble (`fuse`)."""
