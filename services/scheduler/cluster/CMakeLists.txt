stoker_library(scheduler_cluster
  SOURCES attempts.cc checkpoints.cc cluster.cc endings.cc nodes.cc orders.cc recovery.cc
  DEPS stoker::scheduler_policy stoker::spec)
