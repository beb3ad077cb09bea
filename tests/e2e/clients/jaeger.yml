channels:
  - conda-forge
dependencies:
  - jaeger-all-in-one=1.31
