#include "services/scheduler/api/services.h"
#include "stoker/v1/store_service.grpc.pb.h"

namespace stoker::scheduler {
namespace {

class StoreService final : public v1::StoreService::Service {
 public:
  explicit StoreService(const Backend& backend) : backend_(backend) {}

  grpc::Status PutObject(grpc::ServerContext* context,
                         grpc::ServerReader<v1::PutObjectRequest>* reader,
                         v1::PutObjectResponse* /*response*/) override {
    return Serve(backend_, context, [&]() -> absl::Status {
      v1::PutObjectRequest piece;
      reader->Read(&piece);
      const v1::ObjectName name = piece.name();
      ASSIGN_OR_RETURN(const Stores::Store store, backend_.stores.Named(name.store_uri()));
      if (!name.key().starts_with("jobs/")) return Invalid("a worker writes only below `jobs/`");
      const auto source = [&]() -> absl::StatusOr<std::string> {
        while (piece.data().empty() && !piece.is_last()) {
          if (!reader->Read(&piece)) return absl::CancelledError("the upload was cut off");
        }
        return std::exchange(*piece.mutable_data(), "");
      };
      return store->Put(name.key(), source, /*expected_bytes=*/0);
    });
  }

  grpc::Status GetObject(grpc::ServerContext* context, const v1::GetObjectRequest* request,
                         grpc::ServerWriter<v1::GetObjectResponse>* writer) override {
    return Serve(backend_, context, [&]() -> absl::Status {
      ASSIGN_OR_RETURN(const Stores::Store store,
                       backend_.stores.Named(request->name().store_uri()));
      v1::GetObjectResponse piece;
      return store->Get(request->name().key(), request->offset(), [&](std::string_view data) {
        piece.set_data(data.data(), data.size());
        return Send(writer, piece);
      });
    });
  }

  grpc::Status StatObject(grpc::ServerContext* context, const v1::StatObjectRequest* request,
                          v1::StatObjectResponse* response) override {
    return Serve(backend_, context, [&]() -> absl::Status {
      ASSIGN_OR_RETURN(const Stores::Store store,
                       backend_.stores.Named(request->name().store_uri()));
      ASSIGN_OR_RETURN(const int64_t bytes, store->Size(request->name().key()));
      response->set_bytes(bytes);
      return absl::OkStatus();
    });
  }

  grpc::Status ListObjects(grpc::ServerContext* context, const v1::ListObjectsRequest* request,
                           grpc::ServerWriter<v1::ListObjectsResponse>* writer) override {
    return Serve(backend_, context, [&]() -> absl::Status {
      ASSIGN_OR_RETURN(const Stores::Store store,
                       backend_.stores.Named(request->name().store_uri()));
      ASSIGN_OR_RETURN(const std::vector<std::string> names, store->List(request->name().key()));
      v1::ListObjectsResponse member;
      for (const std::string& name : names) {
        member.set_name(name);
        RETURN_IF_ERROR(Send(writer, member));
      }
      return absl::OkStatus();
    });
  }

 private:
  const Backend& backend_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewStoreService(const Backend& backend) {
  return std::make_unique<StoreService>(backend);
}

}  // namespace stoker::scheduler
