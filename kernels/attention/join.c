/* Joins the softmaxes of a row's splits, in their order, and writes its result. */
#include "kernels/attention/job.h"
#include "layout/elements.h"

#include <math.h>

static float total_of(const nbf_softmax *s) {
    float total = 0;
    for (int i = 0; i < NBF_MOST_LANES; i++) total += s->totals[i];
    return total;
}

void nbf_finish_row(const nbf_attention_job *job, int64_t sequence, int64_t kv_head, int64_t row,
                    nbf_attending results, int64_t stride) {
    const nbf_attention_args *a = &job->args;
    const int64_t head = kv_head * job->group + row % job->group;
    const float sink = a->sinks ? nbf_get(NBF_F32, a->sinks, head) : -INFINITY;
    float largest = sink;
    for (int64_t i = 0; i < job->splits; i++)
        largest = fmaxf(largest, results.softmax[i * stride].largest);

    float total = a->sinks ? expf(sink - largest) : 0, *restrict out = results.sums;
    for (int64_t i = 0; i < job->splits; i++) {
        const nbf_softmax *s = results.softmax + i * stride;
        const float weight = nbf_softmax_weight(s->largest - largest);
        const float *sums = out + i * stride * job->value_room;
        total += weight * total_of(s);
        for (int at = 0; i == 0 && at < job->value_room; at++) out[at] *= weight;
        for (int at = 0; i > 0 && at < job->value_room; at++) out[at] += weight * sums[at];
    }
    const float inverse = total == 0 ? 0 : 1 / total;
    for (int at = 0; at < job->value_room; at++) out[at] *= inverse;
    nbf_narrow(a->out, a->out_type,
               nbf_offset_of(&a->out_strides, sequence, row / job->group, head), out,
               a->value_length);
}

void nbf_join_splits(const nbf_attention_job *job, int64_t first, int64_t end) {
    const int64_t kv_heads = job->args.kv_heads, per_split = kv_heads * job->bands;
    for (int64_t i = first; i < end; i++) {
        const int64_t row = i % job->rows, kv_head = i / job->rows % kv_heads;
        const int64_t sequence = i / job->rows / kv_heads;
        const int64_t cell = sequence * job->splits * per_split + kv_head * job->bands;
        nbf_finish_row(job, sequence, kv_head, row, nbf_results_of(job, cell, row),
                       per_split * job->band_rows);
    }
}
