#include "bench/util.h"

#include <math.h>
#include <stdlib.h>
#include <time.h>

double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static int ascending(const void *first, const void *second) {
    const double a = *(const double *)first, b = *(const double *)second;
    return (a > b) - (a < b);
}

double median(double *values, size_t count) {
    qsort(values, count, sizeof *values, ascending);
    return (values[count / 2] + values[(count - 1) / 2]) / 2;
}

double paired(timer *a, const void *of_a, timer *b, const void *of_b, int rounds) {
    double ratios[101];
    for (int i = 0; i < rounds; i++) {
        const double early = i % 2 ? b(of_b) : 0, base = a(of_a);
        ratios[i] = (i % 2 ? early : b(of_b)) / base;
    }
    return median(ratios, (size_t)rounds);
}

void report(const char *what, double ratio, double most) {
    printf("  %-58s %5.2f  %s %.4g\n", what, ratio, ratio <= most ? "within" : "MISSES", most);
    fflush(stdout);
}

uint64_t next_random(uint64_t *state) { return nbf_hash(nbf_hash(0, ++*state), 0); }

float next_gaussian(uint64_t *state) {
    const uint64_t bits = next_random(state);
    const double u = ((double)(bits >> 32) + 1) * 0x1p-32, v = (double)(uint32_t)bits * 0x1p-32;
    return (float)(sqrt(-2 * log(u)) * cos(2 * M_PI * v));
}
