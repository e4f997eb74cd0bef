#include "bench/gbench.h"

#include <benchmark/benchmark.h>

#include <cmath>
#include <string_view>

struct gbench_state {
    benchmark::State &state;
};

struct gbench_result {
    const benchmark::BenchmarkReporter::Run &run;
};

namespace {

bool own_format = true, own_min_time = true;

class Table : public benchmark::BenchmarkReporter {
  public:
    explicit Table(void (*show)(const gbench_result *)) : show_(show) {}

    bool ReportContext(const Context & /*context*/) override { return true; }

    void ReportRuns(const std::vector<Run> &runs) override {
        for (const Run &run : runs) {
            const gbench_result result{run};
            show_(&result);
        }
    }

  private:
    void (*show_)(const gbench_result *);
};

} // namespace

void gbench_initialize(int *argc, char **argv) {
    for (int i = 1; i < *argc; i++) {
        const std::string_view flag = argv[i];
        own_format = own_format && flag.rfind("--benchmark_format", 0) != 0;
        own_min_time = own_min_time && flag.rfind("--benchmark_min_time", 0) != 0;
    }
    benchmark::Initialize(argc, argv);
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

size_t gbench_run(void (*show)(const gbench_result *)) {
    Table table(show);
    const size_t count = own_format ? benchmark::RunSpecifiedBenchmarks(&table)
                                    : benchmark::RunSpecifiedBenchmarks();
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

const char *gbench_name(const gbench_result *result) {
    return result->run.run_name.function_name.c_str();
}

const char *gbench_statistic(const gbench_result *result) {
    return result->run.aggregate_name.c_str();
}

const char *gbench_label(const gbench_result *result) { return result->run.report_label.c_str(); }

double gbench_counter(const gbench_result *result, const char *name) {
    const auto found = result->run.counters.find(name);
    return found == result->run.counters.end() ? NAN : found->second.value;
}
