/* nibfold: inspect, pack, verify and dequantize model files. */
#include "base/program.h"
#include "cli/rules.h"

#include <errno.h>
#include <getopt.h>
#include <stdlib.h>

static const char usage[] =
    "usage: nibfold inspect MODEL [--json]\n"
    "       nibfold pack MODEL -o OUT [--bits 2..8] [--set PATTERN=BITS|keep]...\n"
    "       nibfold verify FILE\n"
    "       nibfold dequantize MODEL -o OUT.safetensors\n"
    "\n"
    "MODEL is a GGUF or safetensors file, a set of shards, a model folder or a packed file.\n"
    "\n"
    "  inspect     lists each tensor, and the kernel that it would get on this CPU\n"
    "  pack        writes the whole model as one file, which nibfold maps and uses in place.\n"
    "              Quantized weights are kept exactly, known linear layers are quantized, and\n"
    "              other tensors, the configuration and the tokenizer are copied\n"
    "  verify      compares a packed file with its checksums\n"
    "  dequantize  writes f32 tensors, with the original names and shapes\n"
    "\n"
    "  -o, --output OUT      replaced only once it is complete\n"
    "  --json                one JSON object, with the hyperparameters, instead of a table\n"
    "  --bits 2..8           for all dense layers but the output layer (default: 8)\n"
    "  --set PATTERN=BITS    for the dense layers whose names match, as in '*.down_proj.*=6',\n"
    "  --set PATTERN=keep    or to leave them dense; the last that matches wins\n"
    "  --linear PATTERN      takes matrices whose names nibfold does not know for layers\n"
    "  --block LENGTH        weights that share a scale (0 for whole rows; default: 32, or\n"
    "                        without --bits, 16 in the output layer)\n"
    "  --offsets KIND        none (default), subtracted or added\n"
    "  --expand              gives each weight of a lattice type (IQ1, IQ2, IQ3) a code of its\n"
    "                        own, which is faster and 1.3 to 2 times as large\n"
    "  --orientation nk|kn   how linear layers lie (default: from config.json and names)\n"
    "  --accept NAME         reads weights as they are stored, though a setting or a tensor of\n"
    "                        this name rotates them, or is unknown and may change them\n"
    "  -h, --help; --version\n"
    "\n"
    "Exit status: 0 done, 1 failed or damaged, 2 bad usage, 3 done in part: something was\n"
    "unreadable, or there are no checksums to verify.\n";

static const struct command {
    const char *name, *flags;
    int (*run)(const request *r);
} commands[] = {{"inspect", "jra", inspect},
                {"pack", "obBzrslae", pack},
                {"verify", "", verify},
                {"dequantize", "ora", dequantize}};

static const struct option flags[] = {{"output", required_argument, NULL, 'o'},
                                      {"json", no_argument, NULL, 'j'},
                                      {"bits", required_argument, NULL, 'b'},
                                      {"set", required_argument, NULL, 's'},
                                      {"linear", required_argument, NULL, 'l'},
                                      {"block", required_argument, NULL, 'B'},
                                      {"offsets", required_argument, NULL, 'z'},
                                      {"orientation", required_argument, NULL, 'r'},
                                      {"accept", required_argument, NULL, 'a'},
                                      {"help", no_argument, NULL, 'h'},
                                      {"expand", no_argument, NULL, 'e'},
                                      {"version", no_argument, NULL, 'V'},
                                      {0}};

static void apply(int key, char *text, request *r, nbf_model_options *options) {
    static const char *const widths[] = {"", "", "2", "3", "4", "5", "6", "7", "8", NULL};
    switch (key) {
    case 'o': r->output = text; break;
    case 'j': r->json = true; break;
    case 'e': r->expand = true; break;
    case 'b': r->bits = parse_choice("bits", text, widths); break;
    case 's': r->rules[r->rule_count++] = parse_set(text); break;
    case 'l':
        r->rules[r->rule_count++] = (name_rule){.pattern = text, .declares_linear = true};
        break;
    case 'B': r->block = parse_number("block", text, 0); break;
    case 'z': r->offsets = (nbf_offset_kind)parse_choice("offsets", text, offset_names); break;
    case 'r':
        options->force_orientation = true;
        options->orientation =
            (nbf_orientation)parse_choice("orientation", text, orientation_names);
        break;
    case 'a': r->accepted[r->accepted_count++] = text; break;
    case 'h': fputs(usage, stdout); exit(EXIT_SUCCESS);
    case 'V': printf("nibfold %s\n", nbf_version()); exit(EXIT_SUCCESS);
    default: die(EXIT_USAGE, "see nibfold --help");
    }
}

static const struct command *find_command(const char *name, const bool *given) {
    for (const struct command *c = commands; c < commands + NBF_COUNT(commands); c++) {
        if (strcmp(c->name, name) != 0) continue;
        for (const struct option *flag = flags; flag->name; flag++)
            if (given[flag->val] && !strchr(c->flags, flag->val))
                die(EXIT_USAGE, "%s does not take --%s", name, flag->name);
        if (strchr(c->flags, 'o') && !given['o']) die(EXIT_USAGE, "%s needs -o OUT", name);
        return c;
    }
    die(EXIT_USAGE, "'%s' is not a command: see nibfold --help", name);
}

int main(int argc, char **argv) {
    start_program(&argc, &argv);
    static request r = {.block = -1};
    nbf_model_options options = NBF_INIT(nbf_model_options);
    r.rules = allocate((size_t)argc, sizeof *r.rules);
    options.accept = r.accepted = allocate((size_t)argc, sizeof *r.accepted);
    bool given[128] = {0};
    for (int key; (key = getopt_long(argc, argv, "o:h", flags, NULL)) != -1; given[key] = true)
        apply(key, optarg, &r, &options);
    if (optind == argc) {
        fputs(usage, stderr);
        return EXIT_USAGE;
    }
    const struct command *command = find_command(argv[optind], given);
    if (argc - optind != 2) die(EXIT_USAGE, "%s takes one MODEL", command->name);

    /* A command that writes a file finishes it, even if nobody reads its messages. */
    if (r.output) nbf_ignore_write_signals();
    nbf_model *model = NULL;
    check(nbf_model_open(argv[optind + 1], &options, &model, &failure));
    r.model = model;
    const int status = command->run(&r);
    nbf_model_destroy(model);
    const int cause = flush_output();
    if (cause && !(r.output && (cause == EPIPE || cause == EBADF)))
        die(EXIT_FAILURE, "standard output: %s", strerror(cause));
    return status;
}
