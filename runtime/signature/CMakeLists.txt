aotiserve_library(signature
  SOURCES declared.cc equations.cc formula.cc formula_parser.cc inputs.cc naming.cc outputs.cc
          shape_solver.cc signature.cc strides.cc ties.cc validate.cc widen.cc
  USES aotiserve_package)
