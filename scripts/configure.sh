#!/usr/bin/env bash
# configure.sh FOLDER SANITIZERS CUDA [OPTIONS...]: configures a build against build/tools and
# build/env, unless it is already configured so. OPTIONS go to CMake, and win over ours.
set -euo pipefail
folder=$1
tools=$(realpath build/tools)
torch=$(realpath build/env/lib/python3.*/site-packages/torch)

compiler=g++
[[ $2 != *fuzzer* ]] || compiler=clang++-22

options=(
  -G Ninja
  -DCMAKE_BUILD_TYPE=Release
  -DCMAKE_CXX_COMPILER="$tools/bin/$compiler"
  -DCMAKE_AR="$tools/bin/x86_64-conda-linux-gnu-ar"
  -DCMAKE_RANLIB="$tools/bin/x86_64-conda-linux-gnu-ranlib"
  -DCMAKE_CXX_COMPILER_LAUNCHER=ccache
  -DCMAKE_LINKER_TYPE=MOLD
  -DCMAKE_PREFIX_PATH="$tools"
  -DCMAKE_BUILD_RPATH="$tools/lib"
  -DTORCH_ROOT="$torch"
  -DAOTISERVE_SANITIZE="$2"
  -DAOTISERVE_CUDA="$3"
  "${@:4}"
)
if [[ ! -e $folder/options || $(<"$folder/options") != "${options[*]}" ]]; then
  cmake --fresh --log-level=WARNING -S . -B "$folder" "${options[@]}"
  echo "${options[*]}" >"$folder/options"
fi
