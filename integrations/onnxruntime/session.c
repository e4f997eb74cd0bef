#include "integrations/onnxruntime/session.h"

#include <stdarg.h>
#include <stdio.h>

static OrtStatus *refuse_setting(const OrtApi *api, const char *key, const char *value,
                                 const char *allowed) {
    char message[160];
    snprintf(message, sizeof message, "%s is \"%.64s\", not %s", key, value, allowed);
    return api->CreateStatus(ORT_INVALID_ARGUMENT, message);
}

static OrtStatus *read_settings(session *self, const OrtKeyValuePairs *settings) {
    const OrtApi *api = self->api;
    const char *level = api->GetKeyValue(settings, "session.qdq_matmulnbits_accuracy_level");
    self->fused_accuracy_level = level ? strtoll(level, NULL, 10) : 4;

    const char *nodes = api->GetKeyValue(settings, "nibfold.nodes");
    self->takes_all = nodes && strcmp(nodes, "all") == 0;
    if (nodes && !self->takes_all && strcmp(nodes, "faster") != 0)
        return refuse_setting(api, "nibfold.nodes", nodes, "faster or all");

    const char *chosen = api->GetKeyValue(settings, "nibfold.precision"), *name = NULL;
    self->has_precision = chosen != NULL;
    if (!chosen) return NULL;
    while ((name = nbf_precision_name(self->precision)) && strcmp(chosen, name) != 0)
        self->precision++;
    return name ? NULL : refuse_setting(api, "nibfold.precision", chosen, "f32, int16 or int8");
}

OrtStatus *read_options(session *self, const OrtSessionOptions *options) {
    OrtKeyValuePairs *settings = NULL;
    ORT_TRY(self->api->GetSessionOptionsConfigEntries(options, &settings));
    OrtStatus *status = read_settings(self, settings);
    self->api->ReleaseKeyValuePairs(settings);
    return status;
}

bool is_ok(const OrtApi *api, OrtStatus *status) {
    if (status) api->ReleaseStatus(status);
    return !status;
}

OrtStatus *no_memory(const OrtApi *api) {
    return api->CreateStatus(ORT_FAIL, "nibfold: out of memory");
}

OrtStatus *refuse(const site *at, OrtErrorCode code, const char *format, ...) {
    char message[1200];
    const size_t used =
        (size_t)snprintf(message, sizeof message, "nibfold: %s node \"%s\": ", at->type, at->name);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message + used, sizeof message - used, format, arguments);
    va_end(arguments);
    return at->api->CreateStatus(code, message);
}

OrtStatus *status_of(const site *at, nbf_status status, const nbf_error *error) {
    if (status == NBF_OK) return NULL;
    const OrtErrorCode code = status == NBF_INVALID       ? ORT_INVALID_ARGUMENT
                              : status == NBF_UNSUPPORTED ? ORT_NOT_IMPLEMENTED
                                                          : ORT_FAIL;
    return refuse(at, code, "%s", error->message);
}

void log_left(const session *self, OrtStatus *reason) {
    const OrtApi *api = self->api;
    char message[1300];
    snprintf(message, sizeof message, "%s. It is left to the runtime.",
             api->GetErrorMessage(reason));
    is_ok(api, api->Logger_LogMessage(self->logger, ORT_LOGGING_LEVEL_INFO, message, "nibfold", 0,
                                      "claim_nodes"));
    api->ReleaseStatus(reason);
}
