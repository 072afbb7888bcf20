stoker_library(scheduler_leader SOURCES leader.cc requests.cc DEPS stoker::scheduler_cluster)
