# Only make and some Python 3 are required: uv is installed in .venv-uv, and selects the interpreter of .python-version.
PYTHON ?= python3
# The sections of docs/performance.md that `make bench` measures: speed, quality or their anchors. Empty means all.
SECTIONS ?=

UV := .venv-uv/bin/uv
UV_VERSION := 0.14.1
PYTHON_VERSION := $(shell cat .python-version)

.PHONY: install test lint conformance demo bench docs lock clean
.DELETE_ON_ERROR:

test: .venv/.installed
	.venv/bin/python -m compileall -q mlpalg
	.venv/bin/python -m pytest -q -n auto --dist worksteal

lint: .venv/.installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

# The real frameworks as oracles. They are large and limit numpy's version, so they have an environment of their own.
conformance: .venv-conformance/.installed
	.venv-conformance/bin/python -m pytest -q -n auto tests/conformance

# Puts the command in ~/.local/bin, with an environment and an interpreter of its own.
install: | $(UV)
	$(UV) tool install --reinstall --compile-bytecode --python $(PYTHON_VERSION) '.[all]'

demo: .venv-demo/.installed
	$(MAKE) -C sample_models MLPALG=../.venv-demo/bin/mlpalg

# Rewrites docs/performance.md. It takes half an hour, and needs an idle machine.
bench: .venv-bench/.installed .venv-conformance/.installed .venv-marabou/.installed
	.venv-bench/bin/python -m benchmarks $(SECTIONS)

docs: .venv/.installed
	.venv/bin/python docs/commands.py > docs/commands.md
	.venv/bin/python docs/picture.py

# Pins the latest release of every library.
lock: | $(UV)
	for group in demo test conformance bench; do \
	  $(UV) pip compile -q pyproject.toml --all-extras --group $$group --upgrade --universal \
	    --python-version $(PYTHON_VERSION) --no-header --no-annotate -o requirements/$$group.txt || exit; \
	done

clean:
	rm -rf .venv .venv-* sample_models/build

# In this directory pyenv would obey .python-version, and fail where that version is not installed.
$(UV):
	cd / && $(PYTHON) -m venv "$(CURDIR)/.venv-uv"
	.venv-uv/bin/python -m pip install -q uv==$(UV_VERSION)

define install_environment
	$(UV) venv -q --clear --python $(PYTHON_VERSION) $(@D)
	$(UV) pip install -q --compile-bytecode --python $(@D) -r $< -e .
	touch $@
endef

.venv/.installed: requirements/test.txt pyproject.toml .python-version | $(UV)
	$(install_environment)

# Marabou, the peer of `verify`, has no wheel for later Python versions.
.venv-marabou/.installed: requirements/marabou.txt | $(UV)
	$(UV) venv -q --clear --python 3.11 $(@D)
	$(UV) pip install -q --compile-bytecode --python $(@D) -r $<
	touch $@

.venv-%/.installed: requirements/%.txt pyproject.toml .python-version | $(UV)
	$(install_environment)
