# Renders the chart, for scripts/manifests.sh and the tests.
name: aotiserve-helm
channels:
  - conda-forge
dependencies:
  - kubernetes-helm=4.2
