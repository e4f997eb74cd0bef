/* nibfold: inspect, pack and dequantize model files. */
#include "cli/commands.h"

#include <errno.h>
#include <getopt.h>
#include <stdlib.h>
#include <sys/stat.h>

static const char usage[] =
    "usage: nibfold inspect MODEL [--json]\n"
    "       nibfold pack MODEL -o OUT [--bits 2..8] [--block LENGTH] [--offsets KIND]\n"
    "       nibfold dequantize MODEL -o OUT.safetensors\n"
    "\n"
    "MODEL is a GGUF or safetensors file, a set of shards, a model folder or a packed file.\n"
    "\n"
    "  inspect     lists each tensor, and the kernel that it would get on this CPU\n"
    "  pack        writes weights that nibfold maps and multiplies in place. Quantized weights "
    "are\n"
    "              kept exactly, dense linear layers are quantized, and other tensors are copied\n"
    "  dequantize  writes f32 tensors, with the original names and shapes\n"
    "\n"
    "  -o, --output OUT      replaced only once it is complete\n"
    "  --json                one JSON object instead of a table\n"
    "  --bits 2..8           for dense layers (default: 4)\n"
    "  --block LENGTH        weights that share a scale (default: 32; 0 for whole rows)\n"
    "  --offsets KIND        none (default), subtracted or added\n"
    "  --orientation nk|kn   how dense linear layers lie (default: from config.json and names)\n"
    "  -h, --help; --version\n"
    "\n"
    "Exit status: 0 done, 1 failed, 2 bad usage, 3 written, but some weights were unreadable.\n";

static const struct command {
    const char *name, *flags;
    int (*run)(const request *r);
} commands[] = {
    {"inspect", "jr", inspect}, {"pack", "obBzr", pack}, {"dequantize", "o", dequantize}};

static const struct option flags[] = {{"output", required_argument, NULL, 'o'},
                                      {"json", no_argument, NULL, 'j'},
                                      {"bits", required_argument, NULL, 'b'},
                                      {"block", required_argument, NULL, 'B'},
                                      {"offsets", required_argument, NULL, 'z'},
                                      {"orientation", required_argument, NULL, 'r'},
                                      {"help", no_argument, NULL, 'h'},
                                      {"version", no_argument, NULL, 'V'},
                                      {0}};

static void apply(int key, const char *text, request *r, nbf_model_options *options) {
    static const char *const widths[] = {"2", "3", "4", "5", "6", "7", "8", NULL};
    static const nbf_type types[] = {NBF_I2, NBF_I3, NBF_I4, NBF_I5, NBF_I6, NBF_I7, NBF_I8};
    switch (key) {
    case 'o': r->output = text; break;
    case 'j': r->json = true; break;
    case 'b': r->type = types[parse_choice("bits", text, widths)]; break;
    case 'B': r->block = parse_number("block", text, 0); break;
    case 'z': r->offsets = (nbf_offset_kind)parse_choice("offsets", text, offset_names); break;
    case 'r':
        options->force_orientation = true;
        options->orientation =
            (nbf_orientation)parse_choice("orientation", text, orientation_names);
        break;
    case 'h': fputs(usage, stdout); exit(EXIT_SUCCESS);
    case 'V': printf("nibfold %s\n", nbf_version()); exit(EXIT_SUCCESS);
    default: die(EXIT_USAGE, "see nibfold --help");
    }
}

static const struct command *find_command(const char *name, const bool *given) {
    for (const struct command *c = commands; c < commands + COUNT(commands); c++) {
        if (strcmp(c->name, name) != 0) continue;
        for (const struct option *flag = flags; flag->name; flag++)
            if (given[flag->val] && !strchr(c->flags, flag->val))
                die(EXIT_USAGE, "%s does not take --%s", name, flag->name);
        if (strchr(c->flags, 'o') && !given['o']) die(EXIT_USAGE, "%s needs -o OUT", name);
        return c;
    }
    die(EXIT_USAGE, "'%s' is not a command: see nibfold --help", name);
}

static bool same_file(const char *first, const char *second) {
    struct stat a, b;
    return stat(first, &a) == 0 && stat(second, &b) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

int main(int argc, char **argv) {
    request r = {.type = NBF_I4, .block = 32};
    nbf_model_options options = NBF_INIT(nbf_model_options);
    bool given[128] = {0};
    for (int key; (key = getopt_long(argc, argv, "o:h", flags, NULL)) != -1; given[key] = true)
        apply(key, optarg, &r, &options);
    if (optind == argc) {
        fputs(usage, stderr);
        return EXIT_USAGE;
    }
    const struct command *command = find_command(argv[optind], given);
    if (argc - optind != 2) die(EXIT_USAGE, "%s takes one MODEL", command->name);

    nbf_model *model = NULL;
    check(nbf_model_open(argv[optind + 1], &options, &model, &failure));
    r.model = model;
    for (size_t i = 0; r.output && i < nbf_model_count(model); i++)
        if (same_file(entry_of(&r, i).file, r.output))
            die(EXIT_USAGE, "%s is the model itself: choose another output", r.output);
    const int status = command->run(&r);
    nbf_model_destroy(model);
    if (fflush(stdout) != 0) die(EXIT_FAILURE, "standard output: %s", strerror(errno));
    return status;
}
