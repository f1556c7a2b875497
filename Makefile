# Every target sets up what it needs in a virtual environment. Only Python 3.11+ and make are assumed.
PYTHON ?= python3
VENV ?= .venv
# EXTRAS=dev,spark adds PySpark, which needs Java. EXTRAS=test leaves out the linters.
EXTRAS ?= dev

BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
INSTALLED_FOR_DEVELOPMENT := $(VENV)/.installed-$(EXTRAS)

.PHONY: demo test test-quick lint reports bench accuracy reference cli-reference

demo: $(INSTALLED)
	mkdir -p demo
	$(BIN)/ebshrink fit data/batting_1970.csv -o demo/estimates.csv --plot demo/shrinkage.png
	@echo "Wrote demo/estimates.csv and demo/shrinkage.png."

test: $(INSTALLED_FOR_DEVELOPMENT)
	$(BIN)/python -m pytest -q -ra --numprocesses auto --maxprocesses 4

test-quick: $(INSTALLED_FOR_DEVELOPMENT)
	$(BIN)/python -m pytest -q -m "not slow" --numprocesses auto --maxprocesses 4

lint: $(INSTALLED_FOR_DEVELOPMENT)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict

reports: $(INSTALLED)
	$(BIN)/python reports/build.py

bench: $(INSTALLED_FOR_DEVELOPMENT)
	$(BIN)/python -m benchmarks

# PARTS="structure --recorded" picks parts and options.
accuracy: $(INSTALLED)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[accuracy]"
	$(BIN)/python -m benchmarks.accuracy $(PARTS)

reference cli-reference: $(INSTALLED)
	$(BIN)/python docs/cli_reference.py
	$(BIN)/python docs/python_reference.py

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(INSTALLED): pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	touch $@

$(INSTALLED_FOR_DEVELOPMENT): pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$(EXTRAS)]"
	touch $@ $(INSTALLED)
