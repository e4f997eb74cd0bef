/* The provider's entry points, and what the runtime asks before it makes one. */
#include "integrations/onnxruntime/provider.h"

#include <stdio.h>

#define ENTRY_POINT __attribute__((visibility("default")))

static const char *ORT_API_CALL name(const OrtEpFactory *self) {
    (void)self;
    return PROVIDER;
}

static const char *ORT_API_CALL vendor(const OrtEpFactory *self) {
    (void)self;
    return "nibfold";
}

static uint32_t ORT_API_CALL vendor_id(const OrtEpFactory *self) {
    (void)self;
    return 0;
}

static const char *ORT_API_CALL version(const OrtEpFactory *self) {
    (void)self;
    return nbf_version();
}

static OrtStatus *ORT_API_CALL find_cpu(OrtEpFactory *base, const OrtHardwareDevice *const *devices,
                                        size_t count, OrtEpDevice **found, size_t room,
                                        size_t *found_count) {
    const factory *self = (const factory *)base;
    *found_count = 0;
    for (size_t i = 0; i < count && room && !*found_count; i++) {
        if (self->api->HardwareDevice_Type(devices[i]) != OrtHardwareDeviceType_CPU) continue;
        ORT_TRY(self->ep_api->CreateEpDevice(base, devices[i], NULL, NULL, found));
        *found_count = 1;
    }
    return NULL;
}

static OrtStatus *ORT_API_CALL create(OrtEpFactory *self, const OrtHardwareDevice *const *devices,
                                      const OrtKeyValuePairs *const *metadata, size_t count,
                                      const OrtSessionOptions *options, const OrtLogger *logger,
                                      OrtEp **out) {
    (void)devices, (void)metadata, (void)count;
    return create_provider((const factory *)self, options, logger, out);
}

static void ORT_API_CALL release(OrtEpFactory *self, OrtEp *provider) {
    (void)self;
    destroy_provider(provider);
}

/* It works in the runtime's own memory, so it has no allocator, transfers or streams. */
static OrtStatus *ORT_API_CALL no_allocator(OrtEpFactory *self, const OrtMemoryInfo *memory,
                                            const OrtKeyValuePairs *options, OrtAllocator **out) {
    (void)self, (void)memory, (void)options;
    *out = NULL;
    return NULL;
}

static OrtStatus *ORT_API_CALL no_transfer(OrtEpFactory *self, OrtDataTransferImpl **out) {
    (void)self;
    *out = NULL;
    return NULL;
}

static bool ORT_API_CALL no_streams(const OrtEpFactory *self) {
    (void)self;
    return false;
}

ENTRY_POINT OrtStatus *ReleaseEpFactory(OrtEpFactory *base);
ENTRY_POINT OrtStatus *CreateEpFactories(const char *registered_name, const OrtApiBase *base,
                                         const OrtLogger *logger, OrtEpFactory **factories,
                                         size_t room, size_t *count);

OrtStatus *ReleaseEpFactory(OrtEpFactory *base) {
    factory *self = (factory *)base;
    self->ep_api->ReleaseKernelRegistry(self->kernels);
    free(self);
    return NULL;
}

OrtStatus *CreateEpFactories(const char *registered_name, const OrtApiBase *base,
                             const OrtLogger *logger, OrtEpFactory **factories, size_t room,
                             size_t *count) {
    (void)registered_name, (void)logger;
    const OrtApi *api = base->GetApi(NEEDED_API);
    const char *runtime = base->GetVersionString();
    if (!api) {
        char message[128];
        snprintf(message, sizeof message, "nibfold needs ONNX Runtime 1.%d or later, not %s",
                 NEEDED_API, runtime);
        return base->GetApi(1)->CreateStatus(ORT_NOT_IMPLEMENTED, message);
    }
    *count = 0;
    if (room == 0) return NULL;
    factory *self = malloc(sizeof *self);
    if (!self) return no_memory(api);
    *self = (factory){.base = {.ort_version_supported = NEEDED_API,
                               .GetName = name,
                               .GetVendor = vendor,
                               .GetVendorId = vendor_id,
                               .GetVersion = version,
                               .GetSupportedDevices = find_cpu,
                               .CreateEp = create,
                               .ReleaseEp = release,
                               .CreateAllocator = no_allocator,
                               .CreateDataTransfer = no_transfer,
                               .IsStreamAware = no_streams},
                      .api = api,
                      .ep_api = api->GetEpApi(),
                      .minor_version = (int)strtol(runtime + strlen("1."), NULL, 10)};
    OrtStatus *status = register_kernels(self);
    if (status) {
        ReleaseEpFactory(&self->base);
        return status;
    }
    factories[(*count)++] = &self->base;
    return NULL;
}
