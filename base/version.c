/* The version and the names of statuses. */
#include <nibfold/base.h>

#define TEXT(x) #x
#define VERSION(major, minor, patch) TEXT(major) "." TEXT(minor) "." TEXT(patch)

const char *nbf_version(void) {
    return VERSION(NBF_VERSION_MAJOR, NBF_VERSION_MINOR, NBF_VERSION_PATCH);
}

const char *nbf_status_name(nbf_status status) {
    switch (status) {
    case NBF_OK: return "ok";
    case NBF_INVALID: return "invalid";
    case NBF_UNSUPPORTED: return "unsupported";
    case NBF_DECLINED: return "declined";
    case NBF_NO_MEMORY: return "out of memory";
    case NBF_IO: return "I/O error";
    }
    return "unknown status";
}
