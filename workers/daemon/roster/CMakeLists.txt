stoker_library(roster SOURCES checkpoint_queue.cc roster.cc DEPS stoker::base stoker::model_proto)
