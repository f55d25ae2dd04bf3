/* The kernels for AVX-512 with VNNI: 32 registers of 64 bytes. */
#define VARIANT avx512
#define NAME "avx512"
#define FEATURES "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,fma,f16c"
#define VECTOR_BYTES 64
#define TILE_ROWS 8
#define WHOLE(intrinsic) _mm512_##intrinsic
#define HALF(intrinsic) _mm256_##intrinsic
#include "x86.h"
