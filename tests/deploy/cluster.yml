# An API server without nodes, for `make test-cluster`.
name: aotiserve-cluster
channels:
  - conda-forge
dependencies:
  - kubernetes-server=1.34
  - kubernetes-client=1.34
  - etcd=3.4
