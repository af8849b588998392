# Each target installs what it needs into $(VENV), at the versions in requirements.lock.
PYTHON ?= python3
VENV ?= .venv
LOCK := requirements.lock
BIN := $(VENV)/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode \
	--constraints requirements.lock

.PHONY: help demo install test test-systemd lint format bench bench-cluster bench-memory chaos fuzz lock

help: ## List the targets. Pass arguments to one with ARGS="..."
	@awk -F':.*## ' '/^[a-z-]+:.*## / { printf "make %-14s %s\n", $$1, $$2 }' Makefile

demo: $(VENV)/.demo ## Chat with the bot, on a private homeserver and a local model
	@exec $(BIN)/cornbot demo $(ARGS)

install: $(VENV)/.dev ## Install cornbot with every extra, and the development tools

# Two workers for each core, since the tests mostly wait.
WORKERS ?= $(shell $(PYTHON) -c 'import os; print(min(2 * (os.cpu_count() or 1), 8))')

test: $(VENV)/.dev ## Run the tests, after fetching the programs that they need
	@$(BIN)/python -m tests.support.programs
	$(BIN)/python -m pytest --numprocesses $(WORKERS) --dist worksteal $(ARGS)

test-systemd: $(VENV)/.dev ## As root: boot Debian, and follow docs/deployment.md in it
	$(BIN)/python -m pytest tests/booted/deployment.py $(ARGS)

lint: $(VENV)/.dev ## Check style, types and the order of imports
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

format: $(VENV)/.dev ## Reformat the code
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

bench: $(VENV)/.dev ## Measure against the smallest possible bot, and rewrite docs/performance.md
	$(BIN)/python -m bench $(ARGS)

bench-cluster: $(VENV)/.dev ## Measure a gateway and workers beside SQLite, and rewrite docs/cluster.md
	$(BIN)/python -m bench.cluster --write $(ARGS)

bench-memory: $(VENV)/.dev ## Score memory's retrieval on the histories in DATA=path
	$(BIN)/python -m bench.memory "$(or $(DATA),$(error Name the histories: make bench-memory DATA=path))" $(ARGS)

chaos: $(VENV)/.dev ## Use every feature under random faults, on three seeds, and check every outcome
	$(BIN)/python -m bench.chaos $(ARGS)

fuzz: $(VENV)/.dev ## Feed the parsers odd and huge input, under caps on time and memory
	$(BIN)/python -m bench.fuzz $(ARGS)

lock: $(BIN)/uv ## Rewrite requirements.lock from pyproject.toml (ARGS=--upgrade for newer versions)
	$(BIN)/uv pip compile --quiet pyproject.toml --all-extras --group dev --universal \
		--python-version 3.11 --generate-hashes --custom-compile-command "make lock" \
		--output-file $(LOCK) $(ARGS)

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"cornbot needs Python 3.11 or later. Name one like this: make PYTHON=python3.12 ...")'
	@$(PYTHON) -m venv $(VENV)
	@sed -n '/^uv==/,/# via/p' requirements.lock > $(VENV)/uv.txt
	@$(BIN)/python -m pip install --quiet --disable-pip-version-check -r $(VENV)/uv.txt

$(VENV)/.demo: pyproject.toml requirements.lock | $(BIN)/uv
	@echo "Installing cornbot and Synapse into $(VENV)" >&2
	@$(INSTALL) --editable '.[demo]'
	@touch $@

$(VENV)/.dev: pyproject.toml requirements.lock | $(BIN)/uv
	@echo "Installing cornbot and its development tools into $(VENV)" >&2
	@$(INSTALL) --editable . --requirements pyproject.toml --all-extras --group dev
	@touch $@
