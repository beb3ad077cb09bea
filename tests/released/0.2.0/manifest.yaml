# Every key of release 0.2.0.
server:
  host: 127.0.0.1
  grpc_port: 8001
  metrics_port: 8002
  health_port: 0
  tls: {certificate: tls.pem, key: tls.key, client_ca: tls.pem}
  shutdown_delay: 0s
  drain_timeout: 10s
  max_connection_age: 1h
  max_message_size: 1MiB
  max_tensors: 16
  max_rank: 8
  max_output_size: 16MiB
  max_queue_bytes: 1GiB
  max_concurrent_streams: 100
x-padded: &padded {pad: 0}
models:
  - name: tuned
    path: model.pt2
    version: 3
    model: model
    device: cpu
    instances: 2
    threads: 1
    tf32: false
    isolation: process
    max_run_time: 1m
    core_files: false
    batching:
      enabled: true
      max_batch_size: 8
      max_delay: 500us
      max_queue: 50
      max_queue_bytes: 1MiB
    dims: {length: [1, 64]}
    inputs:
      ids: {<<: *padded, name: tokens, dtype: int64, shape: [batch, length], range: [0, 49]}
      mask: *padded
    outputs:
      output_0: {name: pooled, dtype: float32, shape: [batch, 4]}
    sample: sample.npz
    op_libraries: [operators.so]
  - name: plain
    path: model.pt2
    device: ~
    batching: off
