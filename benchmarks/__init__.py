"""The measurements of docs/performance.md. `python -m benchmarks --help` explains how to run them."""
