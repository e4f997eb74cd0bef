/* A program written for release 1.0. It calls every function that takes a size-tagged struct, and
 * must see what it saw then. Change it only to check more of what 1.0 did. */
#include "tests/released/1.0/parts.h"

int main(void) {
    error = NEW(nbf_error);
    use_tensors();
    use_graphs();
    use_gguf();
    use_foreign();
#if WITH_IO
    use_files();
#endif
    subject = "size tags";
    check_tags();
    return 0;
}
