/* Which rows make up each band. With a routing, the choices are sorted by expert. */
#ifndef NBF_ROUTE_H
#define NBF_ROUTE_H

#include "kernels/matmul/job.h"

/* What the route takes in the workspace. */
int64_t nbf_route_bytes(const nbf_job *job);

/* Checks the ids and the experts that they name, and writes the route. */
nbf_status nbf_write_route(const nbf_job *job, nbf_error *error);

/* The rest need the route, if there is a routing. */

int64_t nbf_band_count(const nbf_job *job);

/* After the last band comes one with no rows, whose `first` and `before` are totals. */
nbf_band nbf_band_at(const nbf_job *job, int64_t index);

/* Which of the job's rows a band's `row` is. A choice counts as token * choices + its place. */
int64_t nbf_row_in_band(const nbf_job *job, const nbf_band *band, int64_t row);

/* Where a band's activations start. A band of one token is that token's own. */
uint8_t *nbf_band_start(const nbf_job *job, const nbf_prepared *prepared, const nbf_band *band);

NBF_INLINE bool nbf_is_skipped(const nbf_job *job, const nbf_band *band) {
    return job->routing.skips && band->expert == job->routing.experts;
}

#endif
