stoker_library(scheduler_policy
  SOURCES admission.cc placement.cc policy.cc resources.cc
  DEPS stoker::base stoker::model_proto stoker::plan)
