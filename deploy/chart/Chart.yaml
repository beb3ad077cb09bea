apiVersion: v2
name: aotiserve
description: A gRPC and HTTP server for PyTorch AOTInductor packages
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.27.0-0"  # For gRPC probes.
