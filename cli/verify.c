#include "cli/commands.h"

#include <stdlib.h>

int verify(const request *r) {
    const nbf_status status = nbf_model_verify(r->model, &failure);
    if (status == NBF_UNSUPPORTED) {
        complain("%s, so it was not checked. `nibfold pack` writes a file that has them",
                 failure.message);
        return EXIT_INCOMPLETE;
    }
    check(status);
    printf("the header and all %zu tensors match their checksums\n", nbf_model_count(r->model));
    return EXIT_SUCCESS;
}
