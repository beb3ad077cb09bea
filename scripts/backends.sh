#!/usr/bin/env bash
# backends.sh FOLDER TORCH_VERSION CUDA: builds the backend modules for another release of torch.
set -euo pipefail
alone=$(scripts/environment.sh torch "$2")
torch=$(realpath "$alone"/lib/python3.*/site-packages/torch)
# That torch comes without NVIDIA's wheels, of which only headers are needed.
nvidia=$(realpath build/env/lib/python3.*/site-packages)/nvidia

scripts/configure.sh "$1" "" "$3" -DTORCH_ROOT="$torch" -DNVIDIA_ROOT="$nvidia"
cmake --build "$1" --target torch_backend
