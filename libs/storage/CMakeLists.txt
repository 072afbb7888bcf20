add_subdirectory(s3)

stoker_library(storage
  SOURCES
    folder_store.cc journal.cc manifest.cc object_cache.cc object_store.cc s3_store.cc
    stored_checkpoint.cc stored_folder.cc
  DEPS stoker::base stoker::model_proto stoker::s3)
