"""The command line: parse, call, print. The only user of click and rich."""
