stoker_test(state_store SOURCES state_store_test.cc DEPS stoker::scheduler_store)
