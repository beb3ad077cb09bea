aotiserve_library(base SOURCES alarm.cc disk_cache.cc hash.cc resources.cc USES OpenSSL::Crypto)

# glibc's malloc keeps a heap for each thread, and faults a large model's activations in on each run.
if(NOT AOTISERVE_SANITIZE)
  find_library(TCMALLOC tcmalloc_minimal REQUIRED)
  target_link_libraries(aotiserve_base PRIVATE ${TCMALLOC})
  set_property(SOURCE resources.cc PROPERTY COMPILE_DEFINITIONS AOTISERVE_TCMALLOC)
endif()
