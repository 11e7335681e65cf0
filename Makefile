PYTHON ?= python3
BIN := .venv/bin
FLOORS ?= .venv/floors
RELEASE ?= 1373bc2
PARALLEL := --numprocesses 2 --dist loadfile
DEMO := outputs/demo-$(shell date +%Y%m%d-%H%M%S)

.PHONY: setup test floors released lint docs tutorial-model tutorials demo bench gpu

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[bench,dev,docs,governor,hf,sweep]'
	touch $@

# Without bytecode, each of the many processes that tests start would compile the package again. Idle threads of BLAS
# would spin on the other worker's core.
test: setup
	PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 $(BIN)/pytest $(PARALLEL) $(TESTS)

# The tests again, on the oldest version of each dependency that pyproject.toml allows. Those have wheels for Python
# 3.11. The checks of named axes are left out, since an old jaxtyping installs them too late.
floors: $(FLOORS)/installed
	$(FLOORS)/bin/pytest $(PARALLEL) --override-ini addopts=--import-mode=importlib $(TESTS)

$(FLOORS)/installed: pyproject.toml
	test -x $(FLOORS)/bin/python || $(PYTHON) -m venv $(FLOORS)
	$(FLOORS)/bin/python -m pip install --quiet uv
	$(FLOORS)/bin/uv pip compile --quiet --python $(FLOORS) --resolution lowest-direct pyproject.toml \
		--extra governor --extra hf --extra sweep --output-file $(FLOORS)/floors.txt --upgrade
	$(FLOORS)/bin/uv pip install --quiet --python $(FLOORS) --constraint $(FLOORS)/floors.txt \
		--editable '.[dev,governor,hf,sweep]'
	touch $@

# The Python blocks and examples of the last release's manual, against today's code. It needs that commit in git.
released: setup
	RELEASE=$(RELEASE) $(BIN)/pytest tests/interface/released.py

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy tensegra envs audits experiments examples/plugin/tensegra_cue
	$(BIN)/pytest --quiet tests/test_layout.py

# Strictly: a dead link or anchor, a page that mkdocs.yml omits, or a public name with no docstring fails it.
docs: setup
	$(BIN)/python docs/stage.py
	$(BIN)/python -m zensical build --clean --strict

# No test downloads, so that of the tutorial on pretrained models is skipped until this has run.
tutorial-model: setup
	$(BIN)/hf download distilbert/distilgpt2 config.json generation_config.json model.safetensors \
		tokenizer.json tokenizer_config.json merges.txt vocab.json

# Writes each tutorial's printed output and pictures again, and then the notebook from its page.
tutorials: tutorial-model
	REDRAW=1 $(BIN)/pytest tests/test_tutorials.py -k 'not notebook'
	$(BIN)/jupytext --update --to ipynb docs/tutorials/problem.md

bench: setup
	$(BIN)/python benchmarks/run.py

# On a machine with CUDA: the GPU tests, a small sweep and the benchmarks, as one table under outputs/.
gpu: setup
	$(BIN)/python benchmarks/gpu.py

# The checkpoint holds no code, so each command that plays it is told where the operations are.
demo: OPERATIONS := env.operations=examples/problems/operations.py
demo: setup
	$(BIN)/python examples/problems/write_formulas.py $(DEMO)
	$(BIN)/tensegra train env=problem $(OPERATIONS) env.train=$(DEMO)/train.jsonl env.test=$(DEMO)/test.jsonl \
		out=$(DEMO)/train
	$(BIN)/tensegra eval checkpoint=$(DEMO)/train $(OPERATIONS) env.test=$(DEMO)/larger.jsonl out=$(DEMO)/larger
	$(BIN)/tensegra audit audit=returns checkpoint=$(DEMO)/train $(OPERATIONS) env.test=$(DEMO)/larger.jsonl \
		out=$(DEMO)/audit
	$(BIN)/tensegra report $(DEMO)/train --trust-code
