#include "libs/rpc/leader_watch.h"

#include <fmt/format.h>
#include <grpcpp/client_context.h>
#include <netdb.h>

#include <algorithm>

#include "libs/base/status.h"

namespace stoker::rpc {
namespace {

constexpr absl::Duration kResolveEvery = absl::Seconds(10);
constexpr absl::Duration kResolveWithNoLeaderEvery = absl::Seconds(1);

std::string HostAndPort(const std::string& host, int port) {
  return fmt::format("{}:{}", host.find(':') == std::string::npos ? host : "[" + host + "]", port);
}

absl::Status LookUp(const Address& name, std::set<std::string>& addresses) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int error = getaddrinfo(name.host.c_str(), nullptr, &hints, &first); error != 0) {
    return Unavailable("{}: {}", name.host, gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);
  for (const addrinfo* each = first; each != nullptr; each = each->ai_next) {
    std::array<char, NI_MAXHOST> host{};
    getnameinfo(each->ai_addr, each->ai_addrlen, host.data(), host.size(), nullptr, 0,
                NI_NUMERICHOST);
    addresses.insert(HostAndPort(host.data(), name.port));
  }
  return absl::OkStatus();
}

}  // namespace

LeaderWatch::LeaderWatch(std::vector<Address> names,
                         std::function<Channel(const std::string&)> dial)
    : names_(std::move(names)),
      dial_(std::move(dial)),
      leader_(HostAndPort(names_.front().host, names_.front().port)),
      channel_(dial_(leader_)) {
  resolver_ = std::jthread([this](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      Resolve();
      Bell().Await(kResolveWithNoLeaderEvery, stop);
      if (AwaitLeader(absl::ZeroDuration(), stop).ok()) leader_lost_.Await(kResolveEvery, stop);
    }
  });
}

void LeaderWatch::Resolve() {
  std::set<std::string> addresses;
  absl::Status resolved;
  for (const Address& name : names_) resolved.Update(LookUp(name, addresses));
  {
    const std::lock_guard lock(mutex_);
    resolved_ = resolved;
    // One that still answers is kept, so a failure of DNS alone disturbs nothing.
    std::erase_if(schedulers_, [&](const auto& entry) {
      return !addresses.contains(entry.first) && !entry.second.leads.ok();
    });
    for (const std::string& address : addresses) {
      if (schedulers_.contains(address)) continue;
      const Channel& channel = schedulers_[address].channel = dial_(address);
      lookouts_.try_emplace(address, channel, std::bind_front(&LeaderWatch::Hear, this, address));
    }
    for (const auto& [address, scheduler] : schedulers_) addresses.insert(address);
    changed_.notify_all();
  }
  std::erase_if(lookouts_, [&](const auto& entry) { return !addresses.contains(entry.first); });
}

void LeaderWatch::Hear(const std::string& address, const absl::StatusOr<bool>& leads) {
  const std::lock_guard lock(mutex_);
  const auto speaker = schedulers_.find(address);
  if (speaker == schedulers_.end()) return;
  speaker->second.leads = leads;
  if (leads.ok()) speaker->second.said_at = ++heard_;

  const auto& [newest, scheduler] = *std::ranges::max_element(schedulers_, {}, [](const auto& e) {
    return e.second.leads.value_or(false) ? e.second.said_at : 0;
  });
  if (!scheduler.leads.value_or(false)) {
    leader_lost_.Ring();
  } else {
    channel_ = scheduler.channel;
    if (std::exchange(leader_, newest) != newest) {
      for (const auto& weak : std::exchange(calls_, {})) {
        if (const auto call = weak.lock()) call->TryCancel();
      }
    }
  }
  changed_.notify_all();
}

bool LeaderWatch::HasLeader() const {
  const auto found = schedulers_.find(leader_);
  return found != schedulers_.end() && found->second.leads.value_or(false);
}

absl::Status LeaderWatch::AwaitLeader(absl::Duration timeout, const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  const auto has_leader = [this] { return HasLeader(); };
  if (changed_.wait_for(lock, stop, absl::ToChronoNanoseconds(timeout), has_leader)) {
    return absl::OkStatus();
  }
  std::set<std::string> causes;
  if (!resolved_.ok()) causes.insert(MessageOf(resolved_));
  for (const auto& [address, scheduler] : schedulers_) {
    const absl::Status& status = scheduler.leads.status();
    causes.insert(status.ok()               ? address + " does not lead"
                  : absl::IsUnknown(status) ? "no answer"
                                            : MessageOf(status));
  }
  return Unavailable("{}", fmt::join(causes, "; "));
}

bool LeaderWatch::HasFoundNobody() {
  const std::lock_guard lock(mutex_);
  const auto has_failed = [](const auto& entry) {
    return absl::IsUnavailable(entry.second.leads.status());
  };
  return heard_ == 0 && !absl::IsUnknown(resolved_) && std::ranges::all_of(schedulers_, has_failed);
}

std::string LeaderWatch::leader() {
  const std::lock_guard lock(mutex_);
  return leader_;
}

LeaderWatch::Channel LeaderWatch::channel() {
  const std::lock_guard lock(mutex_);
  return channel_;
}

void LeaderWatch::CancelOnNewLeader(const std::shared_ptr<grpc::ClientContext>& call) {
  const std::lock_guard lock(mutex_);
  calls_.remove_if([](const auto& weak) { return weak.expired(); });
  calls_.push_back(call);
}

}  // namespace stoker::rpc
