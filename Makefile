PYTHON ?= python3
BIN := .venv/bin
# Most tests wait on a cluster, so more workers than cores pay off.
WORKERS ?= 7

.PHONY: demo test lint docs sim chaos bench

demo: .venv/installed ## a training that is interrupted, resumed and finished, on this machine
	@export CTL_STATE=$$(mktemp -d) CTL_BACKEND=local; trap 'rm -rf "$$CTL_STATE"' EXIT; set -e; \
	for command in "apply specs/ --wait" "logs train --previous --tail 3" "logs train" "describe train"; do \
	  printf '\n$$ ctl %s\n' "$$command"; $(BIN)/ctl $$command; \
	done

test: lint ## everything; what this machine cannot run is listed as left out
	$(BIN)/python -m pytest -n $(WORKERS) --dist worksteal

lint: .venv/developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/developing ## rewrite the references that are made from the code
	$(BIN)/python -m tests.references

sim: .venv/developing ## 10,000 seeds of simulated faults
	$(BIN)/python -m tests.sim

chaos: .venv/developing ## ten minutes of real faults on real Slurm and the model of NFS; needs root
	$(BIN)/python -m tests.chaos

bench: .venv/developing ## ctl beside submitit, HyperQueue and bare Slurm; needs root, and what .ci/run installs
	$(BIN)/pip install --quiet hyperqueue
	$(BIN)/python -m tests.bench

.venv/installed: pyproject.toml
	$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("ctl needs Python 3.11 or later; try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/developing: .venv/installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@
