#include "tests/support/test.h"

#include <sys/mman.h>
#include <unistd.h>

nbf_error error = NBF_INIT(nbf_error);

static char case_name[400];
static uint64_t seed;

typedef struct piece {
    struct piece *next;
    void *memory;
    size_t mapped; /* 0 if it came from calloc */
} piece;

static piece *pieces;

void set_seed(uint64_t value) { seed = value << 32; }

int start_test(UNUSED_STATE) {
    const char *chosen = getenv("NIBFOLD_SEED");
    set_seed(chosen ? strtoull(chosen, NULL, 10) : 0);
    case_name[0] = '\0';
    return 0;
}

int end_test(UNUSED_STATE) {
    release_scratch();
    return 0;
}

void fail_at(const char *file, int line, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_error("%s (seed %" PRIu64 "): ", case_name, seed >> 32);
    vprint_error(format, arguments);
    print_error("\n");
    va_end(arguments);
    _fail(file, line);
    abort();
}

void expect_status(nbf_status status, nbf_status expected, const char *words, const char *file,
                   int line) {
    const char *message = status == NBF_OK ? "" : error.message;
    if (status != expected || !strstr(message, words) || (status && error.status != status))
        fail_at(file, line, "got %s \"%s\", expected %s \"%s\"", nbf_status_name(status), message,
                nbf_status_name(expected), words);
    error.message[0] = '\0';
}

void in_case(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(case_name, sizeof case_name, format, arguments);
    va_end(arguments);
}

uint64_t random_bits(void) {
    uint64_t z = ++seed * 0x9e3779b97f4a7c15u;
    for (int round = 0; round < 2; round++) z = (z ^ z >> 31) * 0xd6e8feb86659fd93u;
    return z ^ z >> 32;
}

int64_t random_below(int64_t limit) { return (int64_t)(random_bits() % (uint64_t)limit); }

float random_unit(void) { return (float)(random_below(1 << 24) - (1 << 23)) * 0x1p-23f; }

void shuffle(int32_t *order, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        const int64_t j = random_below(i + 1);
        order[i] = order[j];
        order[j] = (int32_t)i;
    }
}

static void *keep(void *memory, size_t mapped) {
    piece *p = malloc(sizeof *p);
    if (!p || !memory || memory == MAP_FAILED) abort();
    *p = (piece){pieces, memory, mapped};
    pieces = p;
    return memory;
}

void *scratch(size_t bytes) { return keep(calloc(bytes ? bytes : 1, 1), 0); }

void *guarded(const void *bytes, size_t count) {
    const size_t page = (size_t)sysconf(_SC_PAGESIZE), room = (count + page - 1) / page * page;
    uint8_t *memory =
        keep(mmap(NULL, room + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
             room + page);
    assert_int_equal(mprotect(memory + room, page, PROT_NONE), 0);
    return memcpy(memory + room - count, bytes, count);
}

void *shifted(const void *bytes, size_t count, size_t shift) {
    return memcpy((uint8_t *)scratch(count + shift) + shift, bytes, count);
}

void release_scratch(void) {
    for (piece *next; pieces; pieces = next) {
        next = pieces->next;
        if (pieces->mapped)
            munmap(pieces->memory, pieces->mapped);
        else
            free(pieces->memory);
        free(pieces);
    }
}

void assert_same_floats(const float *actual, const float *expected, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        const float a = actual[i], b = expected[i];
        CHECK((a == b && !signbit(a) == !signbit(b)) || (isnan(a) && isnan(b)),
              "element %" PRId64 " is %a (%g), expected %a (%g)", i, a, a, b, b);
    }
}
