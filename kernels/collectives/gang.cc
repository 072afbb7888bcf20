#include "kernels/collectives/gang.h"

#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>

#include "libs/base/status.h"

namespace stoker::kernels {
namespace {

// The address of this rank's end of its links. A rank beside rank 0 may have come through loopback,
// where MASTER_ADDR is a name; then it takes the address by which other hosts came.
absl::StatusOr<std::string> OwnAddress(int rank, const std::vector<Link>& links) {
  Address own{"127.0.0.1"};
  for (const Link& link : links) {
    if (own.IsLoopback()) own = link.socket.LocalAddress();
  }
  for (const auto& [peer, socket] : links) {
    if (rank == 0) {
      if (!socket.Send(Framed(own.host)).ok()) return LostRank(peer);
      continue;
    }
    const absl::StatusOr<std::string> hub = socket.ReceiveFramed();
    if (!hub.ok()) return LostRank(peer, hub.status());
    if (own.IsLoopback()) return *hub;
  }
  return own.host;
}

// The thread must end before the links close.
std::jthread WatchLinks(const std::vector<Link>& links, Gang::OnLoss on_loss) {
  if (links.empty()) return {};
  File bell(eventfd(0, EFD_CLOEXEC), "eventfd");
  std::vector<pollfd> watched;
  watched.reserve(links.size() + 1);
  for (const Link& link : links) watched.push_back({.fd = link.socket.fd(), .events = POLLRDHUP});
  watched.push_back({.fd = bell.fd(), .events = POLLIN});
  return std::jthread([bell = std::move(bell), watched, first_rank = links[0].rank,
                       on_loss = std::move(on_loss)](const std::stop_token& stop) mutable {
    const std::stop_callback ring(stop, [&] { eventfd_write(bell.fd(), 1); });
    TEMP_FAILURE_RETRY(poll(watched.data(), watched.size(), -1));
    if (stop.stop_requested()) return;
    const auto lost = std::ranges::find_if(watched, [](pollfd each) { return each.revents != 0; });
    on_loss(LostRank(first_rank + (lost - watched.begin())));
  });
}

}  // namespace

absl::StatusOr<std::unique_ptr<Gang>> Gang::Join(const Invitation& invitation, OnLoss on_loss) {
  ASSIGN_OR_RETURN(Links links, Meet(invitation));
  ASSIGN_OR_RETURN(const std::string address, OwnAddress(invitation.rank, links[0]));
  std::jthread watcher = WatchLinks(links[0], std::move(on_loss));
  return std::unique_ptr<Gang>(
      new Gang({invitation.rank, invitation.size, address, invitation.patience}, std::move(links),
               std::move(watcher)));
}

Gang::Gang(const Group::Member& self, Links links, std::jthread watcher)
    : foreground_(self, std::move(links[0])),
      background_(self, std::move(links[1])),
      watcher_(std::move(watcher)) {}

absl::Status Gang::Part() {
  // The watch lasts until all have come, and no rank leaves before every watch has ended.
  RETURN_IF_ERROR(foreground_.Gather(""));
  watcher_ = {};
  return foreground_.Gather("").status();
}

}  // namespace stoker::kernels
