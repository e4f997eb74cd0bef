/* What the environment asks for. */
#include "integrations/llama.cpp/backend.h"

#include <stdio.h>

settings chosen;

static const char *precision_name(int value) { return nbf_precision_name((nbf_precision)value); }

static const char *isa_name(int value) { return nbf_isa_name((nbf_isa)value); }

static const char *switch_name(int value) { return value == 0 ? "0" : value == 1 ? "1" : NULL; }

static const char *packing_name(int value) {
    return value <= PACK_NEVER ? (const char *[]){"auto", "always", "never"}[value] : NULL;
}

/* Leaves `value` alone if the variable is unset or empty. */
static bool read_choice(const char *variable, const char *(*name_of)(int), int *value) {
    const char *text = getenv(variable);
    if (!text || !*text) return true;
    char names[160] = "";
    for (int i = 0; name_of(i); i++) {
        if (strcmp(text, name_of(i)) == 0) {
            *value = i;
            return true;
        }
        snprintf(names + strlen(names), sizeof names - strlen(names), " %s", name_of(i));
    }
    LOG_ERROR("%s is \"%s\", and not one of:%s\n", variable, text, names);
    return false;
}

bool read_settings(void) {
    int precision = NBF_PRECISION_INT8, isa = NBF_ISA_BEST, log = 0, pack = 0;
    if (!read_choice("NIBFOLD_PRECISION", precision_name, &precision) ||
        !read_choice("NIBFOLD_ISA", isa_name, &isa) ||
        !read_choice("NIBFOLD_PACK", packing_name, &pack) ||
        !read_choice("NIBFOLD_LOG", switch_name, &log))
        return false;
    chosen = (settings){(nbf_precision)precision, (nbf_isa)isa, (packing)pack, log};
    if (!nbf_isa_available(chosen.isa)) {
        LOG_ERROR("NIBFOLD_ISA is %s, which this CPU or build lacks\n", isa_name(isa));
        return false;
    }
    const nbf_isa best = nbf_isa_best();
    if (isa != NBF_ISA_BEST || (best != NBF_ISA_SCALAR && best != NBF_ISA_PORTABLE)) return true;
    LOG_ERROR("this CPU has neither AVX2 nor NEON, so ggml is left to do the work\n");
    return false;
}
