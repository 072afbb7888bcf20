#include "workers/daemon/isolation/account.h"

#include <grp.h>
#include <pwd.h>
#include <sys/stat.h>

#include <map>
#include <ranges>

#include "absl/strings/numbers.h"
#include "libs/base/crypto.h"
#include "libs/base/json_file.h"
#include "libs/base/units.h"

namespace stoker::worker {
namespace {

constexpr uid_t kFirstPersonsUid = 1000;

struct PrivateUids {
  std::map<std::string, uid_t> by_user;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PrivateUids, by_user)

// Unavailable where the machine's directory, such as LDAP, does not answer.
template <typename Key>
absl::StatusOr<std::optional<Account>> LookUp(int (*find)(Key, passwd*, char*, size_t, passwd**),
                                              Key key) {
  passwd entry{};
  passwd* found = nullptr;
  std::vector<char> text(64 * kKiB);
  errno = find(key, &entry, text.data(), text.size(), &found);
  if (errno != 0 && errno != ENOENT && errno != ESRCH) {
    return Unavailable("{}", MessageOf(SystemError(fmt::format("look up the account {}", key))));
  }
  if (found == nullptr) return std::nullopt;
  Account account{.name = entry.pw_name, .uid = entry.pw_uid, .gid = entry.pw_gid};
  if (Exists(entry.pw_dir)) account.home = entry.pw_dir;
  account.shell = entry.pw_shell;
  int count = 0;
  while (getgrouplist(entry.pw_name, entry.pw_gid, account.groups.data(), &count) < 0)
    account.groups.resize(count);
  // A directory service may give fewer the second time, and the spare zeros are root's group.
  account.groups.resize(count);
  return account;
}

absl::StatusOr<uid_t> PrivateUidOf(const std::string& user, const Path& record) {
  absl::StatusOr<PrivateUids> uids = ReadJsonFile<PrivateUids>(record);
  if (absl::IsNotFound(uids.status())) uids = PrivateUids();
  RETURN_IF_ERROR(uids);
  if (uids->by_user.contains(user)) return uids->by_user.at(user);

  // Starting from the name, a user nearly always has the same uid on every node, as NFS needs.
  constexpr uid_t kCount = kLastPrivateUid - kFirstPrivateUid + 1;
  const uid_t start = std::strtoul(Sha256Of(user).substr(0, 7).c_str(), nullptr, 16);
  for (uid_t tried = 0; tried < kCount; ++tried) {
    const uid_t uid = kFirstPrivateUid + (start + tried) % kCount;
    ASSIGN_OR_RETURN(const std::optional<Account> holder, LookUp(getpwuid_r, uid));
    if (holder || std::ranges::count(uids->by_user | std::views::values, uid) > 0) continue;
    uids->by_user[user] = uid;
    RETURN_IF_ERROR(WriteJsonFile(record, *uids));
    return uid;
  }
  return Refused("no uid from {} to {} is free", kFirstPrivateUid, kLastPrivateUid);
}

}  // namespace

std::optional<Account> FindAccount(const std::string& name) {
  if (auto account = LookUp(getpwnam_r, name.c_str()).value_or(std::nullopt)) return account;
  uid_t uid = 0;
  if (!absl::SimpleAtoi(name, &uid) || uid == static_cast<uid_t>(-1)) return std::nullopt;
  return LookUp(getpwuid_r, uid)
      .value_or(std::nullopt)
      .value_or(Account{.name = name, .uid = uid, .gid = uid});
}

absl::StatusOr<Account> AccountOfUser(const std::string& user, const Path& record) {
  ASSIGN_OR_RETURN(const std::optional<Account> own, LookUp(getpwnam_r, user.c_str()));
  if (own && own->uid >= kFirstPersonsUid && own->uid != kNobody) return *own;
  ASSIGN_OR_RETURN(const uid_t uid, PrivateUidOf(user, record));
  return Account{.name = user, .uid = uid, .gid = uid};
}

absl::Status HandOver(const Path& folder, const Account& account) {
  const auto fail = [](const Path& path) { return SystemError("hand over " + path.string()); };
  struct stat status {};
  if (lstat(folder.c_str(), &status) != 0) return fail(folder);
  if (account.is_workers_own() || status.st_uid == account.uid) return absl::OkStatus();
  if (chmod(folder.c_str(), S_IRWXU) != 0) return fail(folder);
  std::error_code error;
  for (std::filesystem::recursive_directory_iterator entry(folder, error), end;
       !error && entry != end; entry.increment(error)) {
    const Path& path = entry->path();
    if (lstat(path.c_str(), &status) != 0) return fail(path);
    // A file with a second name is a cache's, which others' jobs read too.
    if (S_ISREG(status.st_mode) && status.st_nlink > 1) continue;
    if (lchown(path.c_str(), account.uid, account.gid) != 0) return fail(path);
  }
  if (error) return Internal("cannot list {}: {}", folder.string(), error.message());
  return lchown(folder.c_str(), account.uid, account.gid) == 0 ? absl::OkStatus() : fail(folder);
}

}  // namespace stoker::worker
