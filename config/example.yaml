# `make run` serves this manifest. docs/reference/manifest.md lists every key.
server:
  host: 127.0.0.1
  http_port: 8000
  grpc_port: 8001
  metrics_port: 8002

models:
  # Only name and path are required: inputs and outputs are read from the package.
  - name: mlp
    path: ../build/models/mlp.pt2 # relative to this file
    batching:
      max_batch_size: 64 # rows; the package's own bound is the default
      max_delay: 0ms # how long a request may wait for others to join it
      max_queue: 1024 # requests that may wait
