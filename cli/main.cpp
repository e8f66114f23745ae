#include <CLI/CLI.hpp>
#include <csignal>

#include "bench/report/table.hpp"
#include "cli/commands.hpp"
#include "core/fail.hpp"

namespace anywarp::cli {
namespace {

/// Where the name is forgotten, the parser takes the next option for it. An unset shell variable gives an empty one.
CLI::Option* add_file(CLI::App& command, const char* name, std::string& path, const char* description) {
  return command.add_option(name, path, description)->type_name("FILE")->check([](const std::string& given) {
    return given.empty() || given[0] == '-' ? fmt::format("it needs a file's name, and got \"{}\"", given) : "";
  });
}

void add_file_options(CLI::App& command, SuiteOptions& options) {
  CLI::Option* json = add_file(command, "--json", options.json, "Write a result file");
  command.add_flag("--append", options.append, "Keep what that file already holds from this build")->needs(json);
}

void add_case_options(CLI::App& command, SuiteOptions& options, const char* suites, bool takes_near = false) {
  using conformance::Suite;
  std::map<std::string, Suite> known{
      {"quick", Suite::quick}, {"full", Suite::full}, {"serving", Suite::serving}, {"cliffs", Suite::cliffs}};
  if (takes_near) known.emplace("near", Suite::near);
  command.add_option("--op", options.op, "Only this operation");
  command
      .add_option_function<std::string>(
          "--suite", [&options, known](const std::string& name) { options.suite = known.at(name); }, suites)
      ->check(CLI::IsMember(known));
  command.add_option("--case", options.name_part, "Only the cases whose names contain this");
  command.add_option("--variant", options.variant, "Only this variant or tier");
}

void add_bench_options(CLI::App& command, BenchOptions& options) {
  add_case_options(command, options,
                   "quick (the default); full for the real sizes; serving for what servers run; near for seeded "
                   "sizes around those two; cliffs for seeded layers at odd batch sizes",
                   /*takes_near=*/true);
  add_file_options(command, options);
  command.add_option("--shape", options.shapes, "In place of a suite, as in m=1,n=4096,k=4096; may be repeated");
  command.add_flag("--all-variants", options.all_variants, "Time every variant");
  command.add_flag("--sustained", options.sustained, "Also time the large products under lasting load");
  command.add_flag("--constant-weights", options.constant_weights,
                   "Only the operations that have this attribute, with it set");
}

void add_tune_options(CLI::App& command, TuneOptions& options) {
  options.suite = conformance::Suite::full;
  add_case_options(command, options, "full (the default), quick, serving or cliffs");
  command.get_option("--op")->required()->description("The operation");
  CLI::Option* shape =
      command.add_option("--shape", options.shapes, "In place of a suite, as in m=1,n=4096,k=4096; may be repeated");
  command.add_option("--block", options.rows, "Only variants with these rows")->delimiter(',');
  command.add_option("--block-n", options.columns, "Only these columns; attention's keys follow --block without it")
      ->delimiter(',');
  command.add_option("--warps", options.warps, "Only these warps")->delimiter(',');
  const auto of_model = [&](CLI::Option* option) {
    return option->group("paged_attention's model")->excludes(shape)->each([&](const std::string& /*text*/) {
      options.names_model = true;
    });
  };
  of_model(command.add_option("--ctx-lens", options.prefixes, "Prefixes"))
      ->delimiter(',')
      ->check(CLI::Range(0, 1 << 30))
      ->capture_default_str();
  for (const auto& [flag, key, what] : {std::tuple{"--batch", "b", "Sequences"},
                                        {"--seq-len", "q", "New tokens of each"},
                                        {"--head-dim", "head_size", "Head size"},
                                        {"--num-heads", "heads", "Query heads"},
                                        {"--num-kv-heads", "kv_heads", "KV heads"},
                                        {"--block-size", "page", "Tokens in a page"}}) {
    of_model(command.add_option(flag, options.model[key], what))->check(CLI::Range(1, 1 << 20))->capture_default_str();
  }
  of_model(command.add_option_function<std::string>(
               "--dtype", [&](const std::string& name) { options.model["bf16"] = name[0] == 'b' ? 1 : 0; },
               "float16 (the default) or bfloat16"))
      ->check(CLI::IsMember({"float16", "bfloat16", "f16", "bf16"}));
  command.add_option("--warmup", options.warm_ups, "Batches before the timed ones")
      ->check(CLI::Range(0, 10000))
      ->capture_default_str();
  command.add_option("--repeats", options.repeats, "Timed batches, of which the median counts")
      ->check(CLI::Range(1, 10000))
      ->capture_default_str();
  command.add_option("--smem-limit", options.shared_memory_limit, "Another card's shared memory, as in 49152 or 48KiB")
      ->transform(CLI::AsSizeValue(false));
  add_file(command, "--json,--output", options.json, "Keep the sweep in this result file, and resume from it");
  add_file(command, "--write", options.write, "Put rules for the winners in this file, beside those that it has");
}

int dispatch(int argc, char** argv) {
  CLI::App app("Transformer inference kernels: prove them right, and time them, on this machine.", "anywarp");
  app.set_version_flag("--version", build().version);
  app.require_subcommand(0, 1);
  int status = done;

  std::string info_json;
  CLI::App* command = app.add_subcommand("info", "Show the platform, the device and the variants");
  add_file(*command, "--json", info_json, "Write a result file that records this build");
  command->callback([&] { status = info(info_json); });

  SuiteOptions check_options;
  command = app.add_subcommand("check", "Compare every variant with the reference");
  add_case_options(*command, check_options, "quick (the default), full for the real sizes, serving or cliffs");
  command->add_flag("--all-variants", check_options.all_variants,
                    "In serving and cliffs too, which otherwise check each tier's best");
  add_file_options(*command, check_options);
  command->callback([&] { status = check(check_options); });

  BenchOptions bench_options;
  command = app.add_subcommand("bench", "Check, then time, each tier's best variant");
  add_bench_options(*command, bench_options);
  command->callback([&] { status = bench(bench_options); });

  RunOptions run_options;
  command = app.add_subcommand("run", "Run one operation on your own tensors");
  command->add_option("OP", run_options.op, "The operation")->required();
  command->add_option("IN", run_options.in, "A safetensors file with its inputs")->required();
  add_file(*command, "OUT", run_options.out, "A safetensors file for its outputs")->required();
  command->add_option("attributes", run_options.attributes, "name=value");
  command->add_option("--variant", run_options.variant, "A variant or a tier");
  command->callback([&] { status = run(run_options); });

  TuneOptions tune_options;
  command = app.add_subcommand("tune", "Check and time an operation's variants, and write rules for the winners");
  add_tune_options(*command, tune_options);
  command->callback([&] { status = tune(tune_options); });

  ReportOptions report_options;
  command = app.add_subcommand("report", "Merge result files into a verdict, the matrix and the comparison");
  command->add_option("FILE", report_options.files, "Result files")->required();
  add_file(*command, "--markdown", report_options.markdown, "Also write the tables to this file");
  add_file(*command, "--html", report_options.html, "Also write one page with the charts and every case");
  CLI::Option* against = add_file(*command, "--against", report_options.against,
                                  "Compare one FILE with this earlier one, and exit with 1 if it is worse");
  command
      ->add_flag("--partial", report_options.partial, "FILE is from part of the earlier run: what it lacks is no loss")
      ->needs(against);
  command->add_option("--beside", report_options.recorded, "Set the run in FILE beside the cards of these result files")
      ->type_name("FILE");
  command->add_option("--show", report_options.show, "How much to print, and to write with --markdown")
      ->check(CLI::IsMember({"verdict", "summary", "all"}))
      ->capture_default_str()
      ->excludes(against);
  CLI::Option* charted = command->add_option("--case", report_options.charted, "A case for --svg; may be repeated")
                             ->allow_extra_args(false);
  charted->needs(
      add_file(*command, "--svg", report_options.svg, "Also write a chart of some cases' times")->needs(charted));
  command->callback([&] { status = report(report_options); });

  SuiteOptions count_options;
  command = app.add_subcommand("count", "In an emulated build, count what each preset does, as JSON lines");
  command->add_option("--op", count_options.op, "Only this operation");
  add_file_options(*command, count_options);
  command->callback([&] { status = count(count_options); });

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
