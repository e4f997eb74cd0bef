/* A node as the model states it. The runtime shows it twice, through different calls: in a graph
 * while providers claim nodes, and then to its kernel. */
#ifndef NBF_ONNXRUNTIME_NODE_H
#define NBF_ONNXRUNTIME_NODE_H

#include "integrations/onnxruntime/values.h"

enum { MOST_PORTS = 32 };

typedef struct node {
    site at;
    const OrtKernelInfo *info; /* for a kernel; the rest is for a graph */
    const OrtNode *handle;
    const char *domain;
    size_t input_count, output_count;
    const OrtValueInfo *inputs[MOST_PORTS], *outputs[MOST_PORTS]; /* NULL where absent */
} node;

/* False if there is none, or if it has too many ports. */
bool node_in_graph(session *owner, const OrtNode *handle, node *out);
node node_of_kernel(session *owner, const char *type, const OrtKernelInfo *info);

int64_t integer_attribute(const node *self, const char *name, int64_t otherwise);
float float_attribute(const node *self, const char *name, float otherwise);

OrtStatus *input_type(const node *self, size_t index, operand *out);
bool has_input(const node *self, size_t index);

/* The rest is only for a node in a graph. */
bool is_claimed(const node *self);
bool is_standard(const node *self, const char *type);
bool is_constant(const node *self, size_t input);
OrtStatus *read_constant(const node *self, size_t input, operand *out);
OrtStatus *output_type(const node *self, operand *out);
bool is_from_outer_graph(const node *self, size_t input);
bool has_to_itself(const node *self, size_t input);
bool find_maker(const node *self, size_t input, node *out);

/* The one node that reads its first output, if the graph does not put that out too. */
bool find_only_reader(const node *self, node *out);

/* Whether it is absent, or is that text. */
bool text_attribute_is(const node *self, const char *name, const char *text);

/* Leaves `out` alone if it is absent. */
void read_integers_attribute(const node *self, const char *name, int64_t *out, size_t count);

/* Refuses any attribute but these, since a later runtime may give one a meaning. */
OrtStatus *check_attribute_names(const node *self, const char *const *known, size_t count);

#endif
