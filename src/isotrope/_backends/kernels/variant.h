/* Every kernel, for the vector operations of the file that includes this one.
 *
 * A kernel takes a panel of rows at a time, small enough to stay in the cache. panel.h shifts it
 * and lays it out in strips, each one vector wide, and tile.h multiplies strips in registers.
 */
#include "panel.h"

#define NAMED(name) name##_16
#define Number int32_t /* the int16 of two successive rows */
#define Vector Ints
#define LANES FLOATS
#include "tile.h"
#undef NAMED
#undef Number
#undef Vector

#define NAMED(name) name##_32
#define Number float
#define Vector Floats
#include "tile.h"
#include "maps.h"
#include "sparse.h"
#undef NAMED
#undef Number
#undef Vector
#undef LANES

#define NAMED(name) name##_64
#define Number double
#define Vector Doubles
#define LANES DOUBLES
#include "tile.h"
#include "maps.h"
#include "sparse.h"

#include "encode.h"
#include "moments.h"

#define QUOTED(name) #name
#define TEXT(name) QUOTED(name)
const Variant VARIANT = {
    .name = TEXT(VARIANT),
    .vector_bytes = VECTOR_BYTES,
    .moments = moments,
    .encode = encode,
    .pack = {pack_64, pack_32},
    .apply = {apply_64, apply_32},
    .normal_product = {normal_product_64, normal_product_32},
    .sparse = {sparse_64, sparse_32},
};
