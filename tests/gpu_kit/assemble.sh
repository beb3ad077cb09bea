#!/usr/bin/env bash
# assemble.sh KIT PROGRAMS...: fills the folder KIT with what `run` needs on a machine with a GPU.
set -euo pipefail
kit=$1
most_mib=64
staging=$(mktemp -d)
trap 'rm -rf "$staging"' EXIT

archive=$(python scripts/package.py --no-tracing kit "${@:2}" | cut -d: -f1)
tar -xf "$archive" -C "$staging"
rm "$archive"
uv pip install --quiet --python-version 3.12 --python-platform x86_64-manylinux_2_28 --no-deps \
  --python build/env/bin/python --target "$staging/python" --requirement tests/gpu_kit/bundled.txt
cp -r build/python/aotiserve build/python/aotiserve-*.dist-info "$staging/python"

rm -rf "$kit"
mkdir -p "$kit"
tar -czf "$kit/programs.tar.gz" -C "$staging" aotiserve python
tar -c --exclude=__pycache__ bench examples tests pyproject.toml | tar -x -C "$kit"
cp tests/gpu_kit/run.sh "$kit/run"

mib=$(du --summarize --block-size=1M "$kit" | cut -f1)
echo "$kit: $mib MiB, of at most $most_mib"
((mib < most_mib))
