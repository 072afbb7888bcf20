stoker_library(scheduler_api
  SOURCES
    cluster_service.cc file_service.cc job_service.cc journals.cc metrics.cc node_service.cc
    server.cc store_service.cc submission.cc worker_hub.cc worker_service.cc
  DEPS
    stoker::metrics_file stoker::rpc stoker::scheduler_engine stoker::scheduler_files
    stoker::scheduler_store gRPC::grpc++_reflection)
