# Every target installs what it needs under the user's cache folder, without root.
#
#   make run [MODEL=my.pt2] [HTTP_PORT=8000] [GRPC_PORT=8001] [METRICS_PORT=8002]
#   make test [PYTEST='-k batching']   unit and end-to-end tests
#   make test-models | test-random | test-compat | test-clients | test-cluster | test-install
#   make test-page | test-exports | test-asan | test-tsan | test-gpu | test-gpu-kit | soak
#   make fuzz [FUZZ=request] [FUZZ_SECONDS=600]
#   make bench [DEVICE=cuda] [BENCH='--models Mlp'] | bench-text | bench-engines | bench-features
#   make bench-tasks                   hub tasks beside FastAPI
#   make bench-operations              shadows, models on demand and `score`
#   make bench-hub                     `hf:` on a GPU
#   make wheel [WHEEL_TORCH='2.14.1 2.15.0']
#   make build | lint | format | package | gpu-kit | manifests | clean

ifneq ($(filter gpu-kit test-gpu-kit,$(MAKECMDGOALS)),)
TORCH_VERSION ?= 2.11.0
endif
TORCH_VERSION ?= 2.16.0
# The wheel has backends for these, and for TORCH_VERSION. Each serves its patch releases too.
export WHEEL_TORCH ?= 2.11.0 2.14.1 2.15.0
CUDA ?= ON
SANITIZE ?=
HTTP_PORT ?= 8000
GRPC_PORT ?= 8001
METRICS_PORT ?= 8002
FUZZ ?= request frames http package manifest
FUZZ_SECONDS ?= 600
DEVICE ?= cpu

COMMA := ,
SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.NOTPARALLEL:

HAS_CUDA := $(filter ON,$(CUDA))
FLAVOUR := $(TORCH_VERSION)$(if $(HAS_CUDA),,-cpu)
OUT := build/torch-$(FLAVOUR)$(if $(SANITIZE),-$(firstword $(subst $(COMMA), ,$(SANITIZE))))
OTHER_TORCH_BUILDS := $(filter-out $(basename $(TORCH_VERSION)).%,$(WHEEL_TORCH))
BENCH_PROGRAMS := bare_server in_process load_generator
PYTHON := build/env/bin/python
FILES = git ls-files --cached --others --exclude-standard

export PATH := $(CURDIR)/build/env/bin:$(CURDIR)/build/tools/bin:$(PATH)
export CCACHE_DIR ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/aotiserve/ccache
export CCACHE_BASEDIR := $(CURDIR)
export CCACHE_SLOPPINESS := pch_defines,time_macros
export MODEL
# The prebuilt protobuf does not keep up the annotations that its headers make.
export ASAN_OPTIONS := detect_container_overflow=0
export LSAN_OPTIONS := suppressions="$(CURDIR)/tests/leaks.supp":print_suppressions=0
export TSAN_OPTIONS := suppressions="$(CURDIR)/tests/races.supp"

.PHONY: build run test test-models test-random test-compat test-clients test-cluster test-install test-asan \
	test-tsan test-gpu lint format bench manifests soak fuzz fuzzers package image-files clean \
	bench-engines bench-features bench-hub bench-tasks bench-text bench-programs unit-test environment configure python-package stand-in gpu-kit \
	test-gpu-kit test-exports test-page bench-operations wheel wheel-files

build: configure
	cmake --build $(OUT) --target aotiserve
	@ln -sfn ../$(OUT)/aotiserve build/aotiserve

environment:
	@mkdir -p build
	@tools=$$(scripts/environment.sh tools); ln -sfn "$$tools" build/tools
	@env=$$(scripts/environment.sh python $(TORCH_VERSION)); ln -sfn "$$env" build/env

configure: environment
	@scripts/configure.sh $(OUT) "$(SANITIZE)" $(CUDA)

stand-in: configure
	cmake --build $(OUT) --target stand_in
	@ln -sfn ../$(OUT)/stand_in build/stand_in

python-package: environment
	@uv pip install --quiet --python $(PYTHON) --target build/python --no-deps --no-build-isolation \
		--reinstall ./python

build/models/mlp.pt2: examples/mlp.py | environment
	$(PYTHON) examples/mlp.py $@

run: build python-package $(if $(MODEL),,build/models/mlp.pt2)
	@printf '\nOnce the log says "ready", paste this into another terminal, in this folder:\n\n'
	@printf '  PYTHONPATH=build/python $(PYTHON) examples/first_call.py 127.0.0.1:$(GRPC_PORT)\n\n'
	@printf 'Or paste the curl line that the log shows after "try:".\n\n'
	@model=$${MODEL:-config/example.yaml}; exec build/aotiserve serve "$${model/#\~/$$HOME}" \
		--http-port $(HTTP_PORT) --grpc-port $(GRPC_PORT) --metrics-port $(METRICS_PORT)

unit-test: configure
	cmake --build $(OUT) --target unit_tests
	$(OUT)/unit_tests --gtest_brief=1

test: build python-package unit-test $(if $(HAS_CUDA),stand-in)
	pytest $(if $(HAS_CUDA),,--ignore=tests/e2e/gpu) $(PYTEST)

test-models: build python-package $(if $(HAS_CUDA),stand-in)
	pytest $(if $(HAS_CUDA),,--ignore=tests/e2e/gpu) -m pretrained $(PYTEST)

test-exports: build python-package $(if $(HAS_CUDA),stand-in)
	pytest -m '$(if $(HAS_CUDA),,not gpu and )compiles' $(PYTEST)

test-random: build python-package
	RANDOM_MODELS=300 pytest tests/e2e/test_random_models.py $(PYTEST)

test-compat: build python-package
	pytest -m other_torch $(PYTEST)

test-clients: build python-package build/triton
	pytest -m clients $(PYTEST)

test-page: build python-package
	pytest -m browser $(PYTEST)

test-cluster: build python-package
	pytest -m cluster $(PYTEST)

test-install: wheel
	pytest -m install $(PYTEST)

test-gpu: build python-package stand-in
	pytest -m gpu $(PYTEST)

test-gpu-kit: gpu-kit stand-in
	tests/gpu_kit/rehearse.sh build/gpu-kit

test-asan:
	$(MAKE) test SANITIZE=address,undefined PYTEST="-m sanitized"
	$(MAKE) build

test-tsan:
	$(MAKE) unit-test SANITIZE=thread

fuzz:
	$(MAKE) fuzzers SANITIZE=fuzzer-no-link,address,undefined

# What a fuzzer finds stays under build/. Copy an input that crashes it into tests/fuzz/corpus/.
fuzzers: configure
	cmake --build $(OUT) --target $(FUZZ:%=fuzz_%)
	for name in $(FUZZ); do \
		mkdir -p $(OUT)/corpus/$$name; \
		$(OUT)/fuzz_$$name -max_total_time=$(FUZZ_SECONDS) -timeout=10 -print_funcs=0 \
			-artifact_prefix=$(OUT)/ $(OUT)/corpus/$$name tests/fuzz/corpus/$$name; \
	done

soak: build python-package
	PYTHONPATH=build/python:. $(PYTHON) bench/soak.py
	PYTHONPATH=build/python:. $(PYTHON) bench/reloads.py
	PYTHONPATH=build/python:. $(PYTHON) bench/rollouts.py

lint: configure python-package
	$(FILES) '*.h' '*.cc' '*.proto' '*.js' | xargs clang-format --dry-run --Werror
	$(FILES) '*.sh' .ci/run | xargs shellcheck
	$(PYTHON) scripts/check_includes.py
	ruff format --check
	ruff check
	mypy
	cmake --build $(OUT) --target aotiserve_proto kernels_avx2 kernels_avx512
	$(PYTHON) scripts/tidy.py $(OUT)

format: environment
	$(FILES) '*.h' '*.cc' '*.proto' '*.js' | xargs clang-format -i
	ruff format
	ruff check --fix

bench-programs: build python-package
	cmake --build $(OUT) --target $(BENCH_PROGRAMS)

# Only its server and its Python backend are used.
build/triton: | environment
	uv pip install --python $(PYTHON) --target $@ --no-deps nvidia-pytriton==0.7.0

# Without their own dependencies, OpenVINO and NNCF send no telemetry.
build/engines: | environment
	uv pip install --python $(PYTHON) --target $@ onnx==1.24.0 onnxruntime==1.32.0 onnxscript==0.7.2 \
		natsort psutil pydot rich tabulate
	uv pip install --python $(PYTHON) --target $@ --no-deps nncf==3.4.0 openvino==2026.5.1

bench-engines: build python-package build/engines
	PYTHONPATH=build/python:build/engines $(PYTHON) -m bench.text_engines $(BENCH)
	PYTHONPATH=build/python:build/engines $(PYTHON) -m bench.image_engines

bench-text: bench-programs
	peers=$$(UV_OVERRIDE=bench/peers/text_overrides.txt \
		scripts/environment.sh pip bench/peers/text_servers.txt); \
		PYTHONPATH=build/python $(PYTHON) -m bench.text $(OUT) "$$peers"

build/fastapi: | environment
	uv pip install --python $(PYTHON) --target $@ fastapi uvicorn

bench-tasks: build python-package build/fastapi
	PYTHONPATH=build/python $(PYTHON) -m bench.tasks build/fastapi

bench-operations: bench-programs
	PYTHONPATH=build/python:. $(PYTHON) bench/operations.py $(OUT)/load_generator
	PYTHONPATH=build/python:. $(PYTHON) bench/score.py

bench-hub: bench-programs stand-in
	PYTHONPATH=build/python $(PYTHON) -m bench.hub $(OUT) $(BENCH)

bench: bench-programs build/triton $(if $(BENCH)$(filter cuda,$(DEVICE)),,bench-text bench-engines)
	PYTHONPATH=build/python $(PYTHON) -m bench.compare $(OUT) build/tools/lib --device $(DEVICE) \
		--triton build/triton --plot $(BENCH)

bench-features: bench-programs
	cmake --build $(OUT) --target scheduling_cost
	$(OUT)/scheduling_cost
	PYTHONPATH=build/python:. $(PYTHON) bench/batching.py $(OUT)/load_generator
	PYTHONPATH=build/python:. $(PYTHON) bench/sharing.py
	PYTHONPATH=build/python:. $(PYTHON) bench/faults.py $(OUT)/load_generator
	PYTHONPATH=build/python:. $(PYTHON) bench/load_time.py
	PYTHONPATH=build/python:. $(PYTHON) bench/start_time.py

package: build
	$(PYTHON) scripts/package.py $(FLAVOUR) $(OUT)/aotiserve

# Hatchling asks for wheel-files, as it does under `pip install`.
wheel: environment
	rm -rf build/dist
	uv build --wheel --no-build-isolation --python $(PYTHON) --out-dir build/dist
	audit=$$(scripts/environment.sh pip scripts/auditwheel.txt); \
		$(PYTHON) scripts/check_wheel.py build/dist/*.whl "$$audit/bin/auditwheel"

wheel-files: build python-package
	for version in $(OTHER_TORCH_BUILDS); do \
		scripts/backends.sh build/backends-$$version $$version $(CUDA); \
	done
	$(PYTHON) scripts/wheel_files.py build/wheel-files $(OUT)/aotiserve $(TORCH_VERSION)=$(OUT) \
		$(foreach version,$(OTHER_TORCH_BUILDS),$(version)=build/backends-$(version))

gpu-kit: bench-programs
	tests/gpu_kit/assemble.sh build/gpu-kit $(OUT)/aotiserve $(BENCH_PROGRAMS:%=$(OUT)/%)

# What the Dockerfile puts under /opt.
image-files: package
	rm -rf build/image
	scripts/torch_libraries.sh $(CUDA) build/image/wheels
	tar -xf build/aotiserve-*-torch$(FLAVOUR)-linux-x86_64.tar.gz -C build/image

manifests:
	scripts/manifests.sh >deploy/kubernetes.yaml

clean:
	rm -rf build
