add_library(aotiserve_serving INTERFACE)
target_link_libraries(aotiserve_serving INTERFACE aotiserve_request)

foreach(kind compiled exported pipeline python sequence)
  add_subdirectory(${kind})
endforeach()
