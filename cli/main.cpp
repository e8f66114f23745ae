#include <CLI/CLI.hpp>
#include <csignal>

#include "bench/report/table.hpp"
#include "cli/commands.hpp"
#include "core/fail.hpp"

namespace anywarp::cli {
namespace {

void add_suite_options(CLI::App& command, SuiteOptions& options) {
  using conformance::Suite;
  command.add_option("--op", options.op, "Only this operation");
  command
      .add_option_function<std::string>(
          "--suite", [&](const std::string& name) { options.suite = name == "full" ? Suite::full : Suite::quick; },
          "quick (the default), or full for the real sizes")
      ->check(CLI::IsMember({"quick", "full"}));
  command.add_option("--case", options.name_part, "Only the cases whose names contain this");
  command.add_option("--variant", options.variant, "Only this variant or tier");
  CLI::Option* json = command.add_option("--json", options.json, "Write a result file");
  command.add_flag("--append", options.append, "Keep what that file already holds from this build")->needs(json);
}

int dispatch(int argc, char** argv) {
  CLI::App app("Transformer inference kernels: prove them right, and time them, on this machine.", "anywarp");
  app.set_version_flag("--version", build().version);
  app.require_subcommand(0, 1);
  int status = done;

  std::string info_json;
  CLI::App* command = app.add_subcommand("info", "Show the platform, the device and the variants");
  command->add_option("--json", info_json, "Write a result file that records this build");
  command->callback([&] { status = info(info_json); });

  SuiteOptions check_options;
  command = app.add_subcommand("check", "Compare every variant with the reference");
  add_suite_options(*command, check_options);
  command->callback([&] { status = check(check_options); });

  BenchOptions bench_options;
  command = app.add_subcommand("bench", "Check, then time, each tier's best variant");
  add_suite_options(*command, bench_options);
  command->add_option("--shape", bench_options.shapes, "In place of a suite, as in m=1,n=4096,k=4096; may be repeated");
  command->add_flag("--all-variants", bench_options.all_variants, "Time every variant");
  command->callback([&] { status = bench(bench_options); });

  RunOptions run_options;
  command = app.add_subcommand("run", "Run one operation on your own tensors");
  command->add_option("OP", run_options.op, "The operation")->required();
  command->add_option("IN", run_options.in, "A safetensors file with its inputs")->required();
  command->add_option("OUT", run_options.out, "A safetensors file for its outputs")->required();
  command->add_option("attributes", run_options.attributes, "name=value");
  command->add_option("--variant", run_options.variant, "A variant or a tier");
  command->callback([&] { status = run(run_options); });

  std::vector<std::string> files;
  std::string markdown;
  command = app.add_subcommand("report", "Merge result files into the matrix and the comparison");
  command->add_option("FILE", files, "Result files")->required();
  command->add_option("--markdown", markdown, "Also write the tables to this file");
  command->callback([&] { status = report(files, markdown); });

  std::string count_op;
  command = app.add_subcommand("count", "In an emulated build, count what each preset does, as JSON lines");
  command->add_option("--op", count_op, "Only this operation");
  command->callback([&] { status = count(count_op); });

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? done : bad_input;
  }
  if (!app.get_subcommands().empty()) return status;
  fmt::print(stderr, "{}", app.help());
  return bad_input;
}

}  // namespace
}  // namespace anywarp::cli

int main(int argc, char** argv) {
  // A write past the file size limit must fail as an error, so that its partial file is removed.
  std::signal(SIGXFSZ, SIG_IGN);
  std::string message;
  try {
    return anywarp::cli::dispatch(argc, argv);
  } catch (const std::bad_alloc&) {
    message = "out of memory on the host";
  } catch (const std::exception& error) {
    message = anywarp::bench::printable(error.what(), /*keep_newlines=*/true);
  }
  std::fflush(stdout);
  std::fprintf(stderr, "anywarp: %s\n", message.c_str());
  return anywarp::cli::bad_input;
}
