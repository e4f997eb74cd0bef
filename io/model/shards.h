/* A model in several files. */
#ifndef NBF_IO_SHARDS_H
#define NBF_IO_SHARDS_H

#include "io/containers/contents.h"

#define NBF_INDEX_END ".safetensors.index.json"

/* Adds the files that `path` stands for: it is an index, one of a set of shards, or alone. */
nbf_status nbf_open_shards(nbf_contents *c, const char *path, nbf_error *error);

/* Whether two paths differ only in the number of a shard. */
bool nbf_are_shards_of_one(const char *first, const char *second);

#endif
