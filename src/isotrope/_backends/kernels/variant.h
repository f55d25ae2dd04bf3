/* Every kernel, for the vector operations of the file that includes this one.
 *
 * A kernel takes a panel of rows at a time, small enough to stay in the cache. panel.h shifts it
 * and lays it out in strips, each one vector wide, and tile.h multiplies strips in registers.
 */
#include "panel.h"

#define Vector NAMED(Vector)
#define LANES (VECTOR_BYTES / (int)sizeof(Number))

#define NAMED(name) name##_16
#define Number int32_t /* the int16 of two successive rows */
#include "tile.h"
#undef NAMED
#undef Number

#define NAMED(name) name##_32
#define Number float
#include "tile.h"
#include "maps.h"
#include "sparse.h"
#undef NAMED
#undef Number

#define NAMED(name) name##_64
#define Number double
#include "tile.h"
#include "maps.h"
#include "sparse.h"

#include "encode.h"
#include "moments.h"

const Variant VARIANT = {
    NAME, VECTOR_BYTES, moments, encode, {dense_64, dense_32}, {sparse_64, sparse_32},
};
