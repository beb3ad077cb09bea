# The compiler, C++ libraries and tools. Python packages are in requirements.txt.
name: aotiserve
channels:
  - conda-forge
dependencies:
  # Toolchain
  - gxx=14
  - sysroot_linux-64=2.28  # the oldest glibc that torch's wheels run on
  - _openmp_mutex=*=*_gnu  # torch needs GNU's libgomp.so.1; LLVM's runtime can take that name
  - cmake=4.4
  - ninja=1.13
  - ccache=4.14
  - mold=2.40
  - patchelf=0.19
  - python=3.13
  - uv=0.12
  # Libraries
  - libgrpc=1.83.1  # brings the protobuf, Abseil and RE2 that it was built with
  - libopentelemetry-cpp-headers=1.27.0  # scripts/environment.sh adds the library
  - libcurl=8
  - prometheus-cpp=1.3.0
  - yaml-cpp=0.8.0
  - libzip=1.12
  - nlohmann_json=3.12
  - simdjson=4.6
  - cli11=2.7
  - libboost-headers=1.91  # Asio and Beast
  - zlib=1.3
  - gperftools=2.18  # tcmalloc
  - gtest=1.18
  - cuda-cudart-dev_linux-64=13.0  # headers only: the runtime comes with torch
  - cuda-crt-dev_linux-64=13.0
  # Lint, and the clients that the tests use
  - clang-22  # the built-in headers that clang-tidy reads
  - clang-format=22.1
  - clang-tools=22.1
  - shellcheck=0.11
  - grpcurl=1.9
