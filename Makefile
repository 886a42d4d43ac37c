# Each target sets up .venv if it has to. OSQP has no wheel for Python 3.15, hence .python-version.
PYTHON ?= python$(shell cat .python-version)
RESOLUTION ?= highest
BIN := .venv/bin

.PHONY: demo test test-long test-slow lint docs wheel examples notebooks gpu-check

demo: .venv/installed
	$(BIN)/tsdiff demo --output tsdiff-demo.csv

# In the files' own order, since xdist would leave those with few and slow tests for last.
test: .venv/installed-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder -m 'not long and not slow'

test-long: .venv/installed-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile -m 'long and not slow'

test-slow: .venv/installed-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 -m slow

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed-dev
	$(BIN)/mkdocs build --strict

wheel: | $(BIN)/uv
	.ci/with-wheel $(PYTHON) $(RESOLUTION) 'tsdiff demo --train-steps 0 --output demo.csv && test -s tsdiff-demo.png'

examples: | $(BIN)/uv
	.ci/with-wheel $(PYTHON) $(RESOLUTION) 'pytest -c /dev/null --noconftest -p no:cacheprovider $(CURDIR)/tests/test_docs.py' pytest

notebooks: .venv/installed-dev
	$(BIN)/uv pip install --quiet --python $(BIN)/python nbclient ipykernel --editable '.[chronos]'
	PATH="$(CURDIR)/$(BIN):$$PATH" jupyter execute --inplace notebooks/*.ipynb

gpu-check: .venv-cuda/installed
	JAX_PLATFORMS=cpu JAX_SKIP_CUDA_CONSTRAINTS_CHECK=1 .venv-cuda/bin/python -m benchmarks.gpu_check $(MODELS)

.venv-cuda/installed: pyproject.toml | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(PYTHON) .venv-cuda
	$(BIN)/uv pip install --quiet --python .venv-cuda/bin/python --editable . 'jax[cuda13]'
	touch $@

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

.venv/installed: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable '.[dev]'
	# GluonTS is an oracle for scores. It pins an older pandas, which those do not need.
	$(BIN)/uv pip install --quiet --python $(BIN)/python --no-deps gluonts
	touch $@
