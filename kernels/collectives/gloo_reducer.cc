#include "kernels/collectives/gloo_reducer.h"

#include <gloo/allreduce.h>
#include <gloo/rendezvous/context.h>
#include <gloo/transport/tcp/device.h>

#include <array>
#include <condition_variable>
#include <csignal>
#include <map>
#include <mutex>
#include <thread>

#include "kernels/collectives/group.h"
#include "libs/base/command_line.h"
#include "libs/base/status.h"

namespace stoker::kernels {
namespace {

// While they connect, the ranks each set as many keys, and then read those that the others have.
class GatheringStore final : public gloo::rendezvous::Store {
 public:
  explicit GatheringStore(Group& group) : group_(group) {}

  void set(const std::string& key, const std::vector<char>& data) override {
    const auto entries = group_.Gather(key + '\0' + std::string(data.begin(), data.end()));
    failure_ = entries.status();
    if (!failure_.ok()) throw gloo::IoException(MessageOf(failure_));
    for (const std::string& entry : *entries) {
      const size_t end = entry.find('\0');
      values_[entry.substr(0, end)].assign(entry.begin() + end + 1, entry.end());
    }
  }
  std::vector<char> get(const std::string& key) override { return values_.at(key); }
  using Store::wait;
  void wait(const std::vector<std::string>&) override {}

  const absl::Status& failure() const { return failure_; }

 private:
  Group& group_;
  absl::Status failure_;
  std::map<std::string, std::vector<char>> values_;
};

void AddFloats(void* sum, const void* a, const void* b, size_t count) {
#pragma omp simd
  for (size_t i = 0; i < count; ++i) {
    static_cast<float*>(sum)[i] = static_cast<const float*>(a)[i] + static_cast<const float*>(b)[i];
  }
}

class GlooReducer final : public Reducer {
 public:
  explicit GlooReducer(std::shared_ptr<gloo::Context> context)
      : context_(std::move(context)),
        thread_([this](const std::stop_token& stop) { Serve(stop); }) {}

  void StartSum(Tensor x) override {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return started_ - finished_ < queue_.size(); });
    queue_[started_++ % queue_.size()] = x;
    changed_.notify_all();
  }

  absl::Status Finish() override {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return finished_ == started_; });
    return failure_;
  }

 private:
  void Serve(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (changed_.wait(lock, stop, [&] { return finished_ < started_; })) {
      if (failure_.ok()) {
        const Tensor x = queue_[finished_ % queue_.size()];
        lock.unlock();
        const absl::Status summed = Sum(x);
        lock.lock();
        failure_ = summed;
      }
      ++finished_;
      changed_.notify_all();
    }
  }

  absl::Status Sum(Tensor x) const try {
    gloo::AllreduceOptions options(context_);
    options.setAlgorithm(gloo::AllreduceOptions::Algorithm::RING);
    options.setOutput(x.as<float>(), x.elements());
    options.setReduceFunction(AddFloats);
    gloo::allreduce(options);
    return absl::OkStatus();
  } catch (const gloo::IoException& error) {
    return BlamePeer(Unavailable("lost a rank while summing the gradients: {}", error.what()));
  } catch (const std::exception& error) {
    return Internal("cannot sum the gradients: {}", error.what());
  }

  const std::shared_ptr<gloo::Context> context_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::array<Tensor, 64> queue_;
  size_t started_ = 0;
  size_t finished_ = 0;
  absl::Status failure_;
  std::jthread thread_;
};

absl::StatusOr<std::shared_ptr<gloo::transport::Device>> OpenInterface(const std::string& address) {
  const std::string named = GetEnv("GLOO_SOCKET_IFNAME");
  gloo::transport::tcp::attr attributes(named.empty() ? address.c_str() : "");
  attributes.iface = named.substr(0, named.find(','));
  try {
    return gloo::transport::tcp::CreateDevice(attributes);
  } catch (const std::exception& error) {
    return Unavailable(
        "cannot reach the other ranks through {}: {}\n"
        "hint: set GLOO_SOCKET_IFNAME to an interface that `ip address` lists",
        named.empty() ? address : named, error.what());
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<Reducer>> ConnectGloo(Group& group) {
  std::signal(SIGPIPE, SIG_IGN);  // Gloo writes to its sockets with no MSG_NOSIGNAL.
  const Group::Member& self = group.self();
  ASSIGN_OR_RETURN(auto device, OpenInterface(self.address));
  GatheringStore store(group);
  try {
    auto context = std::make_shared<gloo::rendezvous::Context>(self.rank, self.size);
    context->setTimeout(absl::ToChronoMilliseconds(self.patience));
    context->connectFullMesh(store, device);
    return std::make_unique<GlooReducer>(std::move(context));
  } catch (const std::exception& error) {
    RETURN_IF_ERROR(store.failure());
    return Unavailable(
        "cannot connect to the other ranks: {}\n"
        "hint: they must reach each other on any TCP port, through GLOO_SOCKET_IFNAME if it is set",
        error.what());
  }
}

}  // namespace stoker::kernels
