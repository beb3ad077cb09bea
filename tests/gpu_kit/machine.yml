# The Python of the machine that the kit is for.
channels:
  - conda-forge
dependencies:
  - python=3.12
