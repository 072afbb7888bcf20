#include <gmock/gmock.h>

#include <future>

#include "kernels/collectives/group.h"
#include "libs/base/status.h"
#include "tests/kernels/collectives/ranks.h"

namespace stoker::kernels {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

using Joined = absl::StatusOr<std::unique_ptr<Gang>>;

std::future<Joined> Joining(
    const Invitation& invitation, const Gang::OnLoss& on_loss = [](const absl::Status&) {}) {
  return std::async(std::launch::async, Gang::Join, invitation, on_loss);
}

TEST(Group, SumsInTheOrderOfTheRanksAndGathersAnyBytes) {
  OnRanks(3, [](Gang& gang, int rank) {
    std::array<double, 2> values = {std::array{1e100, -1e100, 1.0}[rank], 1.0 + rank};
    ASSERT_TRUE(gang.foreground().Sum(values).ok());
    EXPECT_THAT(values, ElementsAre(1, 6));
    const std::vector<std::string> texts = {"", std::string(5'000'000, '\0'), "two"};
    EXPECT_TRUE(gang.background().Gather(texts[rank]).value() == texts);
  });
}

TEST(Group, AgreesOnAFailureAndWhoseItIs) {
  OnRanks(3, [](Gang& gang, int rank) {
    EXPECT_TRUE(Agree(gang.foreground(), absl::OkStatus()).ok());
    const absl::Status agreed =
        Agree(gang.foreground(), rank == 1 ? Damaged("torn") : absl::OkStatus());
    EXPECT_TRUE(absl::IsDataLoss(agreed));
    EXPECT_EQ(IsPeersFault(agreed), rank != 1);
    EXPECT_EQ(MessageOf(agreed), rank == 1 ? "torn" : "rank 1: torn");
  });
}

TEST(Gang, HearsOfALossWhileItIsBusyElsewhere) {
  const int port = FreePort().value();
  std::promise<absl::Status> heard;
  auto first = Joining(InvitationFor(0, 3, port), [&](const auto& loss) { heard.set_value(loss); });
  auto second = Joining(InvitationFor(1, 3, port));
  Joining(InvitationFor(2, 3, port)).get().value().reset();
  const absl::Status loss = heard.get_future().get();
  EXPECT_TRUE(IsPeersFault(loss));
  EXPECT_THAT(MessageOf(loss), HasSubstr("rank 2 has failed"));
  EXPECT_TRUE(first.get().ok() && second.get().ok());
}

TEST(Gang, GivesUpOnARankThatNeverComesOrFallsSilent) {
  const auto impatient = [port = FreePort().value()](int rank, absl::Duration patience) {
    Invitation invitation = InvitationFor(rank, 2, port);
    invitation.patience = patience;
    return Joining(invitation);
  };
  const absl::Duration moment = absl::Milliseconds(20);
  EXPECT_THAT(MessageOf(impatient(0, moment).get().status()), HasSubstr("for rank 1 to start"));
  EXPECT_THAT(MessageOf(impatient(1, moment).get().status()), HasSubstr("for rank 0 at 127.0.0.1"));

  auto silent = impatient(1, absl::Minutes(1));
  const absl::Status failure = impatient(0, absl::Seconds(1)).get().value()->Part();
  EXPECT_TRUE(IsPeersFault(failure));
  EXPECT_EQ(MessageOf(failure), "gave up waiting for rank 1");
  EXPECT_TRUE(silent.get().ok());
}

TEST(Gang, MeetsInSpiteOfStrangersAndRanksOfOtherJobs) {
  const int port = FreePort().value();
  auto first = Joining(InvitationFor(0, 2, port));
  EXPECT_THAT(MessageOf(Joining(InvitationFor(1, 3, port)).get().status()),
              HasSubstr("its WORLD_SIZE is 2, not 3"));
  EXPECT_THAT(MessageOf(Joining(InvitationFor(0, 2, port)).get().status()),
              HasSubstr("Address already in use"));
  const Socket browser = Socket::Dial({"127.0.0.1", port}, absl::Minutes(1)).value();
  ASSERT_TRUE(browser.Send("GET / HTTP/1.1\r\n\r\n").ok());
  EXPECT_EQ(Joining(InvitationFor(1, 2, port)).get().status(), absl::OkStatus());
  EXPECT_EQ(first.get().status(), absl::OkStatus());
}

TEST(Gang, TurnsAwayASecondRankOfTheSameNumber) {
  const int port = FreePort().value();
  auto first = Joining(InvitationFor(0, 3, port));
  std::array twins = {Joining(InvitationFor(1, 3, port)), Joining(InvitationFor(1, 3, port))};
  size_t refused = 0;
  while (twins[refused].wait_for(std::chrono::milliseconds(1)) != std::future_status::ready) {
    refused = 1 - refused;
  }
  EXPECT_THAT(MessageOf(twins[refused].get().status()), HasSubstr("it has a rank 1 already"));
  EXPECT_EQ(Joining(InvitationFor(2, 3, port)).get().status(), absl::OkStatus());
  EXPECT_EQ(first.get().status(), absl::OkStatus());
}

}  // namespace
}  // namespace stoker::kernels
