#!/bin/sh
# In the archive's bin: starts the program of its own name against an installed torch wheel. That is
# the one in TORCH_ROOT (a site-packages/torch folder), or else the one that python3 would import.
set -eu
self=$(readlink -f "$0")
home=$(dirname "$(dirname "$self")")
wanted=$(cat "$home/torch_version")

find_torch='import importlib.util as u; print(u.find_spec("torch").submodule_search_locations[0])'
torch=${TORCH_ROOT:-$(python3 -c "$find_torch" 2>/dev/null || true)}
found=$(sed -n "s/^__version__ = '\([^+']*\).*/\1/p" "$torch/version.py" 2>/dev/null || true)
if [ "$found" != "$wanted" ]; then
  echo "error: this aotiserve needs torch $wanted, and found ${found:-none}." \
    "Run \`pip install torch==$wanted\`, or set TORCH_ROOT to its site-packages/torch" >&2
  exit 1
fi

export AOTISERVE_USER_LIBRARY_PATH="${LD_LIBRARY_PATH:-}" # For Python steps.
for folder in "$torch"/../nvidia/*/lib "$torch/lib"; do
  LD_LIBRARY_PATH=$folder${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
done
export LD_LIBRARY_PATH
# The usual backend may name CUDA's libraries, which a build such as +cpu lacks.
[ -e "$torch/lib/libtorch_cuda.so" ] || export AOTISERVE_BACKEND="$home/libexec/torch_cpu_backend.so"
exec "$home/libexec/$(basename "$self")" "$@"
