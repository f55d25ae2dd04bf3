/* The kernels for AVX2 with FMA and F16C: 16 registers of 32 bytes. */
#define VARIANT avx2
#define NAME "avx2"
#define FEATURES "avx2,fma,f16c"
#define VECTOR_BYTES 32
#define TILE_ROWS 4
#define WHOLE(intrinsic) _mm256_##intrinsic
#define HALF(intrinsic) _mm_##intrinsic
#include "x86.h"
