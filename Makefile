PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# Two tests at a time, each on one thread, is quicker than one on two.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist loadgroup

.PHONY: run test test-slow ui lint

run: $(VENV)/installed
	$(BIN)/recall-pipeline run data/study.toml --out out

ui: $(VENV)/installed
	$(BIN)/recall-pipeline ui data/study.toml --out out

test: $(VENV)/installed-for-tests
	$(PYTEST) -m "not slow" $(ARGS)

test-slow: $(VENV)/installed-for-tests
	$(PYTEST) -m slow $(ARGS)

lint: $(VENV)/installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy

$(VENV)/installed: EXTRAS := local
$(VENV)/installed-for-tests: EXTRAS := local,cluster,dg,test,lint
$(VENV)/installed $(VENV)/installed-for-tests: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[$(EXTRAS)]'
	touch $@ $(VENV)/installed
