#include "libs/base/command_line.h"

#include <CLI/CLI.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "libs/base/command_help.h"
#include "libs/base/status.h"
#include "libs/base/units.h"
#include "libs/base/version.h"

namespace stoker {
namespace {

std::string ExampleFooter(const std::string& example) {
  return "Example:\n  " + absl::StrReplaceAll(example, {{"\n", "\n  "}});
}

// "stoker node list", for the command that was being read.
std::string CalledName(const CLI::App& app) {
  const std::vector<CLI::App*> inner = app.get_subcommands();
  return inner.empty() ? app.get_name() : app.get_name() + " " + CalledName(*inner.front());
}

}  // namespace

Command Command::Subcommand(const std::string& name, const std::string& summary,
                            const std::string& example) {
  app_->require_subcommand(0, 1);
  return {app_->add_subcommand(name, summary)->footer(ExampleFooter(example)), chosen_};
}

Command& Command::Flag(const std::string& name, bool& target, const std::string& help) {
  app_->add_flag(name, target, help);
  return *this;
}

Command& Command::Option(const std::string& name, std::string& target, const std::string& help) {
  app_->add_option(name, target, help)->capture_default_str();
  return *this;
}

Command& Command::Option(const std::string& name, std::vector<std::string>& target,
                         const std::string& help) {
  // A flag takes one value each time it is given, and a positional takes all that are left.
  CLI::Option* option = app_->add_option(
      name,
      [&target](const CLI::results_t& values) {
        target = values;
        return true;
      },
      help);
  option->type_name("TEXT")->take_all();
  if (option->get_positional()) option->expected(1, -1)->allow_extra_args();
  return *this;
}

Command& Command::Option(const std::string& name, std::optional<int>& target,
                         const std::string& help) {
  const auto parse = [&target](const std::string& text) {
    return absl::SimpleAtoi(text, &target.emplace()) ? absl::OkStatus()
                                                     : Invalid("`{}` is not a whole number", text);
  };
  return ParsedOption(name, "N", parse, help);
}

Command& Command::Option(const std::string& name, std::optional<std::string>& target,
                         const std::string& help) {
  const auto take = [&target](const std::string& text) {
    target = text;
    return absl::OkStatus();
  };
  return ParsedOption(name, "TEXT", take, help);
}

Command& Command::Option(const std::string& name, std::optional<double>& target,
                         const std::string& help) {
  const auto parse = [&target](const std::string& text) {
    return absl::SimpleAtod(text, &target.emplace()) && std::isfinite(*target)
               ? absl::OkStatus()
               : Invalid("`{}` is not a number", text);
  };
  return ParsedOption(name, "NUMBER", parse, help);
}

Command& Command::Option(const std::string& name, std::optional<absl::Duration>& target,
                         const std::string& help) {
  const auto parse = [&target](const std::string& text) -> absl::Status {
    ASSIGN_OR_RETURN(target, ParseDuration(text));
    return absl::OkStatus();
  };
  return ParsedOption(name, "TIME", parse, help);
}

Command& Command::SizeOption(const std::string& name, std::optional<int64_t>& bytes,
                             const std::string& help) {
  const auto parse = [&bytes](const std::string& text) -> absl::Status {
    ASSIGN_OR_RETURN(bytes, ParseBytes(text));
    return absl::OkStatus();
  };
  return ParsedOption(name, "SIZE", parse, help);
}

Command& Command::ParsedOption(const std::string& name, const std::string& kind,
                               const Parser& parser, const std::string& help) {
  const auto callback = [=](const CLI::results_t& values) {
    const absl::Status status = parser(values.back());
    if (!status.ok()) throw CLI::ValidationError(name, MessageOf(status));
    return true;
  };
  app_->add_option(name, callback, help)->type_name(kind);
  return *this;
}

Command& Command::Required() {
  app_->get_options().back()->required();
  return *this;
}

Command& Command::AlsoFromEnvironment() {
  for (CLI::Option* option : app_->get_options()) {
    if (option == app_->get_help_ptr() || option == app_->get_version_ptr()) continue;
    option->envname(
        "STOKER_" +
        absl::StrReplaceAll(absl::AsciiStrToUpper(option->get_single_name()), {{"-", "_"}}));
  }
  return *this;
}

void Command::Action(std::function<int()> action) {
  // CLI11 calls back from the innermost command outwards.
  app_->callback([chosen = chosen_, action = std::move(action)] {
    if (!*chosen) *chosen = action;
  });
}

Program::Program(const std::string& name, const std::string& summary, const std::string& example)
    : Command(new CLI::App(summary, name), std::make_shared<std::function<int()>>()) {
  app_->footer(ExampleFooter(example));
  app_->set_version_flag("--version", name + " " + Version());
}

Program::~Program() { delete app_; }

int Program::Run(int argc, const char* const* argv) {
  if (const std::string_view first = argc > 1 ? argv[1] : "";
      first == "--man" || first == "--complete") {
    fmt::print("{}",
               first == "--man" ? ManPage(*app_) : Completions(*app_, {argv + 2, argv + argc}));
    return 0;
  }
  try {
    app_->parse(argc, argv);
    if (*chosen_) return (*chosen_)();
    fmt::print(stderr, "{}", app_->help());
    return 2;
  } catch (const CLI::Success& request) {
    return app_->exit(request);
  } catch (const CLI::ParseError& error) {
    std::string message = error.what();
    if (message.find("\nhint: ") == std::string::npos) {
      message += fmt::format("\nhint: see `{} --help`", CalledName(*app_));
    }
    return failure_code_.value_or(ExitCodeOf(Invalid("{}", message)));
  } catch (const std::exception& error) {
    return failure_code_.value_or(ExitCodeOf(Internal("{}", error.what())));
  }
}

int ExitCodeOf(const absl::Status& status) {
  if (status.ok()) return 0;
  PrintError(status);
  return absl::IsInvalidArgument(status) ? 2 : 1;
}

std::string GetEnv(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

}  // namespace stoker
