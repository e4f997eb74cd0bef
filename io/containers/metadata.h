/* The tree behind nbf_metadata. */
#ifndef NBF_IO_METADATA_H
#define NBF_IO_METADATA_H

#include <nibfold/io.h>

#include "io/containers/json.h"

/* A node owns its key, its text and its items. It starts zeroed, and can be freed at any point. */
typedef struct nbf_metadata_node {
    nbf_metadata value;
    struct nbf_metadata_node *items;
} nbf_metadata_node;

void nbf_set_boolean(nbf_metadata *value, bool truth);
void nbf_set_integer(nbf_metadata *value, int64_t integer);
void nbf_set_real(nbf_metadata *value, double real);

nbf_status nbf_set_key(nbf_metadata_node *node, const char *text, size_t bytes, nbf_error *error);
nbf_status nbf_set_string(nbf_metadata_node *node, const char *text, size_t bytes,
                          nbf_error *error);

/* Makes it an array or an object of zeroed items. */
nbf_status nbf_set_items(nbf_metadata_node *node, nbf_metadata_kind kind, size_t count,
                         nbf_error *error);

nbf_status nbf_set_json(nbf_metadata_node *node, json_t *json, nbf_error *error);

#endif
