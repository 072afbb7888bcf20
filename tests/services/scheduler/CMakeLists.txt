add_subdirectory(store)

stoker_test(scheduler SOURCES cluster_test.cc sim_cluster.cc DEPS stoker::scheduler_cluster)
