#!/usr/bin/env bash
# from_archive.sh ARCHIVE [FLAGS]: runs the comparison from the archive of `make package`, on a
# machine that has no toolchain of ours. Its python3 needs numpy, grpcio and the archive's release
# of torch, with the compilers that an export takes.
set -euo pipefail
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
tar -xf "$1" -C "$folder"
home=$folder/aotiserve
cd "$(dirname "$0")/.."
PYTHONPATH=$home/python python3 -m bench.compare "$home/bin" "$home/lib" "${@:2}"
