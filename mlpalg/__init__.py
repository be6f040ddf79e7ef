"""Build new networks out of trained multilayer perceptrons, without retraining.

Each name is imported on first use, so that `mlpalg --help` never waits for numpy.
"""

import importlib
from typing import TYPE_CHECKING

from mlpalg.errors import CheckError, DataError, FormatError, MlpalgError, NetworkError, OperandError

__version__ = "0.2.1"

if TYPE_CHECKING:
    from mlpalg.data.table import read_table as read_table
    from mlpalg.formats.c.quantization import quantize as quantize
    from mlpalg.formats.files import load as load
    from mlpalg.formats.files import save as save
    from mlpalg.metrics.accuracy import accuracy as accuracy
    from mlpalg.metrics.compare import compare as compare
    from mlpalg.metrics.description import info as info
    from mlpalg.metrics.documents import format_junit as format_junit
    from mlpalg.metrics.documents import format_markdown as format_markdown
    from mlpalg.metrics.predict import predict as predict
    from mlpalg.metrics.score import Score as Score
    from mlpalg.metrics.scoring import ScoreState as ScoreState
    from mlpalg.metrics.tuning import calibrate as calibrate
    from mlpalg.metrics.tuning import threshold as threshold
    from mlpalg.model.network import Network as Network
    from mlpalg.plotting.picture import plot as plot
    from mlpalg.preprocessing.preprocess import preprocess as preprocess
    from mlpalg.sizing.driver import min_units as min_units
    from mlpalg.sizing.driver import sweep_min_units as sweep_min_units
    from mlpalg.training.distillation.compress import compress as compress
    from mlpalg.training.fidelity import FidelityError as FidelityError
    from mlpalg.training.merging.merge import merge as merge
    from mlpalg.training.merging.sketching import sketch as sketch
    from mlpalg.training.one_class.characteristic import train_characteristic as train_characteristic
    from mlpalg.training.pruning.fuse import fuse as fuse
    from mlpalg.training.pruning.prune import prune as prune
    from mlpalg.training.supervised.finetune import finetune as finetune
    from mlpalg.training.supervised.train import train as train
    from mlpalg.transforms.component import component as component
    from mlpalg.transforms.compose import compose as compose
    from mlpalg.transforms.conversion import convert as convert
    from mlpalg.transforms.ensemble import average as average
    from mlpalg.transforms.expression import expr as expr
    from mlpalg.transforms.fixed_inputs import fix_inputs as fix_inputs
    from mlpalg.transforms.flattening.flatten import flatten as flatten
    from mlpalg.transforms.logic import add as add
    from mlpalg.transforms.logic import complement as complement
    from mlpalg.transforms.logic import exclusive_or as exclusive_or
    from mlpalg.transforms.logic import intersect as intersect
    from mlpalg.transforms.logic import multiply as multiply
    from mlpalg.transforms.logic import subtract as subtract
    from mlpalg.transforms.slicing import slice as slice
    from mlpalg.transforms.stack import stack as stack
    from mlpalg.verification.instances import verify_instances as verify_instances
    from mlpalg.verification.properties import verify_property as verify_property
    from mlpalg.verification.ranges import verify_bounds as verify_bounds
    from mlpalg.verification.relations import verify_equal as verify_equal
    from mlpalg.verification.relations import verify_implies as verify_implies
    from mlpalg.verification.robustness import verify_robust as verify_robust

_EXPORTS = {
    "data.table": ["read_table"],
    "formats.c.quantization": ["quantize"],
    "formats.files": ["load", "save"],
    "metrics.accuracy": ["accuracy"],
    "metrics.compare": ["compare"],
    "metrics.description": ["info"],
    "metrics.documents": ["format_junit", "format_markdown"],
    "metrics.predict": ["predict"],
    "metrics.score": ["Score"],
    "metrics.scoring": ["ScoreState"],
    "metrics.tuning": ["calibrate", "threshold"],
    "model.network": ["Network"],
    "plotting.picture": ["plot"],
    "preprocessing.preprocess": ["preprocess"],
    "sizing.driver": ["min_units", "sweep_min_units"],
    "training.distillation.compress": ["compress"],
    "training.fidelity": ["FidelityError"],
    "training.merging.merge": ["merge"],
    "training.merging.sketching": ["sketch"],
    "training.one_class.characteristic": ["train_characteristic"],
    "training.pruning.fuse": ["fuse"],
    "training.pruning.prune": ["prune"],
    "training.supervised.finetune": ["finetune"],
    "training.supervised.train": ["train"],
    "transforms.component": ["component"],
    "transforms.compose": ["compose"],
    "transforms.conversion": ["convert"],
    "transforms.ensemble": ["average"],
    "transforms.expression": ["expr"],
    "transforms.fixed_inputs": ["fix_inputs"],
    "transforms.flattening.flatten": ["flatten"],
    "transforms.logic": ["add", "complement", "exclusive_or", "intersect", "multiply", "subtract"],
    "transforms.slicing": ["slice"],
    "transforms.stack": ["stack"],
    "verification.instances": ["verify_instances"],
    "verification.properties": ["verify_property"],
    "verification.ranges": ["verify_bounds"],
    "verification.relations": ["verify_equal", "verify_implies"],
    "verification.robustness": ["verify_robust"],
}
_MODULE_BY_NAME = {name: module for module, names in _EXPORTS.items() for name in names}

__all__ = ["CheckError", "DataError", "FormatError", "MlpalgError", "NetworkError", "OperandError"]
__all__ += _MODULE_BY_NAME

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULE_BY_NAME:
            raise AttributeError(f"module 'mlpalg' has no attribute {name!r}")
        return getattr(importlib.import_module(f"mlpalg.{_MODULE_BY_NAME[name]}"), name)

    def __dir__() -> list[str]:
        return sorted(__all__)
