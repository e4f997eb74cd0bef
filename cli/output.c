#include "cli/output.h"

#include "base/program.h"

#include <strings.h>

static void check_name(const request *r) {
    static const char *const other_formats[] = {".gguf", ".ggml", ".onnx", ".json", ".pt",
                                                ".pth",  ".ckpt", ".npy",  ".npz"};
    if (nbf_model_has_file(r->model, r->output))
        die(EXIT_USAGE, "%s is the model itself, or one of its files: choose another output",
            r->output);
    const char *end = strrchr(r->output, '.');
    for (size_t i = 0; end && i < NBF_COUNT(other_formats); i++)
        if (strcasecmp(end, other_formats[i]) == 0)
            die(EXIT_USAGE, "%s: nibfold writes safetensors, not %s: choose another name",
                r->output, end + 1);
}

/* Damage must not come out under new checksums. */
void check_conversion(const request *r) {
    check_name(r);
    if (!nbf_model_count(r->model)) die(EXIT_FAILURE, "the model has no tensors");
    for (size_t i = 0; i < nbf_model_count(r->model); i++) {
        const nbf_model_entry e = entry_of(r->model, i);
        if (e.packed && is_damaged(&e)) die(EXIT_FAILURE, "%s", e.problem);
    }
    const nbf_status status = nbf_model_verify(r->model, &failure);
    if (status != NBF_UNSUPPORTED) check(status);
}

static nbf_writer *writer;
static volatile sig_atomic_t stopped_by;
static bool *unread; /* for each entry */
static size_t unread_count, damaged_count;

static void note_signal(int number) { stopped_by = number; }

static void discard(void) {
    nbf_writer_destroy(writer);
    writer = NULL;
}

static void stop_if_asked(void) {
    if (!stopped_by) return;
    progress("%s", "");
    discard();
    signal(stopped_by, SIG_DFL);
    raise(stopped_by);
}

nbf_writer *begin_output(const request *r, writer_maker *make) {
    if (atexit(discard) != 0) die(EXIT_FAILURE, "out of memory");
    const int signals[] = NBF_ENDING_SIGNALS;
    for (size_t i = 0; i < NBF_COUNT(signals); i++)
        if (signal(signals[i], note_signal) == SIG_IGN) signal(signals[i], SIG_IGN);
    unread = allocate(nbf_model_count(r->model), sizeof *unread);
    check(make(r->output, &writer, &failure));
    return writer;
}

/* Evicting costs a call for each of the model's files, so it waits for enough to gain. */
void evict_after(const request *r, size_t bytes_read) {
    enum { WORTH_EVICTING = 16 << 20 };
    static size_t resident;
    resident += bytes_read;
    if (resident < WORTH_EVICTING) return;
    nbf_model_evict(r->model);
    resident = 0;
}

void next_entry(const request *r, const char *what, size_t index) {
    stop_if_asked();
    progress_step(what, index, nbf_model_count(r->model));
}

void note_unread(size_t index, nbf_status status, const char *problem, bool copied) {
    if (status == NBF_NO_MEMORY) die(EXIT_FAILURE, "%s", problem);
    complain("%s; it is %s", problem, copied ? "copied as it is" : "left out");
    unread[index] = true;
    unread_count++;
    damaged_count += status == NBF_INVALID;
}

bool is_unread(size_t index) { return unread[index]; }

int finish_output(const request *r, bool copies_suffice) {
    if ((copies_suffice ? damaged_count : unread_count) == nbf_model_count(r->model))
        die(EXIT_FAILURE, "the model has no tensor that nibfold reads");
    stop_if_asked();
    progress("finishing %s", r->output);
    check(nbf_writer_commit(writer, &failure));
    progress("%s", "");
    if (unread_count) complain("the %zu tensors named above were not converted", unread_count);
    print_warnings(r);
    return unread_count ? EXIT_INCOMPLETE : EXIT_SUCCESS;
}

void copy_entry(const request *r, size_t index) {
    const nbf_model_entry e = entry_of(r->model, index);
    if (e.array) check(nbf_writer_add_array(writer, &e, &failure));
    for (size_t part = 0; !e.array && part < e.raw_count; part++) {
        const nbf_raw raw = raw_of(r, index, part);
        check(nbf_writer_add_raw(writer, &raw, &failure));
    }
    evict_after(r, e.bytes);
}

void report_non_finite(const nbf_model_entry *e) {
    complain("warning: %s: tensor %s has a scale, an offset or a code that is not finite, so some "
             "of its values are NaN or infinite",
             e->file, e->name);
}
