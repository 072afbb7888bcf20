// Stands in for NCCL between processes that each have an emulated GPU. The unique id names a
// folder, in which each rank leaves its operand of each sum.

#include <sys/stat.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <thread>

#include "kernels/cuda/nccl_library.h"
#include "libs/base/file.h"
#include "libs/base/status.h"
#include "tests/kernels/cuda/emulator/runtime.h"

namespace stoker::kernels::cuda {

struct Nccl::Communicator {
  Path folder;
  int size;
  int rank;
  int64_t sums = 0;
};

namespace {

constexpr auto kInvalidArgument = static_cast<Nccl::Result>(4);

absl::Status Exchange(Nccl::Communicator& ranks, const void* from, std::span<float> to) {
  const auto file = [&](int64_t sum, int rank) {
    return ranks.folder / fmt::format("{}-{}", sum, rank);
  };
  const int64_t sum = ranks.sums++;
  const Path partial = file(-1, ranks.rank);
  std::ofstream(partial).write(static_cast<const char*>(from), to.size_bytes());
  std::filesystem::rename(partial, file(sum, ranks.rank));

  std::ranges::fill(to, 0.0F);
  for (int rank = 0; rank < ranks.size; ++rank) {
    while (!Exists(file(sum, rank))) std::this_thread::sleep_for(std::chrono::microseconds(200));
    ASSIGN_OR_RETURN(const std::string bytes, ReadFile(file(sum, rank)));
    if (bytes.size() != to.size_bytes()) return Internal("the ranks sum unequal counts");
    for (size_t i = 0; i < to.size(); ++i) to[i] += reinterpret_cast<const float*>(bytes.data())[i];
  }
  // Every rank has begun this sum, so all have read the last.
  return RemoveAll(file(sum - 1, ranks.rank));
}

}  // namespace

absl::StatusOr<Nccl> LoadNccl() {
  return Nccl{
      .GetUniqueId =
          [](Nccl::UniqueId* id) {
            const Path pattern = std::filesystem::temp_directory_path() / "nccl-XXXXXX";
            pattern.string().copy(id->bytes, sizeof id->bytes - 1);
            return mkdtemp(id->bytes) != nullptr ? Nccl::kSuccess : kInvalidArgument;
          },
      .CommInitRank =
          [](Nccl::Communicator** communicator, int size, Nccl::UniqueId id, int rank) {
            // NCCL refuses two ranks on one GPU.
            const Path claim = Path(id.bytes) / fmt::format("gpu-{}", emulator::CurrentDevice());
            if (!Exists(id.bytes) || mkdir(claim.c_str(), 0700) != 0) return kInvalidArgument;
            *communicator = new Nccl::Communicator{id.bytes, size, rank};
            return Nccl::kSuccess;
          },
      .AllReduce =
          [](const void* from, void* to, size_t count, Nccl::DataType type,
             Nccl::Operation operation, Nccl::Communicator* ranks, cudaStream_t stream) {
            const emulator::Heap& memory = emulator::DeviceMemory();
            const std::span sums(static_cast<float*>(to), count);
            const bool queued =
                type == Nccl::kFloat32 && operation == Nccl::kSum &&
                memory.Holds(from, sums.size_bytes()) && memory.Holds(to, sums.size_bytes()) &&
                emulator::Enqueue(stream, [=] { return Exchange(*ranks, from, sums); }) ==
                    cudaSuccess;
            return queued ? Nccl::kSuccess : kInvalidArgument;
          },
      .CommGetAsyncError = [](Nccl::Communicator*,
                              Nccl::Result* error) { return *error = Nccl::kSuccess; },
      .CommAbort =
          [](Nccl::Communicator* communicator) {
            delete communicator;
            return Nccl::kSuccess;
          },
      .GetErrorString = [](Nccl::Result) { return "the stand-in refused"; }};
}

}  // namespace stoker::kernels::cuda
