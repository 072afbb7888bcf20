stoker_library(cli_client
  SOURCES
    access_calls.cc caller.cc client.cc cluster_calls.cc console.cc exec_call.cc file_calls.cc
    home.cc interrupt.cc job_calls.cc login.cc terminal_mode.cc
  DEPS stoker::base stoker::rpc stoker::spec stoker::storage stoker::tls
    nlohmann_json::nlohmann_json)
