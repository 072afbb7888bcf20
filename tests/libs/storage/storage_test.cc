#include <fcntl.h>
#include <sys/stat.h>

#include "libs/storage/folder_store.h"
#include "libs/storage/journal.h"
#include "libs/storage/layout.h"
#include "libs/storage/manifest.h"
#include "libs/storage/s3/settings.h"
#include "libs/storage/s3/signature.h"
#include "libs/storage/stored_checkpoint.h"
#include "libs/storage/stored_folder.h"
#include "tests/libs/support.h"

namespace stoker::storage {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::UnorderedElementsAre;

class Storage : public testing::Test {
 protected:
  void Append(const Path& relative, const std::string& text) {
    ASSERT_THAT(MakeFolders((local_ / relative).parent_path()), IsOk());
    ASSERT_THAT(File::Open(local_ / relative, O_WRONLY | O_CREAT | O_APPEND)->Write(text), IsOk());
  }

  std::string Journal(int64_t offset) {
    std::string text;
    const auto append = [&](std::string_view piece) {
      text += piece;
      return absl::OkStatus();
    };
    EXPECT_THAT(ReadJournal(store_, "log", offset, append), IsOk());
    return text;
  }

  TemporaryFolder root_;
  const Path local_ = root_.path() / "local";
  const Path fetched_ = root_.path() / "fetched";
  FolderStore store_{root_.path() / "store"};
};

TEST_F(Storage, AnObjectWhoseSourceFailsDoesNotExist) {
  int calls = 0;
  const auto source = [&]() -> absl::StatusOr<std::string> {
    if (++calls < 3) return "piece";
    return Internal("cut off");
  };
  EXPECT_THAT(store_.Put("a/b", source, 0), FailsWith("cut off"));
  EXPECT_TRUE(absl::IsNotFound(store_.Size("a/b").status()));
  EXPECT_THAT(store_.List("partial"), IsOkWith(IsEmpty()));
}

TEST_F(Storage, RootReachesNoMoreThroughALinkThanTheStoresOwnerCould) {
  if (geteuid() != 0) GTEST_SKIP() << "it takes root";
  const Path store = root_.path() / "store";
  Append("secret", "root's alone");
  ASSERT_THAT(MakeFolders(store), IsOk());
  std::filesystem::create_directory_symlink(local_, store / "link");
  ASSERT_EQ(chmod(root_.path().c_str(), 0755), 0);
  ASSERT_EQ(chmod(local_.c_str(), 0700), 0);
  ASSERT_THAT(store_.Size("link/secret"), IsOk());

  ASSERT_EQ(chown(store.c_str(), 70'000, 70'000), 0);
  EXPECT_THAT(PutBytes(store_, "own", "x"), IsOk());
  EXPECT_THAT(store_.Size("link/secret"), FailsWith("Permission denied"));
  EXPECT_THAT(store_.Copy("link/secret", "copy"), FailsWith("Permission denied"));
  EXPECT_THAT(PutBytes(store_, "link/secret", "x"), FailsWith("Permission denied"));
  store_.Remove("link/secret").IgnoreError();
  EXPECT_THAT(ReadFile(local_ / "secret"), IsOkWith("root's alone"));
}

TEST_F(Storage, NoKeyLeadsOutOfTheStore) {
  for (const char* key : {"", "/etc", "../x", "a/../../x", "a//b", "."}) {
    EXPECT_THAT(PutBytes(store_, key, "x"), FailsWith("not a key")) << key;
    EXPECT_THAT(store_.Remove(key), FailsWith("not a key")) << key;
  }
  const std::string manifest = fmt::format(
      R"({{"version": 1, "files": [{{"path": "../x", "sha256": "{}"}}]}})", Sha256Of(""));
  ASSERT_THAT(PutBytes(store_, ManifestKey("k"), manifest), IsOk());
  EXPECT_THAT(FetchFolders(store_, std::vector<std::string>{"k"}, fetched_, {}),
              FailsWith("manifest is damaged"));
}

TEST_F(Storage, AManifestMayGainFieldsButNotLoseItsFiles) {
  const auto read = [&](int version, const std::string& list) {
    const std::string json = fmt::format(
        R"({{"version": {}, "checkpoint": {{"step": 7, "later": 1}}, "later": 1,
             "{}": [{{"path": "a", "sha256": "{}", "later": 1}}]}})",
        version, list, Sha256Of(""));
    EXPECT_THAT(PutBytes(store_, "manifest", json), IsOk());
    return ReadManifest(store_, "manifest");
  };
  const absl::StatusOr<v1::Manifest> manifest = read(1, "files");
  ASSERT_TRUE(manifest.ok());
  EXPECT_EQ(manifest->checkpoint().step(), 7);
  EXPECT_EQ(manifest->files_size(), 1);
  EXPECT_THAT(read(1, "filez").status(), FailsWith("damaged"));
  EXPECT_THAT(read(2, "files").status(), FailsWith("from a newer Stoker"));
}

TEST_F(Storage, AFolderThatTheSchedulerDidNotMarkIsNotTheStore) {
  EXPECT_THAT(CheckStore(store_), FailsWith("not visible here"));
  ASSERT_THAT(ClaimStore(store_), IsOk());
  EXPECT_THAT(CheckStore(store_), IsOk());
}

TEST_F(Storage, AJournalIsReadFromAnyOffsetAndGoesOnAfterARestart) {
  JournalWriter first(store_, "log", local_ / "log");
  EXPECT_THAT(first.Flush(), IsOk());
  for (const char* text : {"ab", "", "cde"}) {
    Append("log", text);
    ASSERT_THAT(first.Flush(), IsOk());
  }
  Append("log", "f");
  ASSERT_THAT(JournalWriter(store_, "log", local_ / "log").Flush(), IsOk());
  EXPECT_EQ(store_.List("log")->size(), 3);
  for (int offset = 0; offset <= 6; ++offset) EXPECT_EQ(Journal(offset), &"abcdef"[offset]);
}

TEST_F(Storage, AFolderComesBackWithItsRegularFiles) {
  const std::string large(2 * kPieceBytes + 1, 'x');
  Append("deep/er/large", large);
  Append("run.sh", "");
  Append("\xff", "misnamed");
  chmod((local_ / "run.sh").c_str(), 0755);
  std::filesystem::create_directory_symlink(local_ / "deep", local_ / "link");
  mkfifo((local_ / "pipe").c_str(), 0600);

  const FolderListing listing = *ListFolder(local_);
  EXPECT_THAT(listing.left_out, UnorderedElementsAre("link", "pipe", "\xff"));
  ASSERT_THAT(StoreFolder(store_, "k", local_, listing.files, {}), IsOk());
  ASSERT_THAT(FetchFolders(store_, std::vector<std::string>{"k"}, fetched_, {}), IsOk());
  EXPECT_THAT(ReadFile(fetched_ / "deep/er/large"), IsOkWith(large));
  EXPECT_EQ(access((fetched_ / "run.sh").c_str(), X_OK), 0);
}

TEST_F(Storage, OnlySpareFilesThatMatchTheManifestAreReusedAndNoneIsLeftShared) {
  Append("deep/sound", "1");
  Append("altered", "22");
  Append("longer", "4444");
  Append("twice", "88888888");
  Append("linked/file", std::string(16, 'x'));
  ASSERT_THAT(StoreFolder(store_, "k", local_, ListFolder(local_)->files, {}), IsOk());
  for (const char* key : {"k/deep", "k/twice"}) ASSERT_THAT(store_.Remove(key), IsOk());

  const Path outside = root_.path() / "outside";
  ASSERT_THAT(ReplaceFile(local_ / "altered", "23"), IsOk());
  Append("longer", "4");
  Append("unlisted", "stale");
  chmod((local_ / "deep/sound").c_str(), 0555);
  std::filesystem::rename(local_ / "linked", outside);
  std::filesystem::create_directory_symlink(outside, local_ / "linked");
  std::filesystem::create_hard_link(local_ / "twice", outside / "twice");

  const auto bytes = FetchFolders(store_, std::vector<std::string>{"k"}, fetched_, {}, local_);
  ASSERT_THAT(bytes, IsOk());
  EXPECT_EQ(bytes->bytes_reused, 1 + 8);
  EXPECT_EQ(bytes->bytes_from_store, 2 + 4 + 16);
  EXPECT_THAT(ListFolder(fetched_)->files,
              UnorderedElementsAre("deep/sound", "altered", "longer", "twice", "linked/file"));
  EXPECT_THAT(ReadFile(fetched_ / "altered"), IsOkWith("22"));
  EXPECT_EQ(std::filesystem::status(fetched_ / "deep/sound").permissions(),
            std::filesystem::perms(0644));
  EXPECT_EQ(std::filesystem::hard_link_count(fetched_ / "twice"), 1);
  EXPECT_THAT(ListFolder(outside)->files, UnorderedElementsAre("file", "twice"));
  EXPECT_FALSE(Exists(local_));
}

TEST_F(Storage, AFolderThatWasNotApprovedOrWasAlteredIsNotFetched) {
  Append("state", "good");
  EXPECT_THAT(StoreFolder(store_, "k", local_, {"state"}, {},
                          {.approve = [](const v1::FileEntry&) { return Refused("no"); }}),
              FailsWith("no"));
  EXPECT_THAT(FetchFolders(store_, std::vector<std::string>{"k"}, fetched_, {}),
              FailsWith("manifest is missing"));

  ASSERT_THAT(StoreFolder(store_, "k", local_, {"state"}, {}), IsOk());
  ASSERT_THAT(PutBytes(store_, "k/state", "goof"), IsOk());
  EXPECT_THAT(FetchFolders(store_, std::vector<std::string>{"k"}, fetched_, {}),
              FailsWith("state does not match its checksum"));
  EXPECT_THAT(ListFolder(fetched_)->files, ElementsAre());
}

// Works out addresses, and reaches none of them.
TEST_F(Storage, ABucketsAddressFollowsTheAwsSettings) {
  const auto url = [&](const std::string& bucket, Environment variables) {
    variables["HOME"] = local_;
    return s3::Settings::Read(variables)->BucketUrl(bucket);
  };
  EXPECT_EQ(url("runs", {}), "https://runs.s3.us-east-1.amazonaws.com");
  EXPECT_EQ(url("a.b", {{"AWS_DEFAULT_REGION", "eu-west-1"}}),
            "https://s3.eu-west-1.amazonaws.com/a.b");
  EXPECT_EQ(url("runs", {{"AWS_REGION", "cn-north-1"}, {"AWS_DEFAULT_REGION", "eu-west-1"}}),
            "https://runs.s3.cn-north-1.amazonaws.com.cn");

  Append(".aws/config", "[default]\nendpoint_url = http://a\n");
  EXPECT_EQ(url("runs", {}), "http://a/runs");
  EXPECT_EQ(url("runs", {{"AWS_ENDPOINT_URL", "http://b"}}), "http://b/runs");
  EXPECT_EQ(url("runs", {{"AWS_ENDPOINT_URL", "http://b"}, {"AWS_ENDPOINT_URL_S3", "http://c/"}}),
            "http://c/runs");
}

// One header's name starts with another's, which is easy to sort wrongly.
TEST(Signature, OfACopiedPartIsTheOneThatBotocoreGives) {
  http::Request request = {
      .method = "PUT",
      .url = "https://runs.s3.example.com:443/new/a%20b?partNumber=1&uploadId=x%2By",
      .headers = {"x-amz-copy-source-range: bytes=0-9", "x-amz-copy-source: /runs/old",
                  "x-amz-content-sha256: " + Sha256Of(""),
                  "Content-Type: application/octet-stream"}};
  s3::Sign(request, {.key_id = "id", .secret = "secret", .session_token = "token"}, "eu-west-1",
           absl::FromCivil(absl::CivilSecond(2025, 1, 2, 3, 4, 5), absl::UTCTimeZone()));
  EXPECT_THAT(request.headers, testing::Contains("Host: runs.s3.example.com"));
  EXPECT_EQ(request.headers.back(),
            "Authorization: AWS4-HMAC-SHA256 Credential=id/20250102/eu-west-1/s3/aws4_request, "
            "SignedHeaders=content-type;host;x-amz-content-sha256;x-amz-copy-source;"
            "x-amz-copy-source-range;x-amz-date;x-amz-security-token, "
            "Signature=a4a3de9bf89be70ffbf30443b303dc1c624ec98bdb0eac35a3fd62c545e47b78");
}

// Job 1 had a replica on each of two nodes.
TEST_F(Storage, AStoreOfFormat1OpensWhole) {
  FolderStore store(STOKER_SOURCE_DIR "/tests/libs/storage/format-1");
  ASSERT_THAT(CheckStore(store), IsOk());
  v1::Job job;
  job.set_id(1);
  job.set_uid(store.List(JobKeys::kAllJobs)->at(0).substr(2));
  const JobKeys keys(job);
  v1::Attempt attempt;
  attempt.set_number(1);
  attempt.set_uid(store.List(keys.Root() + "/attempts")->at(0).substr(2));

  const std::vector<v1::Checkpoint> found = FindCheckpoints(store, job).value();
  ASSERT_EQ(found.size(), 1);
  EXPECT_EQ(std::tuple(found[0].key(), found[0].step(), found[0].folder(), found[0].bytes()),
            std::tuple(keys.Checkpoint(attempt, 1), 7, "step-7", 32));
  ASSERT_THAT(FetchFolders(store, PartKeys(found[0]), fetched_, {}), IsOk());
  EXPECT_THAT(ReadFile(fetched_ / "rank-0"), IsOkWith("state of rank 0\n"));
  EXPECT_THAT(ReadFile(fetched_ / "rank-1"), IsOkWith("state of rank 1\n"));

  ASSERT_THAT(FetchFolders(store, std::array{PartKey(keys.Output(attempt), 1)}, fetched_, {}),
              IsOk());
  EXPECT_THAT(ReadFile(fetched_ / "result-1"), IsOkWith("done\n"));
  std::string log;
  const auto append = [&](std::string_view piece) {
    log += piece;
    return absl::OkStatus();
  };
  ASSERT_THAT(ReadJournal(store, keys.Journal(attempt, v1::JOURNAL_LOG, 1), 0, append), IsOk());
  EXPECT_EQ(log, "this is rank 1\n");
}

}  // namespace
}  // namespace stoker::storage
