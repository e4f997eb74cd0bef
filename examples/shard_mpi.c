/* Shards one int4 layer across MPI ranks, by N and then by K, and compares each result with that
 * of a single process. Any number of ranks will do: mpirun -n 2 build/shard_mpi */
#include <nibfold/nibfold.h>

#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { N = 200, K = 1024, BLOCK = 32 };

static nbf_error error = NBF_INIT(nbf_error);
static int rank, ranks;

static void check(nbf_status status) {
    if (status == NBF_OK) return;
    fprintf(stderr, "rank %d: %s: %s\n", rank, nbf_status_name(status), error.message);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

/* Where a rank's share of an axis starts, if shares are whole steps. A share may be empty. */
static int share_start(int owner, int length, int step) {
    return length / step * owner / ranks * step;
}

/* Multiplies x by the indices [first, end) of one axis of the layer. A runtime would slice and pack
 * once, as it loads the model. */
static void multiply(const nbf_tensor *layer, int axis, int first, int end, const float *x,
                     float *y, nbf_precision precision) {
    if (first == end) return;
    nbf_tensor shard = NBF_INIT(nbf_tensor);
    nbf_weights *weights = NULL;
    check(nbf_slice(layer, axis, first, end - first, &shard, &error));
    check(nbf_weights_pack(&shard, NULL, &weights, &error));
    nbf_tensor_release(&shard);

    nbf_matmul_args args = {
        .size = sizeof args, .m = 1, .x = x, .y = y, .precision = precision, .threads = 1};
    nbf_matmul_plan plan = NBF_INIT(nbf_matmul_plan);
    check(nbf_matmul_query(weights, &args, &plan, &error));
    args.workspace = malloc(plan.workspace_bytes);
    args.workspace_bytes = plan.workspace_bytes;
    check(nbf_matmul(weights, &args, &error));
    free(args.workspace);
    nbf_weights_destroy(weights);
}

/* Each rank computes some of the features, and sends them to all. No sum is split, and in int8 not
 * even ranks on different CPUs change a bit. */
static bool split_by_n(const nbf_tensor *layer, const float *x) {
    float y[N], alone[N];
    const int first = share_start(rank, N, 1), end = share_start(rank + 1, N, 1);
    multiply(layer, 0, first, end, x, y + first, NBF_PRECISION_INT8);
    for (int owner = 0; owner < ranks; owner++) {
        const int start = share_start(owner, N, 1), count = share_start(owner + 1, N, 1) - start;
        MPI_Bcast(y + start, count, MPI_FLOAT, owner, MPI_COMM_WORLD);
    }

    multiply(layer, 0, 0, N, x, alone, NBF_PRECISION_INT8);
    const bool same = memcmp((const void *)y, (const void *)alone, sizeof y) == 0;
    if (rank == 0) printf("by N: %s bits as one process\n", same ? "the same" : "NOT the same");
    return same;
}

/* Each rank takes whole blocks of K, and an allreduce adds the partial sums. That is one more order
 * of the same sum, so it has the bound of any order, as one process does. */
static bool split_by_k(const nbf_tensor *layer, const float *x) {
    static float w[N][K];
    float y[N] = {0}, alone[N];
    const int first = share_start(rank, K, BLOCK), end = share_start(rank + 1, K, BLOCK);
    multiply(layer, 1, first, end, x + first, y, NBF_PRECISION_F32);
    MPI_Allreduce(MPI_IN_PLACE, y, N, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);

    multiply(layer, 1, 0, K, x, alone, NBF_PRECISION_F32);
    check(nbf_dequantize(layer, NBF_F32, w, sizeof w, &error));
    int within = 0;
    for (int n = 0; n < N; n++) {
        double exact = 0, bound = 0;
        for (int k = 0; k < K; k++) {
            exact += (double)x[k] * w[n][k];
            bound += (K + 8) * 0x1p-24 * fabs((double)x[k] * w[n][k]);
        }
        within += fabs(y[n] - exact) <= bound && fabs((double)y[n] - alone[n]) <= bound;
    }
    if (rank == 0) printf("by K: %d of %d features within the bound\n", within, N);
    return within == N;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);

    /* Every rank makes the same layer, where a runtime would open the same file. */
    static float w[N][K], x[K];
    for (int k = 0; k < K; k++) {
        for (int n = 0; n < N; n++) w[n][k] = (float)((k * k + 31 * n) % 257 - 128) / 100;
        x[k] = (float)(k * 37 % 101 - 50) / 30;
    }
    const nbf_tensor dense = {
        .size = sizeof dense, .type = NBF_F32, .rank = 2, .shape = {N, K}, .data = w};
    const nbf_quantize_options int4 = {
        .size = sizeof int4, .type = NBF_I4, .scale_type = NBF_F16, .block = {1, BLOCK}};
    nbf_tensor layer = NBF_INIT(nbf_tensor);
    check(nbf_quantize(&dense, &int4, &layer, &error));

    const bool by_n = split_by_n(&layer, x);
    const bool by_k = split_by_k(&layer, x);
    nbf_tensor_release(&layer);
    MPI_Finalize();
    return by_n && by_k ? 0 : 1;
}
