#include "bench/gbench.h"

#include "console/console.h"

#include <benchmark/benchmark.h>

#include <cctype>
#include <cstdlib>
#include <memory>
#include <ostream>
#include <string>
#include <string_view>

struct gbench_state {
    benchmark::State &state;
};

namespace {

bool own_format = true, own_min_time = true;
const char *out_path, *out_format;

class Table : public benchmark::BenchmarkReporter {
  public:
    explicit Table(FILE *out) : out_(out) {}

    bool ReportContext(const Context & /*context*/) override { return true; }

    void ReportRuns(const std::vector<Run> &runs) override {
        for (const Run &run : runs)
            if (run.aggregate_name.empty() || run.aggregate_name == "median") show(run);
    }

  private:
    FILE *out_;

    void show(const Run &run) {
        benchmark::UserCounters c = run.counters;
        const bool real = c.count("error_vs_file") != 0;
        const std::string name = run.run_name.function_name + " " + run.aggregate_name;
        if (ftell(out_) == 0)
            fprintf(out_, "\n%-26s %7s %9s %9s %6s %8s %8s%s  %s\n", "weights/activations",
                    "threads", "ms/token", "tokens/s", "GB/s", "of limit", "error",
                    real ? "  vs file" : "", "kernel");
        fprintf(out_, "%-26s %7.0f %9.4g %9.1f %6.1f %7.0f%% %8.1e", name.c_str(),
                c["threads_used"].value, c["ms_per_token"].value, c["tokens_per_s"].value,
                c["GB_per_s"].value, 100 * c["read_limit_share"].value, c["error"].value);
        if (real) fprintf(out_, " %8.1e", c["error_vs_file"].value);
        fprintf(out_, "  %s\n", run.report_label.c_str());
        if (c["scalar_layers"].value > 0)
            fprintf(out_,
                    "  Warning: scalar kernels, which are slow, ran on %.0f of %.0f layers.\n",
                    c["scalar_layers"].value, c["layers"].value);
    }
};

/* Google Benchmark does not look whether its file was written. */
template <class Reporter> class Checked : public Reporter {
  public:
    using Reporter::Reporter;

    void Finalize() override {
        Reporter::Finalize();
        if (!this->GetOutputStream().flush()) die(1, "%s: could not write the report", out_path);
    }
};

std::unique_ptr<benchmark::BenchmarkReporter> file_reporter() {
    using benchmark::ConsoleReporter;
    const std::string_view format = out_format ? out_format : "json";
    if (!out_path || !*out_path) return nullptr;
    if (format == "json") return std::make_unique<Checked<benchmark::JSONReporter>>();
    if (format == "console")
        return std::make_unique<Checked<ConsoleReporter>>(ConsoleReporter::OO_None);
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
    return std::make_unique<Checked<benchmark::CSVReporter>>();
#pragma GCC diagnostic pop
}

/* Its last value, or else that of the environment variable that stands for it; or NULL. */
const char *flag(int argc, char **argv, std::string name) {
    const std::string start = "--" + name + "=";
    for (int i = argc - 1; i > 0; i--)
        if (std::string_view(argv[i]).rfind(start, 0) == 0) return argv[i] + start.size();
    for (char &c : name) c = static_cast<char>(std::toupper(c));
    return std::getenv(name.c_str());
}

} // namespace

/* Left to itself, Google Benchmark meets a bad flag with its help and status 0, or aborts. */
void gbench_initialize(int *argc, char **argv) {
    static const char *const formats[] = {"console", "json", "csv", nullptr};
    const char *format = flag(*argc, argv, "benchmark_format"),
               *repetitions = flag(*argc, argv, "benchmark_repetitions");
    own_format = !format;
    own_min_time = !flag(*argc, argv, "benchmark_min_time");
    out_path = flag(*argc, argv, "benchmark_out");
    out_format = flag(*argc, argv, "benchmark_out_format");
    if (format) parse_choice("benchmark_format", format, formats);
    if (out_format) parse_choice("benchmark_out_format", out_format, formats);
    if (repetitions) parse_number("benchmark_repetitions", repetitions, 1);
    benchmark::Initialize(argc, argv,
                          [] { die(2, "a --benchmark_ flag has a bad value: see --help"); });
}

void gbench_register(const char *name, gbench_fn *run, void *context, double seconds) {
    // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks): the library keeps it
    auto *entry = benchmark::RegisterBenchmark(name, [run, context](benchmark::State &state) {
        gbench_state wrapped{state};
        run(&wrapped, context);
    });
    entry->UseManualTime()->Unit(benchmark::kMillisecond);
    if (own_min_time) entry->MinTime(seconds);
}

void gbench_add_context(const char *key, const char *value) {
    benchmark::AddCustomContext(key, value);
}

size_t gbench_run(FILE *out) {
    Table table(out);
    const size_t count =
        benchmark::RunSpecifiedBenchmarks(own_format ? &table : nullptr, file_reporter().get());
    benchmark::Shutdown();
    return count;
}

bool gbench_keep_running(gbench_state *state) { return state->state.KeepRunning(); }

void gbench_set_time(gbench_state *state, double seconds) {
    state->state.SetIterationTime(seconds);
}

void gbench_set_counter(gbench_state *state, const char *name, double value) {
    state->state.counters[name] = value;
}

void gbench_set_label(gbench_state *state, const char *label) { state->state.SetLabel(label); }
