/* What the exports share. Their formats hold integer codes, with a scale and a zero point for each
 * run of a row. */
#ifndef NBF_FORMATS_EXPORT_H
#define NBF_FORMATS_EXPORT_H

#include "layout/tensor.h"

/* The largest power of two, at most `most`, along which both grids are constant. */
int64_t nbf_shared_block(const nbf_tensor *t, int64_t most);

/* Widens a checked tensor, which must then be released, or declines one that has no such form with
 * runs of `least_block`. */
nbf_status nbf_widen_for_export(nbf_tensor *t, int64_t least_block, const char *format,
                                nbf_error *error);

/* The entry for position `k` of a row; 0 if the grid is absent. */
float nbf_row_entry(const nbf_grid *grid, const nbf_tensor *t, int64_t row, int64_t k);

#endif
