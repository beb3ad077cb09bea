add_compile_definitions(AOTISERVE_VERSION="${PROJECT_VERSION}")
foreach(folder api net grpc http cli)
  add_subdirectory(${folder})
endforeach()
