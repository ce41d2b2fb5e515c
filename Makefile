PYTHON ?= python3
BIN := .venv/bin

.PHONY: test demo bench soak

# The tests start thousands of interpreters. Without cached bytecode, each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -q -n 6 --dist worksteal

demo: .venv/installed
	$(BIN)/python examples/demo/run.py

bench: .venv/installed
	$(BIN)/python -m benchmarks $(ARGS)

soak: .venv/installed
	$(BIN)/python -m tests.soak $(ARGS)

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
