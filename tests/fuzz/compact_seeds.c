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

static void save_member(const weight_family *f, int member) {
    nbf_tensor t = f->make(member, 2, 40);
    if (member % 3 == 0) add_order(&t, member % 2);
    save(&t, NBF_NK);
    t = (nbf_tensor){.rank = 2, .shape = {4, 6}};
    fill_compact(&t, any_block);
    save(&t, (nbf_orientation)(member % 2));
}

int main(int count, char **arguments) {
    if (count != 2) return 2;
    folder = arguments[1];
    for_each_member(save_member, 11);
    return 0;
}
