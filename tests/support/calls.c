#include "tests/support/calls.h"

#include "kernels/matmul/schedule.h"

static const int32_t *random_order(size_t count) {
    int32_t *order = scratch(count * sizeof *order);
    shuffle(order, (int64_t)count);
    return order;
}

void shuffled_pool(void *pool, nbf_task_fn *task, void *job, size_t count) {
    const int32_t *order = random_order(count);
    for (size_t i = 0; i < count; i++) task(job, (size_t)order[i]);
    *(size_t *)pool += count;
}

nbf_matmul_plan plan_call(call *c) {
    nbf_matmul_plan plan = NBF_INIT(nbf_matmul_plan);
    OK(nbf_matmul_layers_query(ARGUMENTS_OF(c), &plan, &error));
    c->args.workspace = guarded_nans(plan.workspace_bytes);
    c->args.workspace_bytes = plan.workspace_bytes;
    return plan;
}

static size_t tasks_in(const nbf_matmul_plan *plan, nbf_stage stage) {
    return (size_t[]){[NBF_STAGE_PREPARE] = plan->prepare_tasks,
                      [NBF_STAGE_GROUP] = plan->group_tasks,
                      [NBF_STAGE_MULTIPLY] = plan->multiply_tasks,
                      [NBF_STAGE_SUM] = plan->sum_tasks}[stage];
}

void run_as_tasks(const call *c) {
    nbf_matmul_plan plan = NBF_INIT(nbf_matmul_plan);
    OK(nbf_matmul_layers_query(ARGUMENTS_OF(c), &plan, &error));
    for (const nbf_stage *stage = nbf_stage_order; stage < nbf_stage_order + NBF_STAGES; stage++) {
        const int32_t *order = random_order(tasks_in(&plan, *stage));
        for (size_t i = 0; i < tasks_in(&plan, *stage); i++)
            OK(nbf_matmul_layers_task(ARGUMENTS_OF(c), *stage, (size_t)order[i], &error));
    }
}

nbf_routing random_routing(int64_t m, int64_t experts, int64_t choices) {
    const int32_t *favourites = random_order((size_t)experts);
    int32_t *ids = scratch((size_t)(m * choices) * sizeof *ids);
    for (int64_t i = 0; i < m * choices; i++)
        ids[i] = favourites[random_below(1 + random_below(nbf_max(1, experts - 1)))];
    return (nbf_routing){.size = sizeof(nbf_routing),
                         .experts = experts,
                         .choices = choices,
                         .ids = guarded(ids, (size_t)(m * choices) * sizeof *ids)};
}
