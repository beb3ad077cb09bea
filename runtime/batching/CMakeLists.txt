aotiserve_library(batching SOURCES batch_queue.cc batcher.cc gather.cc USES aotiserve_signature)
