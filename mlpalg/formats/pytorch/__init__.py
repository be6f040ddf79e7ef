"""PyTorch: state dicts, checkpoints and pickled modules, read without PyTorch and without running any code."""
