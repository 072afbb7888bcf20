stoker_library(scheduler_files SOURCES janitor.cc stores.cc DEPS stoker::spec stoker::storage)
