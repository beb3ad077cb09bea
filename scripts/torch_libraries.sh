#!/usr/bin/env bash
# torch_libraries.sh ON|OFF FOLDER: copies what the server needs of build/env's torch, with or
# without CUDA. Torch's libraries look for CUDA's in ../../nvidia, so the wheels' layout stays.
set -euo pipefail
mkdir -p "$2"
folder=$(realpath "$2")
cd build/env/lib/python3.*/site-packages

if [[ $1 == ON ]]; then
  libraries=(torch/lib/*.so* nvidia/*/lib/*.so*)
else
  # The CUDA wheel's CPU library names two of CUDA's small ones.
  libraries=(torch/lib/lib{torch,torch_cpu,c10}.so torch/lib/libgomp* nvidia/*/lib/libcu{dart,pti}.so*)
fi
cp --dereference --parents torch/version.py "${libraries[@]}" torch-*.dist-info/licenses/LICENSE "$folder"
find nvidia*.dist-info -iname 'license*' -type f -exec cp --parents {} "$folder" \;
rm -f "$folder/torch/lib/libtorch_python.so"
[[ $1 == ON ]] || patchelf --remove-needed libtorch_cuda.so "$folder/torch/lib/libtorch.so"
