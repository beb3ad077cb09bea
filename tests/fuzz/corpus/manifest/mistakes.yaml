models: &m
  - {name: a, path: a, <<: *m}
  - {nam: "\e", path: [], instances: 1e99}
