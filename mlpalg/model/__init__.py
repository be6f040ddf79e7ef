"""The Network: a graph with its input schema, output specification, layer names and sketches."""
