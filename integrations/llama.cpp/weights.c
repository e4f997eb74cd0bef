#include "integrations/llama.cpp/weights.h"

#include "integrations/llama.cpp/load.h"

#include <stdio.h>

typedef struct store {
    void *memory;
    packed *tensors;
} store;

static atomic_int buffer_count;

/* 0 if the tensor is not packed. */
static size_t packed_size(const ggml_tensor *t) {
    size_t size = 0;
    if (is_packable(t))
        nbf_weights_packed_size_gguf((int)t->type, ggml_nrows(t), t->ne[0], &size, NULL);
    return size;
}

static enum ggml_status init_tensor(ggml_backend_buffer_t buffer, ggml_tensor *t) {
    store *s = buffer->context;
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
                  .room = room,
                  .logged = ATOMIC_FLAG_INIT};
    t->extra = s->tensors = p;
    return GGML_STATUS_SUCCESS;
}

static void reset(ggml_backend_buffer_t buffer) {
    store *s = buffer->context;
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
        nbf_weights_create_gguf((int)p->type, p->n, p->k, p->place, p->room, &p->weights, &error) !=
            NBF_OK) {
        GGML_LOG_ERROR(NAME ": cannot pack a tensor: %s\n", error.message);
        p->lost = true;
    }
    if (!p->weights) return;
    load_blocks(p->weights, ggml_row_size(p->type, p->k), offset, data, size);
    if (is_first) lock_if_others_are(p->place, p->room);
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
            GGML_LOG_ERROR(NAME ": out of memory to read back %s\n", root->name);
            return false;
        }
        get_tensor(root->buffer, root, made, 0, ggml_nbytes(root));
        if (!atomic_compare_exchange_strong(&p->plain, &none, made)) nbf_free(made);
    }
    copy->data = (char *)p->plain + copy->view_offs;
    return true;
}

static void clear(ggml_backend_buffer_t buffer, uint8_t value) {
    const store *s = buffer->context;
    memset(s->memory, value, buffer->size);
    for (packed *p = s->tensors; p; p = p->next) {
        nbf_weights_destroy(p->weights);
        p->weights = NULL;
        p->lost = false;
        fill_packed(p, 0, value, (size_t)p->n * ggml_row_size(p->type, p->k));
    }
}

static void *get_base(ggml_backend_buffer_t buffer) { return ((store *)buffer->context)->memory; }

static void free_buffer(ggml_backend_buffer_t buffer) {
    reset(buffer);
    buffer_count--;
    nbf_free(get_base(buffer));
    free(buffer->context);
}

static ggml_backend_buffer_t alloc_buffer(ggml_backend_buffer_type_t type, size_t size) {
    static const struct ggml_backend_buffer_i functions = {.free_buffer = free_buffer,
                                                           .get_base = get_base,
                                                           .init_tensor = init_tensor,
                                                           .memset_tensor = memset_tensor,
                                                           .set_tensor = set_tensor,
                                                           .get_tensor = get_tensor,
                                                           .clear = clear,
                                                           .reset = reset};
    store *s = calloc(1, sizeof *s);
    if (s) s->memory = nbf_allocate(size);
    if (s && s->memory) {
        buffer_count++;
        return ggml_backend_buffer_init(type, functions, s, size);
    }
    GGML_LOG_ERROR(NAME ": out of memory for %zu bytes of weights\n", size);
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

struct ggml_backend_buffer_type weights_type = {.iface = {.get_name = get_name,
                                                          .alloc_buffer = alloc_buffer,
                                                          .get_alignment = get_alignment,
                                                          .get_alloc_size = get_alloc_size,
                                                          .is_host = is_host}};
