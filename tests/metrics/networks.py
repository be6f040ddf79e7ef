"""Small networks with several heads or a schema, whose outputs can be computed by hand."""

import numpy as np

from mlpalg import Network
from mlpalg.graph import build
from mlpalg.model.encodings import CategoryEncoder, IndicatorEncoding, NumericEncoding
from mlpalg.model.input_schema import InputSchema
from mlpalg.model.output_spec import Head, OutputSpec


def build_two_head_network():
    """Decides red and small if the feature a exceeds b, and otherwise blue and large."""
    outputs = [build.chain([(gain * np.eye(2), 0.0, "softmax")]) for gain in (1, 9)]
    heads = Head(2, "binary", ("red", "blue"), name="color"), Head(2, "binary", ("small", "large"), name="size")
    return Network(build.concat(outputs), output_spec=OutputSpec(heads), features=["a", "b"])


def build_schema_network(drop_first=False, fill_value=0.0):
    """Computes sigmoid(age + 3) in the region west, and sigmoid(age − 3) in the east."""
    indicators = [IndicatorEncoding(0, CategoryEncoder(("east", "west")), code) for code in range(drop_first, 2)]
    schema = InputSchema(2, ("region", "age"), (*indicators, NumericEncoding(1, fill_value)))
    layer = ([[6.0], [1.0]], -3.0, "sigmoid") if drop_first else ([[-3.0], [3.0], [1.0]], 0.0, "sigmoid")
    return Network(build.chain([layer]), schema)
