#include "integrations/onnxruntime/node.h"

#include <stdio.h>

static OrtStatus *read_node(const OrtApi *api, node *self) {
    const char *name = NULL;
    ORT_TRY(api->Node_GetOperatorType(self->handle, &self->at.type));
    ORT_TRY(api->Node_GetDomain(self->handle, &self->domain));
    ORT_TRY(api->Node_GetName(self->handle, &name));
    snprintf(self->at.name, sizeof self->at.name, "%s", name);
    ORT_TRY(api->Node_GetNumInputs(self->handle, &self->input_count));
    ORT_TRY(api->Node_GetNumOutputs(self->handle, &self->output_count));
    ORT_TRY(api->Node_GetInputs(self->handle, self->inputs, MOST_PORTS));
    return api->Node_GetOutputs(self->handle, self->outputs, MOST_PORTS);
}

bool node_in_graph(session *owner, const OrtNode *handle, node *out) {
    *out = (node){.at = {.session = owner, .api = owner->api}, .handle = handle};
    return handle && is_ok(owner->api, read_node(owner->api, out));
}

node node_of_kernel(session *owner, const char *type, const OrtKernelInfo *info) {
    node self = {.at = {.session = owner, .api = owner->api, .type = type}, .info = info};
    size_t room = sizeof self.at.name;
    is_ok(owner->api, owner->api->KernelInfo_GetNodeName(info, self.at.name, &room));
    is_ok(owner->api, owner->api->KernelInfo_GetInputCount(info, &self.input_count));
    return self;
}

static bool read_attribute(const node *self, const char *name, OrtOpAttrType type, void *out,
                           size_t room) {
    const OrtApi *api = self->at.api;
    const OrtOpAttr *found = NULL;
    return is_ok(api, api->Node_GetAttributeByName(self->handle, name, &found)) && found &&
           is_ok(api, api->ReadOpAttr(found, type, out, room, &room));
}

int64_t integer_attribute(const node *self, const char *name, int64_t otherwise) {
    const OrtApi *api = self->at.api;
    int64_t value = 0;
    const bool found = self->info
                           ? is_ok(api, api->KernelInfoGetAttribute_int64(self->info, name, &value))
                           : read_attribute(self, name, ORT_OP_ATTR_INT, &value, sizeof value);
    return found ? value : otherwise;
}

float float_attribute(const node *self, const char *name, float otherwise) {
    const OrtApi *api = self->at.api;
    float value = 0;
    const bool found = self->info
                           ? is_ok(api, api->KernelInfoGetAttribute_float(self->info, name, &value))
                           : read_attribute(self, name, ORT_OP_ATTR_FLOAT, &value, sizeof value);
    return found ? value : otherwise;
}

bool text_attribute_is(const node *self, const char *name, const char *text) {
    char value[256] = "";
    return !read_attribute(self, name, ORT_OP_ATTR_STRING, value, sizeof value - 1) ||
           strcmp(value, text) == 0;
}

void read_integers_attribute(const node *self, const char *name, int64_t *out, size_t count) {
    read_attribute(self, name, ORT_OP_ATTR_INTS, out, count * sizeof *out);
}

bool has_input(const node *self, size_t index) {
    const OrtApi *api = self->at.api;
    size_t name_bytes = 0;
    if (index >= self->input_count) return false;
    if (!self->info) return self->inputs[index] != NULL;
    return is_ok(api, api->KernelInfo_GetInputName(self->info, index, NULL, &name_bytes)) &&
           name_bytes > 1;
}

static OrtStatus *type_in_graph(const site *at, const OrtValueInfo *value, operand *out) {
    const OrtTypeInfo *type = NULL;
    if (value) ORT_TRY(at->api->GetValueInfoTypeInfo(value, &type));
    return read_type(at, type, out);
}

OrtStatus *input_type(const node *self, size_t index, operand *out) {
    if (!has_input(self, index)) return read_type(&self->at, NULL, out);
    if (!self->info) return type_in_graph(&self->at, self->inputs[index], out);
    OrtTypeInfo *type = NULL;
    ORT_TRY(self->at.api->KernelInfo_GetInputTypeInfo(self->info, index, &type));
    OrtStatus *status = read_type(&self->at, type, out);
    self->at.api->ReleaseTypeInfo(type);
    return status;
}

OrtStatus *output_type(const node *self, operand *out) {
    return type_in_graph(&self->at, self->outputs[0], out);
}

bool is_claimed(const node *self) {
    const char *provider = NULL;
    is_ok(self->at.api, self->at.api->Node_GetEpName(self->handle, &provider));
    return provider && *provider;
}

bool is_standard(const node *self, const char *type) {
    return !*self->domain && strcmp(self->at.type, type) == 0;
}

bool is_constant(const node *self, size_t input) {
    const OrtApi *api = self->at.api;
    bool constant = false;
    return has_input(self, input) &&
           is_ok(api, api->ValueInfo_IsConstantInitializer(self->inputs[input], &constant)) &&
           constant;
}

OrtStatus *read_constant(const node *self, size_t input, operand *out) {
    const OrtValue *value = NULL;
    if (is_constant(self, input))
        ORT_TRY(self->at.api->ValueInfo_GetInitializerValue(self->inputs[input], &value));
    return read_value(&self->at, value, out);
}

bool find_maker(const node *self, size_t input, node *out) {
    const OrtApi *api = self->at.api;
    const OrtNode *maker = NULL;
    return has_input(self, input) &&
           is_ok(api, api->ValueInfo_GetValueProducer(self->inputs[input], &maker, NULL)) &&
           node_in_graph(self->at.session, maker, out);
}

static bool has_one_reader(const OrtApi *api, const OrtValueInfo *value) {
    bool put_out = true;
    size_t count = 0;
    return is_ok(api, api->ValueInfo_IsGraphOutput(value, &put_out)) && !put_out &&
           is_ok(api, api->ValueInfo_GetValueNumConsumers(value, &count)) && count == 1;
}

bool is_from_outer_graph(const node *self, size_t input) {
    const OrtApi *api = self->at.api;
    bool outer = false;
    return is_ok(api, api->ValueInfo_IsFromOuterScope(self->inputs[input], &outer)) && outer;
}

bool has_to_itself(const node *self, size_t input) {
    return has_one_reader(self->at.api, self->inputs[input]);
}

bool find_only_reader(const node *self, node *out) {
    const OrtApi *api = self->at.api;
    const OrtValueInfo *value = self->outputs[0];
    const OrtNode *reader = NULL;
    int64_t input = 0;
    return has_one_reader(api, value) &&
           is_ok(api, api->ValueInfo_GetValueConsumers(value, &reader, &input, 1)) &&
           node_in_graph(self->at.session, reader, out);
}

OrtStatus *check_attribute_names(const node *self, const char *const *known, size_t count) {
    const OrtOpAttr *attributes[64] = {NULL};
    ORT_TRY(self->at.api->Node_GetAttributes(self->handle, attributes, NBF_COUNT(attributes)));
    for (size_t i = 0; i < NBF_COUNT(attributes) && attributes[i]; i++) {
        const char *name = NULL;
        size_t place = 0;
        ORT_TRY(self->at.api->OpAttr_GetName(attributes[i], &name));
        while (place < count && strcmp(known[place], name) != 0) place++;
        if (place == count) return refuse(&self->at, ORT_NOT_IMPLEMENTED, "it has %s", name);
    }
    return NULL;
}
