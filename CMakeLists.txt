cmake_minimum_required(VERSION 3.25)
project(aotiserve VERSION 0.3.0 LANGUAGES CXX)

option(BUILD_TESTING "Build the unit tests and benchmarks" ON)
option(AOTISERVE_CUDA "Serve CUDA packages too, if torch can" ON)
set(AOTISERVE_SANITIZE "" CACHE STRING "Sanitizers for our own code, as -fsanitize takes them")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# Otherwise -pthread appears only when a folder is configured again, and ccache misses everything.
set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)
find_package(absl 20260526 CONFIG REQUIRED)
find_package(CLI11 CONFIG REQUIRED)
find_package(Protobuf CONFIG REQUIRED)
find_package(gRPC CONFIG REQUIRED)
find_package(libzip CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(opentelemetry-cpp CONFIG REQUIRED COMPONENTS exporters_otlp_http exporters_zipkin)
find_package(prometheus-cpp CONFIG REQUIRED)
find_package(re2 CONFIG REQUIRED)
find_package(simdjson CONFIG REQUIRED)
find_package(utf8_range CONFIG REQUIRED)
find_package(yaml-cpp CONFIG REQUIRED)
find_package(ZLIB REQUIRED)
include(cmake/TorchWheel.cmake)

# Boost's headers come without a CMake package.
find_path(BOOST_INCLUDE_DIR boost/asio.hpp REQUIRED)
add_library(Boost::headers INTERFACE IMPORTED)
target_include_directories(Boost::headers INTERFACE ${BOOST_INCLUDE_DIR})

# Torch 2.11 exports a std::filesystem::remove_all that crashes, so libstdc++ must come before it.
add_link_options("LINKER:--push-state,--no-as-needed,-lstdc++,--pop-state")

if(AOTISERVE_SANITIZE)
  add_compile_options(
    -fsanitize=${AOTISERVE_SANITIZE} -fno-sanitize-recover=all -O1 -g1 -fno-omit-frame-pointer
    # With these checks, GCC cannot compile Abseil's hash tables.
    $<$<CXX_COMPILER_ID:GNU>:-fno-sanitize=null,nonnull-attribute,returns-nonnull-attribute>)
  add_compile_definitions(NDEBUG_SANITIZER)  # Keeps their layout that of the prebuilt libraries.
  add_link_options(-fsanitize=${AOTISERVE_SANITIZE})
endif()

add_library(aotiserve_warnings INTERFACE)
target_include_directories(aotiserve_warnings INTERFACE ${PROJECT_SOURCE_DIR})
target_compile_options(aotiserve_warnings INTERFACE
  -fno-semantic-interposition -Wall -Wextra -Wshadow -Werror -Wno-missing-field-initializers
  $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)  # It misreads optionals at -O3.

# What every target of ours links: the include root, the warnings and the vocabulary types.
add_library(aotiserve_common INTERFACE)
target_compile_definitions(aotiserve_common INTERFACE ABSL_DEFINE_UNQUALIFIED_STATUS_MACROS)
target_link_libraries(aotiserve_common INTERFACE
  aotiserve_warnings Threads::Threads absl::cleanup absl::flat_hash_map absl::log absl::status_macros
  absl::statusor absl::str_format absl::strings absl::time)

# A third of a compile goes on these headers. scripts/tidy.py reads the sources without them, so it
# finds an include that is missing.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  set(AOTISERVE_COMMON_HEADERS
    <algorithm> <condition_variable> <filesystem> <functional> <future> <map> <ranges> <set>
    <absl/container/flat_hash_map.h> <absl/container/inlined_vector.h> <absl/log/log.h>
    <absl/status/status_macros.h> <absl/status/statusor.h> <absl/strings/str_join.h>)
  file(GENERATE OUTPUT empty.cc CONTENT "")
  add_library(aotiserve_headers OBJECT ${PROJECT_BINARY_DIR}/empty.cc)
  target_link_libraries(aotiserve_headers PRIVATE aotiserve_common)
  target_precompile_headers(aotiserve_headers PRIVATE ${AOTISERVE_COMMON_HEADERS})
endif()

# aotiserve_library(NAME SOURCES ... [USES ...]) defines the target of one folder.
function(aotiserve_library name)
  cmake_parse_arguments(ARG "" "" "SOURCES;USES" ${ARGN})
  add_library(aotiserve_${name} STATIC ${ARG_SOURCES})
  target_link_libraries(aotiserve_${name} PUBLIC aotiserve_common ${ARG_USES})
  if(TARGET aotiserve_headers)
    target_precompile_headers(aotiserve_${name} REUSE_FROM aotiserve_headers)
  endif()
endfunction()

add_subdirectory(proto)
add_subdirectory(config)
foreach(folder base telemetry tensor package signature request executor batching probing serving
    tuning lifecycle)
  add_subdirectory(runtime/${folder})
endforeach()
add_subdirectory(server)
if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(tests/unit)
  add_subdirectory(tests/fuzz)
  add_subdirectory(bench)
  add_subdirectory(python/aotiserve/_export/kernels kernels)
  if(TORCH_HAS_CUDA)
    add_subdirectory(tests/stand_in)
  endif()
endif()
