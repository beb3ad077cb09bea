add_executable(aotiserve
  check.cc inspect.cc main.cc pick_package.cc platforms.cc serve.cc table.cc tune.cc)
target_link_libraries(aotiserve PRIVATE aotiserve_grpc aotiserve_routes aotiserve_tuning CLI11::CLI11)
add_dependencies(aotiserve torch_backend tracing)

# The installed program finds torch and the other libraries where the build did.
set(installed aotiserve torch_backend torch_cpu_backend tracing)
set_target_properties(${installed} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS ${installed} DESTINATION libexec/aotiserve)
file(CREATE_LINK ../libexec/aotiserve/aotiserve ${CMAKE_CURRENT_BINARY_DIR}/aotiserve SYMBOLIC)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/aotiserve TYPE BIN)
