#!/usr/bin/env bash
# Installs an environment, without root, and prints its folder.
#
#   environment.sh tools           the compiler and C++ libraries of environment.yml
#   environment.sh python VERSION  that release of torch and the packages of requirements.txt
#   environment.sh torch VERSION   that release of torch alone, to compile against
#   environment.sh conda FILE      the programs of another conda environment file
#   environment.sh pip FILE        the packages of another requirements file, without torch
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

install_conda() {
  if ! command -v micromamba >/dev/null; then
    echo "micromamba is not on PATH. It is one file and needs no root:"
    echo "  https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html"
    exit 1
  fi
  micromamba create --yes --prefix "$2" --file "$1"
}

# OpenTelemetry's package asks for a gRPC that does not limit what it decompresses. Only its gRPC
# exporter uses that, and we do not, so it comes without its dependencies. Its protobuf is ours.
opentelemetry=libopentelemetry-cpp=1.27.0=h3133023_1

install_tools() {
  install_conda environment.yml "$1"
  micromamba install --yes --prefix "$1" --channel conda-forge --no-deps "$opentelemetry"
}

install_pip() {
  local folder=${*: -1}
  "$tools/bin/uv" venv --quiet --python "$tools/bin/python" "$folder"
  "$tools/bin/uv" pip install --python "$folder/bin/python" "${@:1:$#-1}"
}

digest() { cat "$@" | sha256sum | cut -c1-12; }

shopt -s inherit_errexit
tools=$(install_once "$cache/tools-$(digest environment.yml <(echo "$opentelemetry"))" install_tools)
case ${1:-} in
  tools) echo "$tools" ;;
  python)
    install_once "$cache/torch-$2-$(digest environment.yml requirements.txt)" \
      install_pip "torch==$2" --requirement requirements.txt
    ;;
  torch) install_once "$cache/torch-$2-alone-$(digest environment.yml)" install_pip --no-deps "torch==$2" ;;
  conda) install_once "$cache/conda-$(digest "$2")" install_conda "$2" ;;
  pip) install_once "$cache/pip-$(digest environment.yml "$2")" install_pip --requirement "$2" ;;
  *) echo "usage: $0 tools | python VERSION | torch VERSION | conda FILE | pip FILE" >&2 && exit 2 ;;
esac
