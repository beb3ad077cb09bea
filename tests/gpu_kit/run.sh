#!/usr/bin/env bash
# run tests|bench|hub [RESULTS [FLAGS...]]: runs the GPU tests, the benchmark, or the tests and the
# benchmark of `hf:`, and writes to the folder RESULTS as it goes. FLAGS go to pytest, to
# bench.compare or to bench.hub.
set -euo pipefail
if [[ ! ${1:-} =~ ^(tests|bench|hub)$ ]]; then
  echo "usage: $0 tests|bench|hub [RESULTS [FLAGS...]]" >&2
  exit 2
fi
results=$(realpath --canonicalize-missing "${2:-results}")
mkdir -p "$results"
cd "$(dirname "$0")"
unpacked=$(mktemp -d)
trap 'rm -rf "$unpacked"' EXIT
tar -xf programs.tar.gz -C "$unpacked"
home=$unpacked/aotiserve
export AOTISERVE_BINARY=$home/bin/aotiserve PYTHONPATH=$unpacked/python PYTHONUNBUFFERED=1

describe_machine() {
  "$AOTISERVE_BINARY" --version
  nvidia-smi --query-gpu=name,driver_version,memory.total --format=csv || true
  echo "$(nproc) cores"
}

# Exit status 5 means that the flags left no test.
run_pytest() { python3 -m pytest tests/e2e/gpu --verbose --tb=short "$@" || (($? == 5)); }

run_tests() {
  local status=0
  run_pytest -m "not slow and not alone" --numprocesses=auto --maxprocesses=8 "$@" || status=1
  run_pytest -m alone "$@" || status=1
  return $status
}

run_bench() {
  python3 -m bench.compare "$home/bin" "$home/lib" --device=cuda --experiments=gpu \
    --out="$results" "$@"
}

run_hub() {
  local status=0
  python3 -m bench.hub "$home/bin" "$@" || status=1
  python3 -m pytest tests/e2e/test_gpu_hub.py --verbose --tb=short -m gpu || status=1
  return $status
}

{
  describe_machine
  "run_$1" "${@:3}"
} 2>&1 | tee "$results/$1.log"
