/* Uses llama.cpp's library for test_models.py.
 *
 *   drive quantize IN OUT FTYPE
 *   drive logits MODEL OUT [no-mmap] [mlock] [no-repack] [split] [no-flash] [f16|q8_0] [pool]
 *                          [contexts] [abort] [ADAPTER.gguf] [rpc=ADDRESS...]
 *
 * The second writes the logits of a prompt and of the single tokens after it, for each context. It
 * prints how many threads the process then has, how often it was asked whether to abort, and its
 * memory. With `abort`, a first try at the prompt is aborted half way. */
#include <dirent.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <ggml-cpu.h>
#include <llama.h>

enum { PROMPT = 40, TOKENS = 44, THREADS = 2, MOST_CONTEXTS = 3 };

typedef struct session {
    struct llama_context *context;
    size_t vocabulary;
    float *logits;
    int threads, polls, polls_to_abort;
} session;

static void need(bool condition, const char *what) {
    if (condition) return;
    fprintf(stderr, "drive: cannot %s\n", what);
    exit(1);
}

static int count_threads(void) {
    DIR *tasks = opendir("/proc/self/task");
    need(tasks, "count threads");
    int count = 0;
    for (const struct dirent *task = NULL; (task = readdir(tasks));) count += *task->d_name != '.';
    closedir(tasks);
    return count;
}

static bool should_abort(void *argument) {
    session *s = argument;
    return ++s->polls == s->polls_to_abort;
}

static void *run_session(void *argument) {
    session *s = argument;
    struct llama_batch_ext *batch = llama_batch_ext_init(s->context);
    for (llama_pos at = 0, first = 0; at < TOKENS; at++) {
        const llama_token token = (100 + 37 * at) % (llama_token)s->vocabulary;
        const int32_t index = llama_batch_ext_add_token(batch, 0, token);
        llama_batch_ext_set_pos(batch, index, &at);
        llama_batch_ext_set_output_logits(batch, index, true);
        if (at + 1 < PROMPT) continue;
        if (s->polls < s->polls_to_abort)
            need(llama_process(s->context, LLAMA_PROCESS_TYPE_DECODE, batch) == 2, "abort");
        need(llama_process(s->context, LLAMA_PROCESS_TYPE_DECODE, batch) == 0, "decode");
        memcpy(s->logits + (size_t)first * s->vocabulary, llama_get_logits(s->context),
               (size_t)(index + 1) * s->vocabulary * sizeof(float));
        llama_batch_ext_clear(batch);
        first = at + 1;
    }
    s->threads = count_threads();
    llama_batch_ext_free(batch);
    return NULL;
}

static const char *option(char **options, const char *part) {
    for (; *options; options++)
        if (strstr(*options, part)) return *options;
    return NULL;
}

static void print_memory(void) {
    char line[256];
    FILE *status = fopen("/proc/self/smaps_rollup", "r");
    need(status, "read the status");
    while (fgets(line, sizeof line, status)) fputs(line, stdout);
    fclose(status);
}

static void add_workers(char **options) {
    for (; *options; options++) {
        if (strncmp(*options, "rpc=", 4) != 0) continue;
        ggml_backend_reg_t (*add)(const char *) = ggml_backend_reg_get_proc_address(
            ggml_backend_reg_by_name("RPC"), "ggml_backend_rpc_add_server");
        ggml_backend_register(add(*options + 4));
    }
}

static void write_logits(const char *path, FILE *out, char **options) {
    struct llama_model_params loading = llama_model_default_params();
    if (option(options, "mlock")) loading.load_mode = LLAMA_LOAD_MODE_MMAP_MLOCK;
    if (option(options, "no-mmap"))
        loading.load_mode = option(options, "mlock") ? LLAMA_LOAD_MODE_MLOCK : LLAMA_LOAD_MODE_NONE;
    if (option(options, "split")) loading.split_mode = LLAMA_SPLIT_MODE_TENSOR;
    loading.use_extra_bufts = !option(options, "no-repack");
    struct llama_model *model = llama_model_load_from_file(path, loading);
    need(model, "load the model");
    const char *adapter_path = option(options, ".gguf");
    struct llama_adapter_lora *adapter =
        adapter_path ? llama_adapter_lora_init(model, adapter_path) : NULL;
    need(adapter || !adapter_path, "load the adapter");
    struct ggml_threadpool_params pooling = ggml_threadpool_params_default(THREADS);
    ggml_threadpool_t pool = option(options, "pool") ? ggml_threadpool_new(&pooling) : NULL;

    struct llama_context_params params = llama_context_default_params();
    params.n_threads = params.n_threads_batch = THREADS;
    params.type_k = params.type_v = option(options, "q8_0")  ? GGML_TYPE_Q8_0
                                    : option(options, "f16") ? GGML_TYPE_F16
                                                             : GGML_TYPE_F32;
    if (option(options, "no-flash")) params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    const size_t vocabulary = (size_t)llama_vocab_n_tokens(llama_model_get_vocab(model));
    const int count = option(options, "contexts") ? MOST_CONTEXTS : 1;
    session sessions[MOST_CONTEXTS];
    pthread_t others[MOST_CONTEXTS];
    for (session *s = sessions; s < sessions + count; s++) {
        *s = (session){llama_init_from_model(model, params),
                       vocabulary,
                       calloc(TOKENS * vocabulary, sizeof(float)),
                       0,
                       0,
                       option(options, "abort") ? 20 : 0};
        need(s->context && s->logits, "make a context");
        llama_set_abort_callback(s->context, should_abort, s);
        if (adapter) llama_set_adapters_lora(s->context, &adapter, 1, (float[]){1});
        if (pool) llama_attach_threadpool(s->context, pool, NULL);
    }
    for (int i = 1; i < count; i++)
        need(pthread_create(&others[i], NULL, run_session, &sessions[i]) == 0, "start a thread");
    run_session(sessions);
    for (int i = 0; i < count; i++) {
        if (i > 0) pthread_join(others[i], NULL);
        fwrite(sessions[i].logits, sizeof(float), TOKENS * vocabulary, out);
        free(sessions[i].logits);
        llama_free(sessions[i].context);
    }
    printf("%d %d\n", sessions[0].threads, sessions[0].polls);
    print_memory();
    ggml_threadpool_free(pool);
    llama_model_free(model);
}

int main(int argc, char **argv) {
    need(argc >= 4, "do without arguments");
    ggml_backend_load_all();
    llama_backend_init();
    if (strcmp(argv[1], "quantize") == 0 && argc == 5) {
        llama_model_quantize_params params = llama_model_quantize_default_params();
        params.ftype = (enum llama_ftype)strtol(argv[4], NULL, 10);
        params.allow_requantize = true;
        return (int)llama_model_quantize(argv[2], argv[3], &params);
    }
    fprintf(stderr, "%s\n", llama_print_system_info());
    FILE *out = fopen(argv[3], "wb");
    need(out, "write the logits");
    add_workers(argv + 4);
    write_logits(argv[2], out, argv + 4);
    return fclose(out);
}
