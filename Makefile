PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo test test-gpu lint docs benchmark benchmark-gpu constraints

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: $(INSTALLED)
	$(BIN)/cassi-eval experiment=demo

test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2

test-gpu: $(INSTALLED)
	$(BIN)/pytest -m gpu

docs: $(INSTALLED)
	$(BIN)/mkdocs build

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: $(INSTALLED)
	$(BIN)/python scripts/benchmark.py $(OPTIONS)

benchmark-gpu: $(INSTALLED)
	$(BIN)/python scripts/benchmark_gpu.py $(OPTIONS)

# Pins what .venv holds, less the packages that depend on torch's build.
constraints:
	$(BIN)/pip freeze --exclude-editable | grep -Eiv '^(nvidia|cuda|triton)' | sed 's/+.*//' > constraints.txt
