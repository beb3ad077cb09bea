#!/usr/bin/env bash
# Installs one of the two environments, without root, and prints its folder.
#
#   environment.sh tools           the compiler and C++ libraries of environment.yml
#   environment.sh python VERSION  that release of torch and the packages of requirements.txt
#
# Each lives in the user's cache folder under a digest of what defines it, so clones share them.
set -euo pipefail
cd "$(dirname "$0")/.."
cache=${XDG_CACHE_HOME:-$HOME/.cache}/aotiserve

# Runs `COMMAND... FOLDER` unless an earlier run finished it, then prints the folder.
install_once() {
  local folder=$1
  shift
  mkdir -p "$cache"
  (
    flock 9
    if [[ ! -e $folder/.complete ]]; then
      echo "Installing $folder"
      rm -rf "$folder"
      "$@" "$folder"
      touch "$folder/.complete"
    fi
  ) 9>"$folder.lock" >&2
  echo "$folder"
}

install_tools() {
  if ! command -v micromamba >/dev/null; then
    echo "micromamba is not on PATH. It is one file and needs no root:"
    echo "  https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html"
    exit 1
  fi
  micromamba create --yes --prefix "$1" --file environment.yml
}

install_python() {
  "$tools/bin/uv" venv --quiet --python "$tools/bin/python" "$2"
  "$tools/bin/uv" pip install --python "$2/bin/python" "torch==$1" --requirement requirements.txt
}

digest() { cat "$@" | sha256sum | cut -c1-12; }

shopt -s inherit_errexit
tools=$(install_once "$cache/tools-$(digest environment.yml)" install_tools)
case ${1:-} in
  tools) echo "$tools" ;;
  python) install_once "$cache/torch-$2-$(digest environment.yml requirements.txt)" install_python "$2" ;;
  *) echo "usage: $0 tools | python TORCH_VERSION" >&2 && exit 2 ;;
esac
