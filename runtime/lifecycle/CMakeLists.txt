aotiserve_library(lifecycle
  SOURCES checksums.cc fingerprint.cc loader.cc lot.cc reconciler.cc registry.cc residents.cc
          side_by_side.cc signature_change.cc waiting_room.cc
  USES aotiserve_serving)
