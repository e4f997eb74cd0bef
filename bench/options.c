#include "bench/options.h"

#include "bench/gbench.h"

#include <getopt.h>
#include <stdlib.h>

static const char usage[] =
    "usage: nibfold-bench [options]\n"
    "\n"
    "Times one token through all the linear layers of a model. A LIST has commas, as in 1,2,4.\n"
    "\n"
    "  --shape NAME          llama-3.2-1b (default), llama-3.2-3b, llama-3.1-8b, qwen2.5-0.5b,\n"
    "                        smollm2-135m, qwen3-4b, qwen3-30b-a3b (experts), or one matrix as\n"
    "                        NxK, copied until it outgrows the cache\n"
    "  --layers COUNT        only this many blocks and no output layer, or this many copies of "
    "NxK\n"
    "  --model PATH          real weights: GGUF, safetensors, a model folder or a packed file\n"
    "  --active-experts N    the experts that a token chooses (default: as the model does)\n"
    "  --orientation nk|kn   how the file's linear layers lie (default: from config.json and "
    "names)\n"
    "  --weights LIST        f32, f16, bf16, int8, int4 or own: as the model has them\n"
    "                        (default: own for a quantized model, and otherwise f16,int8,int4)\n"
    "  --precision LIST      of the activations: int8, int16, f32\n"
    "                        (default: int8, and all three for int4 and own)\n"
    "  --block LENGTH        weights that share a scale (default: 32; 0 for whole rows)\n"
    "  --offsets KIND        none (default), subtracted or added\n"
    "  --activation-block N  activations that share a scale (default: 32, with --super-blocks)\n"
    "  --super-blocks        in int8, 256 share one on K-quants and IQ4_XS, whatever N is\n"
    "  --m LIST              rows of activations, or tokens at once (default: 1)\n"
    "  --threads LIST        (default: the library's)\n"
    "  --isa NAME            a lower instruction set, such as avx2, neon, portable or scalar\n"
    "  --depth LIST          adds attention, with this many tokens in the cache; it takes the "
    "first\n"
    "                        of --weights (default: int4) and of --precision (default: int8)\n"
    "  --cache LIST          its type: f16, q8_0 (default: both), f32, bf16, q4_0, q4_1, q5_0, "
    "q5_1\n"
    "                        or iq4_nl\n"
    "  --layout              instead, time mirrored, folded and packed weights through a graph\n"
    "                        (scripts/bench --layout --onnx times them in stock ONNX Runtime)\n"
    "  --sweep               instead, look for cliffs between formats, sizes and values of M\n"
    "  --busy                instead, time the default threads against one while every core is "
    "busy\n"
    "  --simulate            instead, simulate the task lists on 4 to 96 cores\n"
    "  --help, --version\n"
    "\n"
    "Google Benchmark's flags work too, among them --benchmark_filter=REGEX,\n"
    "--benchmark_repetitions=N, --benchmark_min_time=T, --benchmark_format=json,\n"
    "--benchmark_out=FILE and --benchmark_list_tests.\n";

static const char *const weight_names[] = {"own", "f32", "f16", "bf16", "int8", "", "int4", NULL};
static const char *const precision_names[] = {"f32", "int16", "int8", NULL};

const char *weights_name(nbf_type type) { return weight_names[type]; }

/* Of `names`, or of positive numbers if that is NULL. */
static list parse_list(const char *flag, char *text, const char *const *names) {
    list l = {0};
    for (const char *item; (item = strsep(&text, ","));) {
        if (l.count == NBF_COUNT(l.values)) die(2, "--%s: more than %d values", flag, l.count);
        l.values[l.count++] = names ? parse_choice(flag, item, names) : parse_number(flag, item, 1);
    }
    return l;
}

static nbf_isa parse_isa(const char *flag, const char *text) {
    const char *names[32] = {0};
    for (int i = 0; nbf_isa_name((nbf_isa)i); i++)
        names[i] = nbf_isa_available((nbf_isa)i) ? nbf_isa_name((nbf_isa)i) : "";
    return (nbf_isa)parse_choice(flag, text, names);
}

static list parse_caches(const char *flag, char *text) {
    static const char *const names[] = {"f32",  "f16",  "bf16", "q8_0",   "q4_0",
                                        "q4_1", "q5_0", "q5_1", "iq4_nl", NULL};
    static const nbf_cache_type types[] = {NBF_CACHE_F32,  NBF_CACHE_F16,  NBF_CACHE_BF16,
                                           NBF_CACHE_Q8_0, NBF_CACHE_Q4_0, NBF_CACHE_Q4_1,
                                           NBF_CACHE_Q5_0, NBF_CACHE_Q5_1, NBF_CACHE_IQ4_NL};
    list l = parse_list(flag, text, names);
    for (int i = 0; i < l.count; i++) l.values[i] = types[l.values[i]];
    return l;
}

static void apply(options *o, int key, const char *flag, char *text) {
    switch (key) {
    case 'S': o->mode = MODE_SWEEP; break;
    case 'L': o->mode = MODE_LAYOUT; break;
    case 'B': o->mode = MODE_BUSY; break;
    case 'C': o->mode = MODE_SIMULATE; break;
    case 'd':
        o->mode = MODE_DEPTH;
        o->depths = parse_list(flag, text, NULL);
        break;
    case 'c': o->caches = parse_caches(flag, text); break;
    case 's': o->shape = text; break;
    case 'l': o->layers = parse_number(flag, text, 1); break;
    case 'e': o->choices = parse_number(flag, text, 1); break;
    case 'M': o->model = text; break;
    case 'w': o->weights = parse_list(flag, text, weight_names); break;
    case 'p': o->precisions = parse_list(flag, text, precision_names); break;
    case 'b': o->block = parse_number(flag, text, 0); break;
    case 'z': o->offsets = (nbf_offset_kind)parse_choice(flag, text, offset_names); break;
    case 'a': o->activation_block = (int)parse_number(flag, text, 1); break;
    case 'k': o->super_blocks = true; break;
    case 'm': o->rows = parse_list(flag, text, NULL); break;
    case 't': o->threads = parse_list(flag, text, NULL); break;
    case 'i': o->isa = parse_isa(flag, text); break;
    case 'o':
        o->model_options.force_orientation = true;
        o->model_options.orientation = (nbf_orientation)parse_choice(flag, text, orientation_names);
        break;
    case 'V': printf("nibfold-bench %s\n", nbf_version()); exit(0);
    default: die(2, "see --help");
    }
}

options parse_options(int argc, char **argv) {
    static const struct option flags[] = {{"shape", required_argument, NULL, 's'},
                                          {"layers", required_argument, NULL, 'l'},
                                          {"model", required_argument, NULL, 'M'},
                                          {"active-experts", required_argument, NULL, 'e'},
                                          {"orientation", required_argument, NULL, 'o'},
                                          {"weights", required_argument, NULL, 'w'},
                                          {"precision", required_argument, NULL, 'p'},
                                          {"block", required_argument, NULL, 'b'},
                                          {"offsets", required_argument, NULL, 'z'},
                                          {"m", required_argument, NULL, 'm'},
                                          {"activation-block", required_argument, NULL, 'a'},
                                          {"super-blocks", no_argument, NULL, 'k'},
                                          {"threads", required_argument, NULL, 't'},
                                          {"isa", required_argument, NULL, 'i'},
                                          {"depth", required_argument, NULL, 'd'},
                                          {"cache", required_argument, NULL, 'c'},
                                          {"sweep", no_argument, NULL, 'S'},
                                          {"layout", no_argument, NULL, 'L'},
                                          {"busy", no_argument, NULL, 'B'},
                                          {"simulate", no_argument, NULL, 'C'},
                                          {"version", no_argument, NULL, 'V'},
                                          {0}};
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "--help") != 0 && strcmp(argv[i], "-h") != 0) continue;
        fputs(usage, stdout);
        exit(0);
    }
    gbench_initialize(&argc, argv);
    options o = {.model_options = NBF_INIT(nbf_model_options),
                 .block = 32,
                 .rows = {1, {1}},
                 .threads = {1, {0}}};
    for (int key, index = 0; (key = getopt_long(argc, argv, "", flags, &index)) != -1;)
        apply(&o, key, flags[index].name, optarg);
    if (optind < argc) die(2, "unexpected argument '%s': a file goes after --model", argv[optind]);
    if (o.model && (o.shape || o.layers))
        die(2, "--model has its own shape: drop --shape and --layers");
    if (!o.model && o.model_options.force_orientation) die(2, "--orientation needs --model");
    for (int i = 0; i < o.weights.count; i++)
        if (!o.model && !o.weights.values[i]) die(2, "--weights own needs --model");
    if (o.model && o.mode != MODE_TOKENS)
        die(2,
            "--depth, --layout, --sweep, --busy and --simulate use made-up weights: drop --model");
    if (o.caches.count && o.mode != MODE_DEPTH) die(2, "--cache needs --depth");
    if (!o.caches.count) o.caches = (list){2, {NBF_CACHE_F16, NBF_CACHE_Q8_0}};
    if (!o.activation_block) o.super_blocks = true;
    if (!o.shape) o.shape = "llama-3.2-1b";
    return o;
}
