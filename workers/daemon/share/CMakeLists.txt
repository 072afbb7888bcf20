stoker_library(share
  SOURCES
    committer.cc environment.cc folder.cc folder_watch.cc hub_cache.cc job_files.cc
    kept_checkpoints.cc local_share.cc orders.cc prepare.cc progress.cc replica.cc restored.cc
    snapshot.cc uploader.cc
  DEPS
    stoker::devices stoker::hub stoker::metrics_file stoker::roster stoker::spec stoker::storage
    stoker::supervisor)
target_link_libraries(stoker_share PRIVATE nlohmann_json::nlohmann_json)
