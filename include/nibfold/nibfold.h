/* nibfold: quantized weights on the CPU. Describe, fold, pack, multiply, destroy.
 *
 * Conventions for all headers:
 * - Tensors are dense in memory, row-major and little-endian. Strides count elements.
 * - Values of under 8 bits form one stream, low bits first, and may cross bytes. Rows are not
 *   padded.
 * - No buffer needs any alignment.
 * - A struct with a `size` field must be zeroed and have that field set before use, whether the
 *   library reads it or fills it: see NBF_INIT. A field left at zero takes its default.
 * - A call that fails returns a status, describes the cause in `error` (which may be NULL), sets
 *   a returned handle to NULL and leaves every other output untouched.
 * - Any call may run on any thread. Calls may share whatever they take by const pointer. */
#ifndef NIBFOLD_NIBFOLD_H
#define NIBFOLD_NIBFOLD_H

#include <nibfold/attention.h>
#include <nibfold/base.h>
#include <nibfold/convert.h>
#include <nibfold/delta.h>
#include <nibfold/executor.h>
#include <nibfold/graph.h>
#include <nibfold/io.h>
#include <nibfold/layers.h>
#include <nibfold/matmul.h>
#include <nibfold/tensor.h>
#include <nibfold/weights.h>

#endif
