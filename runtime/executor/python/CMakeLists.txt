aotiserve_library(python
  SOURCES interpreter.cc python_executor.cc
  USES aotiserve_signature aotiserve_worker)

# The program carries its runner, so a step's Python needs nothing of ours.
file(READ runner.py runner)
file(CONFIGURE OUTPUT runner.inc CONTENT "R\"runner(@runner@)runner\"\n" @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS runner.py)
target_include_directories(aotiserve_python PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

# In a build folder, steps run with the Python of the environment that holds torch.
cmake_path(SET python NORMALIZE ${TORCH_ROOT}/../../../../bin/python)
if(EXISTS ${python})
  file(CREATE_LINK ${python} ${PROJECT_BINARY_DIR}/python SYMBOLIC)
endif()
