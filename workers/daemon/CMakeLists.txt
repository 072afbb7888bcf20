add_subdirectory(devices)
add_subdirectory(roster)
add_subdirectory(share)
add_subdirectory(supervisor)

stoker_program(stoker-worker
  SOURCES identity.cc main.cc metrics.cc served_store.cc session.cc worker.cc
  DEPS stoker::devices stoker::monitoring stoker::rpc stoker::share)
