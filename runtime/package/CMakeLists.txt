aotiserve_library(package
  SOURCES archive.cc call_spec.cc data_flow.cc declaration.cc gpu_code.cc
          known_answers.cc npz.cc package.cc platform.cc reductions.cc scratch_folder.cc
          size_condition.cc unpack.cc wrapper_source.cc
  USES aotiserve_tensor libzip::zip nlohmann_json::nlohmann_json)
