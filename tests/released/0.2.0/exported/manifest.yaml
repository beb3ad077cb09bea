# Written by `aotiserve export` for the task embedding.
# From tiny.
# Compiled by torch 2.16.0+cu132 for cpu, in float32.

server: {http_port: 8000}

models:
  # Clients call this pipeline. The other entries are its steps.
  - name: tiny
    steps:
      - tiny-tokenize
      # Texts run in groups of similar length, so a long one does not pad the rest.
      - {model: tiny-model, lengths: token_count}
    outputs: [embedding, token_count]

  # Turns text into tokens, and cuts it after 40 of them.
  - name: tiny-tokenize
    python: steps.py:Tokenize
    files: [tokenizer.json, steps.json]
    instances: 1  # Worker processes.
    max_run_time: 1m
    dims: {n: [1, 2048]}  # The rows in one request.
    inputs:
      text: {dtype: string, shape: [n]}
      prompt_name: {dtype: string, shape: [], default: ""}
      text_format: {dtype: string, shape: [], default: ""}
    outputs:
      input_ids: {dtype: int64, shape: [n, length]}
      attention_mask: {dtype: int64, shape: [n, length]}
      token_count: {dtype: int64, shape: [n]}

  # The compiled model.
  - name: tiny-model
    path: model.pt2
    batching:
      max_batch_size: 64  # Rows. It was compiled for no more.
      max_batch_tokens: 1024  # Rows times length.
    inputs:
      input_ids: {pad: 1}
      attention_mask: {pad: 0, range: [0, 1]}
