stoker_library(trainer_checkpoint
  SOURCES
    byte_tokenizer.cc checkpoint.cc disk.cc history.cc hugging_face.cc hugging_face_tensors.cc
    keeper.cc manifest.cc safetensors.cc saver.cc state_reader.cc stored_decoder.cc
  DEPS stoker::collectives stoker::plan)
target_link_libraries(stoker_trainer_checkpoint
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::xxhash stoker::spec)
