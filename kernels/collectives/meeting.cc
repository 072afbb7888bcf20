#include "kernels/collectives/meeting.h"

#include <fmt/format.h>
#include <poll.h>
#include <sys/resource.h>

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/time/clock.h"
#include "kernels/collectives/agent_store.h"
#include "kernels/collectives/group.h"
#include "libs/base/status.h"

namespace stoker::kernels {
namespace {

constexpr char kPortKey[] = "/stoker/meeting-port";
constexpr absl::Duration kLongestPause = absl::Milliseconds(50);
constexpr absl::Duration kTimeToSayHello = absl::Seconds(2);

// Rank 0 answers with kWelcome, or with kRefusal and then why. A change to what ranks send each
// other takes new numbers.
constexpr uint32_t kHello = 0x57'0C'E4'01;
constexpr uint32_t kWelcome = 0x57'0C'E4'02;
constexpr uint32_t kRefusal = 0x57'0C'E4'03;

struct Hello {
  uint32_t greeting;
  uint32_t rank;
  uint32_t size;
  uint32_t star;
};

// Rank 0 holds two sockets for each rank, and Gloo one more.
void RaiseFileLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

absl::StatusOr<Socket> OpenDoor(const Invitation& invitation) {
  const Address& master = invitation.master;
  absl::StatusOr<Socket> door =
      Socket::Listen({master.host, invitation.through_agent ? 0 : master.port});
  if (!door.ok()) {
    return Unavailable("{}\nhint: MASTER_ADDR must be rank 0's host, and MASTER_PORT free on it",
                       MessageOf(door.status()));
  }
  if (invitation.through_agent) {
    const std::string port = std::to_string(door->LocalAddress().port);
    RETURN_IF_ERROR(Within("cannot use torchrun's store",
                           SetInAgentStore(master, invitation.patience, kPortKey, port)));
  }
  return door;
}

// Returns once someone is at the door.
absl::Status AwaitCaller(const Socket& door, const Links& links, absl::Time deadline) {
  std::vector<pollfd> watched = {{.fd = door.fd(), .events = POLLIN}};
  for (const Link& link : links[0]) {
    watched.push_back({.fd = link.socket.fd(), .events = POLLRDHUP});
  }
  const timespec left = absl::ToTimespec(std::max(deadline - absl::Now(), absl::ZeroDuration()));
  TEMP_FAILURE_RETRY(ppoll(watched.data(), watched.size(), &left, nullptr));
  for (const Link& link : links[0]) {
    if (watched[link.rank].revents != 0) return LostRank(link.rank);
  }
  if (watched[0].revents != 0) return absl::OkStatus();

  std::vector<int> absent;
  for (const Link& link : links[1]) {
    if (link.socket.fd() < 0) absent.push_back(link.rank);
  }
  return BlamePeer(
      Unavailable("gave up waiting for rank {} to start\n"
                  "hint: every rank needs the same MASTER_ADDR, MASTER_PORT and WORLD_SIZE",
                  fmt::join(absent, ", ")));
}

// Why a caller cannot join, or nothing.
std::string Objection(const Hello& hello, const Links& links) {
  if (hello.size != links[0].size() + 1) {
    return fmt::format("its WORLD_SIZE is {}, not {}", links[0].size() + 1, hello.size);
  }
  if (hello.rank == 0 || hello.rank >= hello.size || hello.star >= links.size() ||
      links[hello.star][hello.rank - 1].socket.fd() >= 0) {
    return fmt::format("it has a rank {} already", hello.rank);
  }
  return "";
}

absl::StatusOr<Links> Host(const Invitation& invitation, absl::Time deadline) {
  ASSIGN_OR_RETURN(const Socket door, OpenDoor(invitation));
  Links links;
  for (std::vector<Link>& star : links) {
    for (int rank = 1; rank < invitation.size; ++rank) star.push_back({.rank = rank});
  }
  for (size_t absent = links.size() * links[0].size(); absent > 0;) {
    RETURN_IF_ERROR(AwaitCaller(door, links, deadline));
    ASSIGN_OR_RETURN(Socket caller, door.Accept(kTimeToSayHello));
    const absl::StatusOr<Hello> hello = caller.Receive<Hello>();
    if (!hello.ok() || hello->greeting != kHello) continue;
    // The caller may be of another job, which must not end this one.
    if (const std::string objection = Objection(*hello, links); !objection.empty()) {
      caller.Send(Packed(kRefusal) + Framed(objection)).IgnoreError();
    } else if (caller.Send(Packed(kWelcome)).ok()) {
      caller.SetPatience(invitation.patience);
      links[hello->star][hello->rank - 1].socket = std::move(caller);
      --absent;
    }
  }
  return links;
}

// Refused where trying again cannot help.
absl::StatusOr<Socket> Knock(const Invitation& invitation, uint32_t star) {
  Address door = invitation.master;
  if (invitation.through_agent) {
    // After a restart this is the old port, which is closed, until rank 0 has started.
    ASSIGN_OR_RETURN(const std::string port,
                     GetFromAgentStore(invitation.master, invitation.patience, kPortKey));
    if (!absl::SimpleAtoi(port, &door.port)) return Unavailable("torchrun's store names no port");
  }
  ASSIGN_OR_RETURN(Socket socket, Socket::Dial(door, invitation.patience));
  RETURN_IF_ERROR(socket.Send(Packed(Hello{kHello, static_cast<uint32_t>(invitation.rank),
                                           static_cast<uint32_t>(invitation.size), star})));
  ASSIGN_OR_RETURN(const uint32_t answer, socket.Receive<uint32_t>());
  if (answer == kWelcome) return socket;
  if (answer != kRefusal) return Unavailable("another kind of program answered");
  ASSIGN_OR_RETURN(const std::string objection, socket.ReceiveFramed());
  return Refused(
      "the job that meets at {} port {} turned this rank away: {}\n"
      "hint: give each rank its own RANK, and each job its own MASTER_PORT",
      door.host, door.port, objection);
}

absl::StatusOr<Links> Visit(const Invitation& invitation, absl::Time deadline) {
  absl::StatusOr<Socket> first = Knock(invitation, 0);
  for (absl::Duration pause = absl::Milliseconds(1); !first.ok(); first = Knock(invitation, 0)) {
    if (absl::IsFailedPrecondition(first.status())) return first.status();
    if (absl::Now() >= deadline) {
      return BlamePeer(Unavailable(
          "gave up waiting for rank 0 at {} port {}: {}\nhint: check MASTER_ADDR and MASTER_PORT",
          invitation.master.host, invitation.master.port, MessageOf(first.status())));
    }
    absl::SleepFor(pause);
    pause = std::min(2 * pause, kLongestPause);
  }
  absl::StatusOr<Socket> second = Knock(invitation, 1);
  if (!second.ok()) return LostRank(0, second.status());
  Links links;
  links[0].push_back({.socket = *std::move(first)});
  links[1].push_back({.socket = *std::move(second)});
  return links;
}

}  // namespace

absl::StatusOr<Links> Meet(const Invitation& invitation) {
  if (invitation.size == 1) return Links();
  RaiseFileLimit();
  const absl::Time deadline = absl::Now() + invitation.patience;
  return invitation.rank == 0 ? Host(invitation, deadline) : Visit(invitation, deadline);
}

}  // namespace stoker::kernels
