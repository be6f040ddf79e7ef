"""Imports flow one way, and each large library is imported by the packages that need it alone."""

import ast
import graphlib
import sys
from pathlib import Path

import pytest

import mlpalg

PACKAGE = Path(mlpalg.__file__).parent
TOP_LEVEL_MODULES = {path.stem for path in PACKAGE.glob("*.py")}

# What each package may import besides the standard library, numpy, itself, and the top-level modules.
ALLOWED = {
    "graph": {"scipy"},
    "model": {"graph"},
    "transforms": {"graph", "model"},
    "formats": {"graph", "model", "h5py", "onnx", "google", "safetensors", "ml_dtypes", "lz4"},
    "data": {"pyarrow", "h5py", "fastexcel"},
    "metrics": {"graph", "model", "transforms", "data"},
    "training": {"graph", "model", "transforms", "metrics", "data", "scipy"},
    "plotting": {"graph", "model", "transforms", "metrics", "data", "matplotlib", "rich"},
    "preprocessing": {"graph", "model", "transforms", "formats", "data"},
    "sizing": {"graph", "model"},
    "verification": {"graph", "model", "transforms", "metrics", "data", "scipy"},
}


def list_imports(path):
    """Yield each imported module and, since it may be a module too, each imported name."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
            yield node.module


@pytest.mark.parametrize("package", ALLOWED)
def test_package_imports_only_lower_layers(package):
    allowed = {
        *sys.stdlib_module_names,
        *TOP_LEVEL_MODULES,
        "numpy",
        "mlpalg",
        "__version__",
        package,
        *ALLOWED[package],
    }
    violations = {
        (path.relative_to(PACKAGE).as_posix(), name)
        for path in (PACKAGE / package).rglob("*.py")
        for name in list_imports(path)
        if name.removeprefix("mlpalg.").partition(".")[0] not in allowed
    }
    assert violations == set()


def test_every_package_has_an_import_rule():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == {*ALLOWED, "cli"}


def test_modules_have_no_import_cycle():
    """Imports inside functions count. The table of exports in mlpalg/__init__.py imports nothing at run time."""
    paths = [path for path in PACKAGE.rglob("*.py") if path != PACKAGE / "__init__.py"]
    modules = {".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path for path in paths}
    dependencies = {name: set(list_imports(path)) & set(modules) for name, path in modules.items()}
    assert set(graphlib.TopologicalSorter(dependencies).static_order()) == set(modules)


def test_type_checkers_and_python_see_the_same_public_names():
    tree = ast.parse((PACKAGE / "__init__.py").read_text())
    ours = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and node.module.startswith("mlpalg.")]
    declared = {alias.name: node.module for node in ours for alias in node.names}
    assert declared == {name: getattr(mlpalg, name).__module__ for name in mlpalg.__all__}
