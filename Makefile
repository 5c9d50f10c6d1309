PYTHON ?= python3
BIN := .venv/bin

.PHONY: train test lint notebooks benchmark scores

train: .venv/base
	$(BIN)/purerl train a2c --env CartPole-v1 --seeds 8 --eval-episodes 10 --num-logs 20

test: .venv/dev
	$(BIN)/pytest -n 2 --dist loadfile

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

notebooks: .venv/dev
	$(BIN)/python notebooks/execute.py $(ARGS)

benchmark: .venv/benchmark
	$(BIN)/python -m benchmarks.speed $(ARGS)

scores: .venv/dev
	$(BIN)/python -m benchmarks.scores $(ARGS)

.venv/base: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/dev .venv/benchmark: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$(@F)]'
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv
