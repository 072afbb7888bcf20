// The part of Client that calls FileService.

#include "libs/storage/manifest.h"
#include "services/cli/client/caller.h"
#include "services/cli/client/client.h"
#include "services/cli/client/interrupt.h"
#include "stoker/v1/file_service.grpc.pb.h"

namespace stoker::cli {
namespace {

constexpr size_t kDigestsPerCall = 10'000;

using FileStub = v1::FileService::Stub;

}  // namespace

absl::StatusOr<std::vector<std::string>> Client::FindMissingInputs(
    const std::vector<std::string>& digests) const {
  std::vector<std::string> missing;
  for (size_t first = 0; first < digests.size(); first += kDigestsPerCall) {
    const auto batch =
        std::span(digests).subspan(first, std::min(kDigestsPerCall, digests.size() - first));
    v1::FindMissingInputsRequest request;
    request.mutable_sha256()->Assign(batch.begin(), batch.end());
    ASSIGN_OR_RETURN(const auto response, caller_->Call(&FileStub::FindMissingInputs, request));
    missing.insert(missing.end(), response.sha256().begin(), response.sha256().end());
  }
  return missing;
}

absl::Status Client::UploadInput(const std::string& sha256, int64_t bytes,
                                 const Pieces& pieces) const {
  return caller_->Persist([&]() -> absl::Status {
    const auto context = caller_->connection().NewContext();
    FileStub stub(caller_->connection().channel());
    v1::UploadInputResponse response;
    const auto writer = stub.UploadInput(context.get(), &response);
    v1::UploadInputRequest piece;
    piece.set_sha256(sha256);
    piece.set_bytes(bytes);
    for (int64_t offset = 0;; offset += std::ssize(piece.data())) {
      ASSIGN_OR_RETURN(*piece.mutable_data(), pieces(offset));
      if (!writer->Write(piece) || piece.data().empty()) break;
    }
    writer->WritesDone();
    return rpc::FromGrpc(writer->Finish());
  });
}

absl::Status Client::Download(int32_t id, const std::string& checkpoint_key, const Path& folder,
                              const std::string& subfolder) const {
  v1::DownloadFilesRequest request;
  request.set_job_id(id);
  request.set_checkpoint_key(checkpoint_key);
  request.set_subfolder(subfolder);
  return caller_->Persist([&]() -> absl::Status {
    RETURN_IF_ERROR(RemoveAll(folder));
    std::unique_ptr<storage::FileWriter> file;
    const auto finish_file = [&] { return file != nullptr ? file->Finish() : absl::OkStatus(); };
    const auto take = [&](const v1::DownloadFilesResponse& part) -> absl::Status {
      if (DeferredInterrupt::IsPending()) return absl::CancelledError();
      if (part.has_data() && file != nullptr) return file->Write(part.data());
      RETURN_IF_ERROR(finish_file());
      ASSIGN_OR_RETURN(file, storage::FileWriter::Create(folder, part.file()));
      return absl::OkStatus();
    };
    RETURN_IF_ERROR(caller_->TryStream(&FileStub::DownloadFiles, request, take));
    return finish_file();
  });
}

}  // namespace stoker::cli
