"""`python -m mlpalg`."""

from mlpalg.cli.main import run

if __name__ == "__main__":
    run()
