# The package also runs on Python 3.15, but OSQP, which the tests get with CVXPY, has no build for it.
PYTHON ?= $(or $(shell command -v python$$(cat .python-version)),python3)
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
SIZE ?= large

.PHONY: bench demo docs experiments gpu test lint

demo: $(VENV)/installed
	$(BIN)/predlearn run configs/concrete.yaml --jobs 2

experiments: $(VENV)/installed
	$(BIN)/python experiments/gallery.py

docs: $(VENV)/installed-docs
	$(BIN)/mkdocs build --strict --quiet

# Some cases only: make bench CASES="kernel predict"
bench: $(VENV)/installed-bench
	$(BIN)/python benchmarks/run.py $(CASES)

# The benchmarks run even if a test fails. To see only that they run: make gpu SIZE=small
gpu:
	@nvidia-smi -L 2>/dev/null || { echo "make gpu needs an NVIDIA GPU, and nvidia-smi finds none. make test runs the CUDA tests on a stand-in." >&2; exit 1; }
	@$(MAKE) --no-print-directory $(VENV)/installed-test
	@$(BIN)/python -c 'import sys, torch; sys.exit(not torch.cuda.is_available() and f"torch {torch.__version__} cannot use this GPU. Install a CUDA build that suits the driver.")'
	status=0; $(BIN)/python -m pytest --quiet -m cuda || status=1; \
	$(BIN)/python benchmarks/run.py --suite gpu --size $(SIZE) || status=1; exit $$status

# Two workers with a thread pool each would fight over the cores.
test: $(VENV)/installed-test
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2

lint: $(VENV)/installed-test
	$(BIN)/ruff check .
	$(BIN)/mypy

# On Linux, pip's usual torch brings several GB of CUDA libraries. Without an NVIDIA GPU, take
# a CPU build from PyTorch's own index.
$(VENV)/has-torch:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 14) and "Python 3.14 or newer is needed: make PYTHON=python3.14")'
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	@if [ "$$(uname)" = Linux ] && ! nvidia-smi -L >/dev/null 2>&1 && ! $(BIN)/python -m pip show --quiet torch 2>/dev/null; then \
		echo "No NVIDIA GPU: installing a CPU build of torch."; \
		$(PIP) --retries 1 --no-deps --index-url https://download.pytorch.org/whl/cpu torch 2>/dev/null \
		|| echo "Found no CPU build, so pip will take its usual torch, which is several GB."; \
	fi
	@touch $@

$(VENV)/installed: pyproject.toml $(VENV)/has-torch
	$(PIP) --editable .
	@touch $@

$(VENV)/installed-test $(VENV)/installed-bench $(VENV)/installed-docs: $(VENV)/installed-%: pyproject.toml $(VENV)/has-torch
	$(PIP) --editable '.[$*]'
	@touch $@ $(VENV)/installed
