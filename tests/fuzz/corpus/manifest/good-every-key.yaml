server:
  {host: "::", grpc_port: 1, metrics_port: 2, health_port: 3, max_message_size: 1.5 MiB,
   max_tensors: 9, max_rank: 4, max_output_size: 1GB, max_queue_bytes: 2GiB,
   max_concurrent_streams: 7, tls: {certificate: a.pem, key: ~/a.key, client_ca: /ca.pem}}
x-common: &common {device: [cuda, "cuda:1"], instances: 2, isolation: process, core_files: off, threads: 2, tf32: on}
models:
  - <<: *common
    name: "é"
    path: a.so
    version: 2
    model: m
    max_run_time: 1m30s
    batching: {enabled: on, max_batch_size: 8, max_delay: 2ms, max_queue: 9, max_queue_bytes: 1kB}
    dims: {batch: [1, 64], k: [2, 9]}
    inputs:
      input_0: {name: ids, dtype: int64, shape: [batch, 4*k+1], range: [-1, 30521], pad: 0}
      input_1: {dtype: float16, shape: [batch, k, 3], pad: -.inf}
    outputs: {output_0: {name: logits, shape: [batch, -1]}}
    sample: one.npz
    op_libraries: [ops.so]
