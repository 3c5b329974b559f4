PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
# The workers fill every core, so further BLAS threads would only spin. The long integration
# tests are collected first, and stay first.
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --dist loadfile --no-loadscope-reorder
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo docs test test-quick lint lint-js

demo: .venv/installed
	$(BIN)/allelo demo --force

test: .venv/installed-dev
	$(PYTEST)

test-quick: .venv/installed-dev
	$(PYTEST) -m "not (integration or slow or external or real_data)"

lint: lint-js .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

lint-js: node_modules/.installed
	npm run --silent lint

docs: .venv/installed-dev
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env docs build/docs

.venv/installed: pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv --clear .venv
	$(PIP) --editable .
	touch $@

# vcztools asks for ruranges_py, which has no wheel for Python 3.14. It works with pyranges instead.
.venv/installed-dev: .venv/installed
	$(PIP) --editable '.[dev,docs]'
	$(PIP) --no-deps vcztools
	touch $@

node_modules/.installed: package.json
	npm install --engine-strict --ignore-scripts --no-audit --no-fund --no-package-lock
	touch $@
