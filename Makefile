PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# The CuPy build that the NVIDIA driver supports, if there is a driver.
DRIVER := $(shell nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null | sed -n '1s/^\([0-9][0-9]*\)\..*/\1/p')
CUDA := $(if $(DRIVER),$(shell [ $(DRIVER) -ge 580 ] && echo cuda13 || echo cuda12))
GPU_XGBOOST := $(if $(filter cuda12,$(CUDA)),xgboost-cu12,xgboost)

# Packages are compiled as they are first imported, which only pays if the result is kept.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint gpu-check

demo: $(VENV)/.installed-base
	$(BIN)/gpuboost demo

# Without a driver, the nvrtc extra still compiles every kernel.
test: $(VENV)/.installed-test
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadfile $(ARGS)

lint: $(VENV)-lint/.installed
	$(VENV)-lint/bin/ruff check .
	$(VENV)-lint/bin/ruff format --check .
	$(VENV)-lint/bin/mypy

# Runs every part, or those in PARTS="race kernels". Only the first run needs the network.
gpu-check: $(VENV)-gpu/.installed
	$(VENV)-gpu/bin/python -m benchmarks.check $(if $(PARTS),--parts $(PARTS)) $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed-base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".$(if $(CUDA),[$(CUDA)])"
	touch $@

$(VENV)/.installed-test: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[test,$(or $(CUDA),nvrtc)]"
	touch $@

# An environment of its own, since the lint extra holds NumPy back.
$(VENV)-lint/.installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --no-compile --editable ".[lint]"
	touch $@

# An environment of its own, since XGBoost's CPU and GPU builds overwrite each other.
$(VENV)-gpu/.installed: pyproject.toml
	$(if $(CUDA),,$(error gpu-check needs an NVIDIA GPU, and nvidia-smi finds no driver))
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 12) and "XGBoost 3.4.1 needs Python 3.12 or newer: make gpu-check PYTHON=python3.12")'
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --editable ".[test,$(CUDA)]"
	$(@D)/bin/python -m pip uninstall --quiet --yes xgboost-cpu $(GPU_XGBOOST)
	$(@D)/bin/python -m pip install --quiet $(GPU_XGBOOST)==3.4.1
	touch $@
