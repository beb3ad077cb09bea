#!/usr/bin/env bash
# rehearse.sh KIT: runs each of the kit's commands from a copy of it, with a Python that has only
# what the kit may expect. On a machine with no GPU they run on the stand-in.
set -euo pipefail
tools=$(realpath build/tools)
machine=$(mktemp -d)
trap 'rm -rf "$machine"' EXIT
cp -r "$1" "$machine/kit"
cp -rL build/stand_in "$machine/stand_in"
ln -sf libcuda.so.1 "$machine/stand_in/libnvidia-ml.so.1"

python=$(scripts/environment.sh conda tests/gpu_kit/machine.yml)/bin/python
torch=$(tar -xOf "$1/programs.tar.gz" aotiserve/torch_version)
uv venv --quiet --python "$python" "$machine/python"
uv pip install --quiet --python "$machine/python/bin/python" "torch==$torch" pytest grpcio

rehearse() {
  env -i HOME="$machine" PATH="$machine/python/bin:/usr/bin:/bin" \
    STAND_IN_FOLDER="$machine/stand_in" STAND_IN_TOOLKIT="$tools/targets/x86_64-linux" \
    "$machine/kit/run" "$1" build/gpu-kit-results
}

rehearse tests
rehearse bench
uv pip install --quiet --python "$machine/python/bin/python" "torch==$torch" \
  --requirement tests/gpu_kit/hub.txt
rehearse hub
