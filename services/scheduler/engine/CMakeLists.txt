stoker_library(scheduler_engine SOURCES engine.cc DEPS stoker::monitoring stoker::scheduler_leader)
