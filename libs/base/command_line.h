#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace CLI {
class App;
}

namespace stoker {

// A program or one of its commands, to which arguments are added. It keeps CLI11, which is slow to
// compile, in one file. A name with no dashes is a positional argument. Targets must outlive Run.
class Command {
 public:
  using Parser = std::function<absl::Status(const std::string&)>;

  Command Subcommand(const std::string& name, const std::string& summary,
                     const std::string& example);

  Command& Flag(const std::string& name, bool& target, const std::string& help);
  Command& Option(const std::string& name, std::string& target, const std::string& help);
  Command& Option(const std::string& name, std::vector<std::string>& target,
                  const std::string& help);
  // For where an empty value is not the same as none.
  Command& Option(const std::string& name, std::optional<std::string>& target,
                  const std::string& help);
  Command& Option(const std::string& name, std::optional<int>& target, const std::string& help);
  Command& Option(const std::string& name, std::optional<double>& target, const std::string& help);
  Command& Option(const std::string& name, std::optional<absl::Duration>& target,
                  const std::string& help);
  Command& SizeOption(const std::string& name, std::optional<int64_t>& bytes,
                      const std::string& help);
  // Makes the argument added last a required one.
  Command& Required();
  // Lets each flag added so far be given as a variable too: `--store` as STOKER_STORE.
  Command& AlsoFromEnvironment();

  // What the command does once its arguments are read. Returns the exit code.
  void Action(std::function<int()> action);

 protected:
  Command(CLI::App* app, std::shared_ptr<std::function<int()>> chosen)
      : app_(app), chosen_(std::move(chosen)) {}

  CLI::App* app_;
  std::shared_ptr<std::function<int()>> chosen_;

 private:
  Command& ParsedOption(const std::string& name, const std::string& kind, const Parser& parser,
                        const std::string& help);
};

class Program : public Command {
 public:
  Program(const std::string& name, const std::string& summary, const std::string& example);
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program();

  // Runs the innermost command that was named. A wrong call prints why and returns 2.
  int Run(int argc, const char* const* argv);
  // Makes Run return `code` for a wrong call, and for an exception.
  void UseOneFailureCode(int code) { failure_code_ = code; }

 private:
  std::optional<int> failure_code_;
};

// 0 for success. Otherwise prints the error, and gives 2 for a wrong call and 1 for the rest.
int ExitCodeOf(const absl::Status& status);

// The variable's value, or an empty string where it is not set.
std::string GetEnv(const char* name);

}  // namespace stoker
