#include "integrations/llama.cpp/weights.h"

#include "integrations/llama.cpp/load.h"
#include "integrations/llama.cpp/model.h"
#include "integrations/llama.cpp/system/system.h"

#include <stdio.h>

typedef struct store {
    void *memory;
    packed *tensors;
} store;

record weights_type;
static atomic_int buffer_count;

static store *store_of(ggml_backend_buffer_t buffer) { return *member_of(buffer, BUFFER_CONTEXT); }

static enum ggml_status init_tensor(ggml_backend_buffer_t buffer, ggml_tensor *t) {
    store *s = store_of(buffer);
    const size_t room = packed_size(t);
    t->extra = NULL;
    if (!room) return GGML_STATUS_SUCCESS;
    packed *p = malloc(sizeof *p);
    if (!p) return GGML_STATUS_ALLOC_FAILED;
    *p = (packed){.next = s->tensors,
                  .type = t->type,
                  .n = ggml_nrows(t),
                  .k = t->ne[0],
                  .place = t->data,
                  .room = room};
    t->extra = s->tensors = p;
    return GGML_STATUS_SUCCESS;
}

static void reset(ggml_backend_buffer_t buffer) {
    store *s = store_of(buffer);
    while (s->tensors) {
        packed *p = s->tensors;
        s->tensors = p->next;
        nbf_weights_destroy(p->weights);
        nbf_free(p->plain);
        free(p);
    }
}

/* ggml takes no status from a write, so a failure is kept until the weights are used. */
static void write_packed(packed *p, size_t offset, const void *data, size_t size) {
    nbf_error error = NBF_INIT(nbf_error);
    nbf_free(atomic_exchange(&p->plain, NULL));
    const bool is_first = !p->weights;
    if (is_first && !p->lost &&
        nbf_weights_create_gguf((int)p->type + NBF_GGUF_EXPANDED, p->n, p->k, p->place, p->room,
                                &p->weights, &error) != NBF_OK) {
        LOG_ERROR("cannot pack a tensor: %s\n", error.message);
        p->lost = true;
    }
    if (!p->weights) return;
    load_blocks(p->weights, ggml_row_size(p->type, p->k), offset, data, size);
    /* llama.cpp locks only buffers that the CPU can read, and does so before it writes ours. */
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    if (is_first && !lock_if_others_are(p->place, p->room) && !atomic_flag_test_and_set(&warned))
        LOG_WARNING("could not lock the weights in memory: see ulimit -l\n");
}

static void fill_packed(packed *p, size_t offset, uint8_t value, size_t size) {
    uint8_t values[4096];
    memset(values, value, sizeof values);
    for (size_t at = 0; at < size; at += sizeof values)
        write_packed(p, offset + at, values, MIN(sizeof values, size - at));
}

static void set_tensor(ggml_backend_buffer_t buffer, ggml_tensor *t, const void *data,
                       size_t offset, size_t size) {
    (void)buffer;
    packed *p = root_of(t)->extra;
    if (p)
        write_packed(p, t->view_offs + offset, data, size);
    else
        memcpy((char *)t->data + offset, data, size);
}

static void memset_tensor(ggml_backend_buffer_t buffer, ggml_tensor *t, uint8_t value,
                          size_t offset, size_t size) {
    (void)buffer;
    packed *p = root_of(t)->extra;
    if (p)
        fill_packed(p, t->view_offs + offset, value, size);
    else
        memset((char *)t->data + offset, value, size);
}

static void get_tensor(ggml_backend_buffer_t buffer, const ggml_tensor *t, void *data,
                       size_t offset, size_t size) {
    (void)buffer;
    const packed *p = root_of(t)->extra;
    if (!p) {
        memcpy(data, (const char *)t->data + offset, size);
        return;
    }
    if (chosen.log) fprintf(stderr, NAME ": %s is read back\n", root_of(t)->name);
    if (nbf_weights_read_gguf(p->weights, t->view_offs + offset, data, size, NULL) != NBF_OK)
        memset(data, 0, size); /* nothing has been written */
}

bool read_back(ggml_tensor *copy) {
    const ggml_tensor *root = root_of(copy);
    packed *p = root->extra;
    if (!p->plain) {
        void *made = nbf_allocate(ggml_nbytes(root)), *none = NULL;
        if (!made) {
            LOG_ERROR("out of memory to read back %s\n", root->name);
            return false;
        }
        get_tensor(root->buffer, root, made, 0, ggml_nbytes(root));
        if (!atomic_compare_exchange_strong(&p->plain, &none, made)) nbf_free(made);
    }
    copy->data = (char *)p->plain + copy->view_offs;
    return true;
}

static void clear(ggml_backend_buffer_t buffer, uint8_t value) {
    const store *s = store_of(buffer);
    memset(s->memory, value, ggml_backend_buffer_get_size(buffer));
    for (packed *p = s->tensors; p; p = p->next) {
        nbf_weights_destroy(p->weights);
        p->weights = NULL;
        p->lost = false;
        fill_packed(p, 0, value, (size_t)p->n * ggml_row_size(p->type, p->k));
    }
}

static void *get_base(ggml_backend_buffer_t buffer) { return store_of(buffer)->memory; }

static void free_buffer(ggml_backend_buffer_t buffer) {
    reset(buffer);
    buffer_count--;
    nbf_free(get_base(buffer));
    free(store_of(buffer));
}

static ggml_backend_buffer_t alloc_buffer(ggml_backend_buffer_type_t type, size_t size) {
    struct ggml_backend_buffer_i functions = {0};
    *member_of(&functions.table, BUFFER_FREE) = AS_ADDRESS(free_buffer);
    *member_of(&functions.table, BUFFER_BASE) = AS_ADDRESS(get_base);
    *member_of(&functions.table, BUFFER_INIT_TENSOR) = AS_ADDRESS(init_tensor);
    *member_of(&functions.table, BUFFER_FILL) = AS_ADDRESS(memset_tensor);
    *member_of(&functions.table, BUFFER_SET) = AS_ADDRESS(set_tensor);
    *member_of(&functions.table, BUFFER_GET) = AS_ADDRESS(get_tensor);
    *member_of(&functions.table, BUFFER_CLEAR) = AS_ADDRESS(clear);
    *member_of(&functions.table, BUFFER_RESET) = AS_ADDRESS(reset);
    store *s = calloc(1, sizeof *s);
    if (s) s->memory = nbf_allocate(size);
    if (s && s->memory) {
        buffer_count++;
        forget_model();
        return ggml_backend_buffer_init(type, functions, s, size);
    }
    LOG_ERROR("out of memory for %zu bytes of weights\n", size);
    free(s);
    return NULL;
}

static const char *get_name(ggml_backend_buffer_type_t type) {
    (void)type;
    return NAME;
}

static size_t get_alignment(ggml_backend_buffer_type_t type) {
    (void)type;
    return NBF_ALIGNMENT;
}

static size_t get_alloc_size(ggml_backend_buffer_type_t type, const ggml_tensor *t) {
    (void)type;
    const size_t room = packed_size(t);
    return MAX(room, ggml_nbytes(t));
}

/* The CPU cannot read packed weights. But llama.cpp's --fit counts only memory that it can, in a
 * run that allocates none. Beside a GPU we hold only what ggml would repack, and not count. */
static bool is_host(ggml_backend_buffer_type_t type) {
    (void)type;
    for (size_t i = 0; i < ggml_backend_dev_count(); i++)
        if (is_gpu(ggml_backend_dev_get(i))) return false;
    return buffer_count == 0;
}

void make_weights_type(ggml_backend_dev_t device) {
    *member_of(&weights_type, TYPE_NAME) = AS_ADDRESS(get_name);
    *member_of(&weights_type, TYPE_ALLOCATE) = AS_ADDRESS(alloc_buffer);
    *member_of(&weights_type, TYPE_ALIGNMENT) = AS_ADDRESS(get_alignment);
    *member_of(&weights_type, TYPE_ROOM) = AS_ADDRESS(get_alloc_size);
    *member_of(&weights_type, TYPE_IS_HOST) = AS_ADDRESS(is_host);
    *member_of(&weights_type, TYPE_DEVICE) = device;
}
