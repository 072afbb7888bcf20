stoker_library(rpc SOURCES leader_watch.cc lookout.cc rpc.cc DEPS stoker::base stoker::grpc_proto)
