aotiserve_library(lifecycle
  SOURCES checksums.cc fingerprint.cc loader.cc reconciler.cc registry.cc side_by_side.cc
          signature_change.cc
  USES aotiserve_serving)
