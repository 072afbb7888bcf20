#pragma once

#include <sys/fsuid.h>
#include <unistd.h>

namespace stoker {

inline constexpr uid_t kNobody = 65534;  // As a user and as a group.

// While it lives, this thread reaches files as that user and group. Unless the process is root's,
// it does nothing.
class ActingAs {
 public:
  ActingAs(uid_t user, gid_t group) : is_acting_(geteuid() == 0 && user != 0) {
    if (!is_acting_) return;
    former_group_ = setfsgid(group);
    former_user_ = setfsuid(user);
  }
  ActingAs(const ActingAs&) = delete;
  ActingAs& operator=(const ActingAs&) = delete;
  ~ActingAs() {
    if (!is_acting_) return;
    setfsuid(former_user_);
    setfsgid(former_group_);
  }

 private:
  const bool is_acting_;
  uid_t former_user_ = 0;
  gid_t former_group_ = 0;
};

}  // namespace stoker
