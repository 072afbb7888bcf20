#pragma once

#include <string>
#include <vector>

#include "stoker/v1/job_spec.pb.h"

namespace stoker::spec {

// The fields of `train` that name files, so that they can be read or pointed elsewhere.
inline std::vector<std::string*> DataPaths(v1::TrainSpec& train) {
  v1::DataSpec& data = *train.mutable_data();
  std::vector<std::string*> paths(data.mutable_path()->pointer_begin(),
                                  data.mutable_path()->pointer_end());
  if (data.validation().has_path()) paths.push_back(data.mutable_validation()->mutable_path());
  return paths;
}

inline bool IsInS3(const std::string& path) { return path.starts_with("s3://"); }

inline bool IsRelative(const std::string& path) {
  return !path.empty() && path.front() != '/' && !IsInS3(path);
}

// The paths that must travel with the job, and so be among its `inputs`.
inline std::vector<std::string> RelativePaths(v1::JobSpec job) {
  std::vector<std::string> paths = {job.workdir()};
  if (job.has_train()) {
    for (const std::string* path : DataPaths(*job.mutable_train())) paths.push_back(*path);
  }
  std::erase_if(paths, std::not_fn(IsRelative));
  return paths;
}

}  // namespace stoker::spec
