#!/usr/bin/env bash
# Prints deploy/kubernetes.yaml: the chart with its default values.
set -euo pipefail
cd "$(dirname "$0")/.."
helm=$(scripts/environment.sh conda tests/deploy/helm.yml)/bin/helm

cat <<'END'
# Serves the volume claim "models". Set the image first.
# `make manifests` writes this file from deploy/chart.
END
"$helm" template aotiserve deploy/chart --kubeconfig /dev/null | sed '/^# Source: /d; /^$/d'
