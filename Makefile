# `make run` and `make test` set up .venv first. PYTHON picks the interpreter, and EXTRAS adds extras: EXTRAS=torch.
PYTHON ?= python3
VENV ?= .venv
TIME ?= 60s
# The newest Ray that `convfuzz run` starts by itself. To join a cluster, name its version: RAY=ray==2.55.0.
RAY ?= ray<2.62

# The version of a package that the venv has, by the name of its wheel.
installed = $(patsubst $(1)-%.dist-info,%,$(notdir $(wildcard $(VENV)/lib/python*/site-packages/$(1)-[0-9]*.dist-info)))

# The newest CUDA that the driver runs, as nvidia-smi's banner states it. Empty without an NVIDIA GPU.
DRIVER := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA[A-Z ]* Version: *\([0-9][0-9]*\).*/\1/p' | head -n 1)
# CUDA 13 dropped the GPUs before compute capability 7.5.
OLD_GPU := $(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | grep -E '^([1-6]\.|7\.[0-4])')
# A venv keeps the CUDA of its cuDNN, since the wheels for 12 and 13 write the same files.
CUDA := $(if $(DRIVER),$(firstword \
	$(if $(call installed,nvidia_cudnn_cu13),13) \
	$(if $(call installed,nvidia_cudnn_cu12)$(OLD_GPU)$(filter 11 12,$(DRIVER)),12) \
	13))
# A PyTorch that the venv has stays. It is named, since pip keeps only to the pins of what it is asked for.
TORCH := $(addprefix torch==,$(call installed,torch))

empty :=
comma := ,
WANTED := $(strip $(addprefix cuda,$(CUDA)) $(filter-out $(if $(TORCH),torch),$(subst $(comma), ,$(EXTRAS))))
# A stamp's name lists its extras, so that asking for another installs again.
stamp = $(VENV)/installed+$(subst $(empty) ,+,$(strip $(1) $(WANTED)))

.PHONY: run test lint

# Exit status 1 means that the campaign found a fault, which is no failure of make's.
run: $(call stamp)
	$(VENV)/bin/convfuzz run --time $(TIME) || [ $$? -eq 1 ]

# The tests start hundreds of processes. Where Python may not cache bytecode, each would compile convfuzz again.
test: $(call stamp,dev)
	$(VENV)/bin/python -m compileall -q convfuzz
	$(VENV)/bin/pytest -n 2 --dist loadfile $(TESTS)

lint: $(call stamp,dev)
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports --no-cache
	g++ -std=c++20 -fsyntax-only -Wall -Wextra -Werror -include convfuzz/export/embedded/check.hpp -x c++ /dev/null

$(VENV)/bin/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "convfuzz needs Python 3.11 or later. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(call stamp): ASKED := $(WANTED)
$(call stamp,dev): ASKED := $(strip dev $(WANTED))
$(call stamp) $(call stamp,dev): pyproject.toml | $(VENV)/bin/pip
	$(VENV)/bin/pip install -q --disable-pip-version-check '$(RAY)' $(TORCH) -e '.$(if $(ASKED),[$(subst $(empty) ,$(comma),$(ASKED))])'
	@touch $@
