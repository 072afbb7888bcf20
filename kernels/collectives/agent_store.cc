#include "kernels/collectives/agent_store.h"

#include "libs/base/status.h"

namespace stoker::kernels {
namespace {

// A query is one of these bytes and then its operands. The first on a connection is kValidate.
enum class Query : uint8_t { kValidate = 0, kSet = 1, kGet = 3, kWait = 6 };
constexpr uint32_t kValidationNumber = 0x3C85F7CE;

// Sends `before`, and returns once the store has the key.
absl::StatusOr<Socket> AwaitKey(const Address& store, absl::Duration patience, std::string_view key,
                                const std::string& before = "") {
  ASSIGN_OR_RETURN(Socket socket, Socket::Dial(store, patience));
  RETURN_IF_ERROR(socket.Send(Packed(Query::kValidate) + Packed(kValidationNumber) + before +
                              Packed(Query::kWait) + Packed(uint64_t{1}) + Framed(key)));
  RETURN_IF_ERROR(socket.Receive<uint8_t>());
  return socket;
}

}  // namespace

absl::Status SetInAgentStore(const Address& store, absl::Duration patience, std::string_view key,
                             std::string_view value) {
  return AwaitKey(store, patience, key, Packed(Query::kSet) + Framed(key) + Framed(value)).status();
}

absl::StatusOr<std::string> GetFromAgentStore(const Address& store, absl::Duration patience,
                                              std::string_view key) {
  ASSIGN_OR_RETURN(const Socket socket, AwaitKey(store, patience, key));
  RETURN_IF_ERROR(socket.Send(Packed(Query::kGet) + Framed(key)));
  return socket.ReceiveFramed();
}

}  // namespace stoker::kernels
