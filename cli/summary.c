#include "cli/summary.h"

void note_quantized(summary *s, const nbf_model_entry *e, int bits, squares loss) {
    loss_tally *q = &s->quantized[bits];
    q->loss = joined_squares(q->loss, loss);
    if (q->tensors++ && relative_error(loss) < q->worst) return;
    q->worst = relative_error(loss);
    q->worst_name = e->name;
}

void note_packed(summary *s, const nbf_model_entry *e, const nbf_weights_info *info,
                 bool imported) {
    s->weights += (double)info->n * (double)info->k;
    s->bytes += (double)info->bytes;
    s->imported += imported;
    s->mirrored += e->orientation == NBF_KN;
    if (e->orientation == NBF_KN) s->why_mirrored = e->orientation_reason;
}

void note_copied(summary *s, const nbf_model_entry *e) {
    copy_tally *c = &s->copied[e->keep];
    c->bytes += e->bytes;
    if (c->tensors++ && e->bytes <= c->largest_bytes) return;
    c->largest_bytes = e->bytes;
    c->largest_name = e->name;
}

static void print_copied(const summary *s) {
    size_t tensors = 0, bytes = 0;
    for (const copy_tally *c = s->copied; c < s->copied + NBF_COUNT(s->copied); c++) {
        tensors += c->tensors;
        bytes += c->bytes;
    }
    printf("  %zu other tensors copied: %zu bytes stay dense\n", tensors,
           bytes - s->copied[NBF_KEEP_UNREAD].bytes);
    for (const copy_tally *c = s->copied; c < s->copied + NBF_COUNT(s->copied); c++)
        if (c->tensors)
            printf("    %zu bytes in %zu: %s, such as %s\n", c->bytes, c->tensors,
                   keep_text((nbf_keep)(c - s->copied)), printable(c->largest_name).text);
}

void print_summary(const request *r, const summary *s) {
    printf("%s: %.1f M packed weights in %.1f MB, %.2f bits each\n", printable(r->output).text,
           1e-6 * s->weights, 1e-6 * s->bytes, s->weights > 0 ? 8 * s->bytes / s->weights : 0);
    for (size_t bits = 0; bits < NBF_COUNT(s->quantized); bits++) {
        const loss_tally *q = &s->quantized[bits];
        if (!q->tensors) continue;
        printf("  %zu tensors quantized to %zu bits: relative L2 error %.3g, at worst %.3g in %s\n",
               q->tensors, bits, relative_error(q->loss), q->worst, printable(q->worst_name).text);
    }
    if (s->imported)
        printf("  %zu tensors were quantized already and are kept exactly: error 0\n", s->imported);
    if (s->mirrored) printf("  %zu tensors folded from [K,N]: %s\n", s->mirrored, s->why_mirrored);
    print_copied(s);
    const char *name = NULL;
    size_t attached = 0;
    for (; (name = nbf_model_attachment_name(r->model, attached)); attached++)
        printf("%s%s", attached ? ", " : "  attached: ", printable(name).text);
    puts(attached ? "" : "  nothing attached: no configuration or tokenizer lies beside the model");
}
