/* Packs small compact weights as starting inputs for fuzz_packed. Usage: compact_seeds FOLDER */
#include "tests/support/compact.h"
#include "tests/support/products.h"

static const char *folder;

static void save(const nbf_tensor *t, nbf_orientation orientation) {
    static int count;
    char path[4096];
    snprintf(path, sizeof path, "%s/compact-%d", folder, count++);
    nbf_weights *w = pack(t, orientation);
    FILE *file = fopen(path, "wb");
    CHECK(file && fwrite(w->packed, info_of(w).bytes, 1, file) == 1 && !fclose(file),
          "cannot write %s", path);
    nbf_weights_destroy(w);
}

static void save_form(const weight_family *f, int form) {
    nbf_tensor t = f->make(form, 2, 40);
    if (form % 3 == 0) add_order(&t, form % 2);
    save(&t, NBF_NK);
    t = (nbf_tensor){.rank = 2, .shape = {4, 6}};
    fill_compact(&t, any_block);
    save(&t, (nbf_orientation)(form % 2));
}

int main(int count, char **arguments) {
    if (count != 2) return 2;
    folder = arguments[1];
    for_each_form(save_form, 11);
    return 0;
}
