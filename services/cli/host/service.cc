#include "services/cli/host/service.h"

#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "libs/base/status.h"
#include "libs/base/units.h"
#include "services/cli/host/host.h"

namespace stoker::cli {
namespace {

constexpr absl::Duration kReadyTimeout = absl::Minutes(1);
constexpr absl::Duration kStartByHandPatience = absl::Seconds(10);

absl::Status Systemctl(const std::string& verb, const std::string& unit) {
  return RunTool({"systemctl", verb, "--quiet", unit}).status();
}

// systemd does not look under every prefix, so the unit goes by its path.
absl::Status AddUnit(const std::string& verb, const std::string& unit) {
  return Systemctl(verb, InstallPrefix() / "lib/systemd/system" / (unit + ".service"));
}

// `cause`, with what the unit's daemon has logged since `start`.
absl::Status WithLastWords(const absl::Status& cause, const std::string& unit, absl::Time start) {
  RunTool({"journalctl", "--sync"}).IgnoreError();
  const std::string since = fmt::format("--since=@{:.6f}", absl::ToUnixMicros(start) / 1e6);
  // The journal cannot tell the unit of a process that exits at once, but it has its name.
  const absl::StatusOr<std::string> log =
      RunTool({"journalctl", "--quiet", "--output=cat", "--lines=8", since,
               "_SYSTEMD_UNIT=" + unit + ".service", "+", "SYSLOG_IDENTIFIER=" + unit});
  return Refused("{}\n  {}\nhint: `journalctl -u {}` has the whole log", MessageOf(cause),
                 absl::StrReplaceAll(log.value_or(""), {{"\n", "\n  "}}), unit);
}

absl::Status RestartUntilReady(const Service& service) {
  RETURN_IF_ERROR(Systemctl("restart", service.unit));
  for (const absl::Time deadline = absl::Now() + kReadyTimeout;;) {
    // What answers at first may be another program, whose port this one is about to fail on.
    absl::SleepFor(absl::Milliseconds(200));
    const absl::Status ready = service.is_ready();
    if (!Systemctl("is-active", service.unit).ok()) return Refused("{} has exited", service.unit);
    if (ready.ok()) return absl::OkStatus();
    if (absl::Now() > deadline) {
      const std::string cause = MessageOf(ready);
      return Refused("{} is not ready after {}: {}", service.unit, FormatElapsed(kReadyTimeout),
                     cause.substr(0, cause.find('\n')));
    }
  }
}

// A script may have started it only a moment ago.
bool ComesUp(const Service& service) {
  const absl::Time deadline = absl::Now() + kStartByHandPatience;
  while (!service.is_ready().ok()) {
    if (absl::Now() > deadline) return false;
    absl::SleepFor(absl::Milliseconds(100));
  }
  return true;
}

// One that exists keeps its owner and its mode, and a link to one stays a link.
absl::Status Rewrite(const SettingsFile& file) {
  struct stat before {};
  if (stat(file.path.c_str(), &before) != 0) return ReplaceFile(file.path, file.text, file.mode);
  const Path target = std::filesystem::canonical(file.path);
  RETURN_IF_ERROR(ReplaceFile(target, file.text, 0600));
  if (chown(target.c_str(), before.st_uid, before.st_gid) != 0 ||
      chmod(target.c_str(), (before.st_mode & 0770) | file.mode) != 0) {
    return SystemError("restore the owner and the mode of " + target.string());
  }
  return absl::OkStatus();
}

// Each file that was changed, with what it held if it was there.
using FormerFiles = std::vector<std::pair<SettingsFile, bool>>;

absl::StatusOr<FormerFiles> WriteChanged(const std::vector<SettingsFile>& files) {
  FormerFiles former;
  for (const SettingsFile& file : files) {
    const absl::StatusOr<std::string> text = ReadFile(file.path);
    if (!absl::IsNotFound(text.status())) RETURN_IF_ERROR(text);
    if (text.ok() && *text == file.text) continue;
    RETURN_IF_ERROR(Rewrite(file));
    former.emplace_back(SettingsFile{file.path, text.value_or(""), file.mode}, text.ok());
  }
  return former;
}

absl::Status PutBack(const FormerFiles& former, const std::string& unit, bool was_active) {
  for (const auto& [file, existed] : former) {
    RETURN_IF_ERROR(existed ? Rewrite(file) : RemoveAll(file.path));
  }
  return Systemctl(was_active ? "restart" : "stop", unit);
}

}  // namespace

bool HasSystemd() { return Exists("/run/systemd/system"); }

absl::Status EnableUnit(const std::string& unit) {
  RETURN_IF_ERROR(AddUnit("enable", unit));
  const absl::Time start = absl::Now();
  if (Systemctl("start", unit).ok()) return absl::OkStatus();
  const absl::Status failure = WithLastWords(Refused("{} does not start", unit), unit, start);
  Systemctl("stop", unit).IgnoreError();
  return failure;
}

absl::Status Deploy(const Service& service) {
  if (!HasSystemd()) {
    ASSIGN_OR_RETURN(const FormerFiles changed, WriteChanged(service.files));
    if (changed.empty() && ComesUp(service)) return absl::OkStatus();
    return Refused(
        "the settings are written, but there is no systemd here to start {}\nhint: start or "
        "restart the following as root, and then repeat this command\n  {}",
        service.unit, fmt::join(service.commands, "\n  "));
  }

  RETURN_IF_ERROR(AddUnit("link", service.unit));
  const bool was_active = Systemctl("is-active", service.unit).ok();
  ASSIGN_OR_RETURN(const FormerFiles former, WriteChanged(service.files));
  const absl::Time start = absl::Now();
  const absl::Status ready = RestartUntilReady(service);
  if (ready.ok()) return AddUnit("enable", service.unit);

  const absl::Status failure = WithLastWords(ready, service.unit, start);
  if (const absl::Status undone = PutBack(former, service.unit, was_active); !undone.ok()) {
    PrintError(undone);
  } else if (!former.empty()) {
    return Refused("{}, and the settings are back as they were", MessageOf(failure));
  }
  return failure;
}

}  // namespace stoker::cli
