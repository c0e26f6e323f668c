PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet -c constraints.txt
BENCHMARKS := startup label_sets api local_scoring set_sizes memory sampling_speed answer_sets claims escalation \
	comparing_answers live_traffic intervals online features host_scoring gate_draws pipeline_rate extraction evals \
	routing budget embeddings serving serving_faults review_page

.PHONY: demo test test-fast lint docs bench

demo: $(VENV)/.local
	$(BIN)/llmconf demo

test: lint docs test-fast
	OMP_NUM_THREADS=1 $(BIN)/pytest -m model -n auto --maxprocesses 4

# Many tests start a Python, and each would compile the package anew where bytecode is not written.
test-fast: $(VENV)/.dev
	$(BIN)/python -m compileall -q llmconf
	OMP_NUM_THREADS=1 $(BIN)/pytest -m "not model" -n auto --maxprocesses 8 --dist worksteal

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The manual as a site. It is built afresh, so that every warning and dead link fails every time.
docs: $(VENV)/.dev
	rm -rf build/site
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs . build/site
	@echo "Open build/site/index.html"

# `make bench-api` runs one script, and `make -k bench` goes on after one that fails.
bench: $(BENCHMARKS:%=bench-%)

bench-%: benchmarks/%.py $(VENV)/.peers
	@printf '\n== %s\n' $<
	@$(BIN)/python $<

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11+ is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

# One stamp for each extra of pyproject.toml.
$(VENV)/.local $(VENV)/.dev: $(VENV)/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) -e '.[local,$*]'
	touch $@

# The other libraries that only the benchmarks compare with.
$(VENV)/.peers: $(VENV)/.dev
	$(INSTALL) --no-deps torchcp==1.2.1
	$(INSTALL) bargain==0.1.3 ppi-python==0.2.3
	touch $@
