# Each target makes the environment that it needs in .venv.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-quick test-oldest lint test-cuda-emulated test-cuda bench differential

demo: $(VENV)/has-examples
	$(BIN)/python examples/factorization_machine.py

test: $(VENV)/has-test
	$(BIN)/python -m pytest -q -n auto --maxprocesses 8

# The core, in under a minute once its kernels are cached. It leaves out the estimators, ranks, exports and whole runs.
QUICK := frontend training growing project/test_layers.py operators/test_records.py operators/test_edges.py
QUICK += runtime/test_five_gradients.py runtime/test_step_costs.py data/test_array_iter.py data/test_libsvm.py
SLOW := training/test_checkpoints.py training/test_sharing.py frontend/test_corrupt_files.py
test-quick: $(VENV)/has-test
	$(BIN)/python -m pytest -q -n auto --maxprocesses 8 $(addprefix tests/,$(QUICK)) $(addprefix --ignore tests/,$(SLOW))

# The whole suite, with each package at the lowest version that setup.cfg allows.
OLDEST := $(abspath $(VENV))-oldest
test-oldest:
	$(PYTHON) -m venv --clear $(OLDEST)
	sed -nE 's/^(.* )?([a-z][a-z0-9-]*)>=([0-9.]+)(,<.*)?$$/\2==\3/p' setup.cfg > $(OLDEST)/versions.txt
	$(OLDEST)/bin/pip install --quiet "mpich<4.3"  # the oldest mpi4py has no wheel, and does not build on later ones
	MPICC=$(OLDEST)/bin/mpicc CFLAGS="-O0 -g0" \
	  $(OLDEST)/bin/pip install --quiet --constraint $(OLDEST)/versions.txt --editable ".[test]"
	$(OLDEST)/bin/python -m pytest -q -n auto --maxprocesses 8

lint: $(VENV)/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/python tools/typecheck.py

# On a mock driver. SAMPLE=N runs tests/cuda, and one in N of the other tests that take a device.
SAMPLE ?= 1
test-cuda-emulated: $(VENV)/has-test $(VENV)/has-test-cuda
	$(BIN)/python -m tests.cuda emulated --sample $(SAMPLE)

# For a machine with a GPU. It installs nothing: PYTHON must have the dependencies, pytest and CuPy.
test-cuda:
	$(PYTHON) -m tests.cuda real

# MXNET_PYTHON, TORCH_PYTHON, FBGEMM_PYTHON and JAX_PYTHON name interpreters that have the peers. Any may be left out.
MXNET := $(addprefix --mxnet ,$(MXNET_PYTHON))
PEERS := $(MXNET) $(addprefix --torch ,$(TORCH_PYTHON)) $(addprefix --fbgemm ,$(FBGEMM_PYTHON))
PEERS += $(addprefix --jax ,$(JAX_PYTHON))
ROUNDS ?= 1

# With WORKLOADS="fm_b1024 gcn", it only compares those with the peers.
bench: $(VENV)/has-bench
ifndef WORKLOADS
	$(if $(TORCH_PYTHON),$(TORCH_PYTHON) -m benchmarks.by_hand)
	$(BIN)/python -m benchmarks.floors
	$(BIN)/python -m benchmarks.scaling
	$(BIN)/python -m benchmarks.parsing $(MXNET)
	$(BIN)/python -m benchmarks.click_log
	$(BIN)/python -m benchmarks.graph_networks $(addprefix --torch ,$(TORCH_PYTHON))
	$(BIN)/python -m benchmarks.histories $(addprefix --torch ,$(TORCH_PYTHON))
endif
	$(BIN)/python -m benchmarks.compare --details --rounds $(ROUNDS) $(PEERS) $(WORKLOADS)

differential: $(VENV)/has-test
	$(BIN)/python -m tools.differential --mxnet $(MXNET_PYTHON) --cases 20000

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-%: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
