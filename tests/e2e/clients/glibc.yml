# perf_analyzer's wheel needs a newer glibc than many systems have.
channels:
  - conda-forge
dependencies:
  - sysroot_linux-64=2.39
