aotiserve_library(tensor
  SOURCES compare.cc dtype.cc resize.cc tensor.cc text_tensor.cc
  USES aotiserve_config utf8_range::utf8_validity)
