#include <math.h>
#include <string.h>

#ifdef __FAST_MATH__
#error "Compile this without -ffast-math: it relies on NaN, infinity and the order of its sums."
#endif

/* A value that two kernels compute must get the same bits in both, so no multiply and add are fused. */
#if defined(__clang__)
#pragma STDC FP_CONTRACT OFF
#pragma clang diagnostic ignored "-Wunused-function"
#pragma clang diagnostic ignored "-Wtautological-compare"
#pragma clang diagnostic ignored "-Wpass-failed"
#define INDEPENDENT
#define LANES _Pragma("clang loop vectorize(assume_safety) vectorize_width(16) interleave_count(1) unroll(disable)")
#elif defined(__GNUC__)
#pragma GCC optimize("fp-contract=off", "no-trapping-math")
#pragma GCC diagnostic ignored "-Wtautological-compare"
#pragma GCC diagnostic ignored "-Wtype-limits"
#define INDEPENDENT _Pragma("GCC ivdep") _Pragma("GCC unroll 1")
#define LANES INDEPENDENT
#else
#define INDEPENDENT
#define LANES
#endif

#ifdef __GNUC__
#define KERNEL static __attribute__((noinline))
#define HELPER static inline __attribute__((always_inline))
#define PREFETCH(address) __builtin_prefetch(address)
#else
#define KERNEL static
#define HELPER static inline
#define PREFETCH(address) ((void)0)
#endif

/* On x86, a long kernel is compiled for three widths of vector, and each call picks the widest that there is. */
#if defined(__GNUC__) && defined(__x86_64__) && !defined(__AVX2__) && !defined(_WIN32) && !defined(ONE_WIDTH)
#define THREE_WIDTHS
#define WIDE __attribute__((target("avx2,fma")))
#ifdef __clang__
#define WIDEST __attribute__((target("avx512f,avx512vl,avx512dq,avx512bw,fma"), min_vector_width(512)))
#else
#define WIDEST __attribute__((target("avx512f,avx512vl,avx512dq,avx512bw,fma,prefer-vector-width=512")))
#endif
#define HAS_WIDE (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
#define HAS_WIDEST (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw"))
#define AT_BEST(name, arguments) (HAS_WIDEST ? name##_widest arguments : HAS_WIDE ? name##_wide arguments : name arguments)
#define LONG_KERNEL(name, parameters, arguments)                              \
  KERNEL WIDEST int name##_widest parameters { return name##_body arguments; } \
  KERNEL WIDE int name##_wide parameters { return name##_body arguments; }     \
  KERNEL int name parameters { return name##_body arguments; }
#else
#define AT_BEST(name, arguments) name arguments
#define LONG_KERNEL(name, parameters, arguments) KERNEL int name parameters { return name##_body arguments; }
#endif

#if !defined(__GNUC__)
#define VECTOR(type, bytes) type
#else
#define VECTOR(type, bytes) type __attribute__((vector_size(bytes)))
#endif
#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

typedef int8_t i8;
typedef int16_t i16;
typedef int32_t i32;
typedef int64_t i64;
typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef float f32;
typedef double f64;

HELPER u32 bits_f32(f32 x) { u32 y; memcpy(&y, &x, 4); return y; }
HELPER u64 bits_f64(f64 x) { u64 y; memcpy(&y, &x, 8); return y; }
HELPER f32 as_f32(u32 x) { f32 y; memcpy(&y, &x, 4); return y; }
HELPER f64 as_f64(u64 x) { f64 y; memcpy(&y, &x, 8); return y; }

/* With masks, since a branch would keep a loop from running on vectors. */
HELPER f32 select_f32(int c, f32 x, f32 y) { u32 m = 0u - (u32)c; return as_f32((bits_f32(x) & m) | (bits_f32(y) & ~m)); }
HELPER f64 select_f64(int c, f64 x, f64 y) { u64 m = 0u - (u64)c; return as_f64((bits_f64(x) & m) | (bits_f64(y) & ~m)); }

/* What is out of range is undefined in C. NumPy gives the least integer. */
HELPER i32 whole_i32(f64 x) { return x > -2147483649.0 && x < 2147483648.0 ? (i32)x : INT32_MIN; }
HELPER i64 whole_i64(f64 x) { return x >= -0x1p63 && x < 0x1p63 ? (i64)x : INT64_MIN; }
HELPER u64 whole_u64(f64 x) { return x >= 0x1p63 && x < 0x1p64 ? (u64)x : (u64)whole_i64(x); }

HELPER i64 greater(i64 x, i64 y) { return x > y ? x : y; }
HELPER i64 lesser(i64 x, i64 y) { return x < y ? x : y; }

/* Half precision is a u16 in memory, and otherwise an f32. */

HELPER f32 from_bfloat16(u16 x) { return as_f32((u32)x << 16); }
HELPER u16 to_bfloat16(f32 x) {
  const u32 bits = bits_f32(x);
  return (u16)(x != x ? 0x7fc0u : (bits + 0x7fffu + (bits >> 16 & 1u)) >> 16);
}
HELPER f32 from_float16(u16 x) {
  const u32 size = (u32)(x & 0x7fff) << 13;
  const f32 y = select_f32(size >= 0x0f800000u, as_f32(size | 0x7f800000u), as_f32(size) * 0x1p112f);
  return as_f32(bits_f32(y) | (u32)(x & 0x8000) << 16);
}
HELPER u16 to_float16(f32 x) {
  const u32 size = bits_f32(x) & 0x7fffffffu;
  const u32 subnormal = bits_f32(as_f32(size) + 0.5f) - 0x3f000000u;
  const u32 normal = (size - 0x38000000u + 0xfffu + (size >> 13 & 1u)) >> 13;
  const u32 y = size > 0x7f800000u ? 0x7e00u : size >= 0x47800000u ? 0x7c00u : size < 0x38800000u ? subnormal : normal;
  return (u16)(y | (bits_f32(x) >> 16 & 0x8000u));
}

/* The commonest functions of an f32, without the calls that would keep a loop from running on vectors. */

HELPER f32 two_to(i32 k) { return as_f32((u32)(k + 127) << 23); }

/* exp(x) is 2^k (1 + the result). */
HELPER f32 exp_parts(f32 x, i32 *k) {
  const f32 shifted = x * 0x1.715476p0f + 0x1.8p23f, whole = shifted - 0x1.8p23f;
  const f32 r = x - whole * 0x1.62ep-1f - whole * 0x1.0bfbe8p-15f;
  *k = (i32)(bits_f32(shifted) & 0x3ffu) - (i32)(bits_f32(shifted) & 0x200u) * 2;
  return r + r * r * (0.5f + r * (1 / 6.0f + r * (1 / 24.0f + r * (1 / 120.0f + r * (1 / 720.0f + r * (1 / 5040.0f))))));
}
HELPER f32 exp_f32(f32 x) {
  i32 k;
  const f32 p = exp_parts(select_f32((x < -104.0f) | (x > 89.0f) | (x != x), 0.0f, x), &k);
  const f32 y = (1 + p) * two_to(k / 2) * two_to(k - k / 2);
  return select_f32(x < -104.0f, 0.0f, select_f32(x <= 89.0f, y, x + INFINITY));
}
HELPER f32 tanh_f32(f32 x) {
  i32 k;
  const f32 p = exp_parts(2 * select_f32(fabsf(x) < 20.0f, fabsf(x), 20.0f), &k);
  const f32 grown = two_to(k) * p + (two_to(k) - 1);
  return select_f32(x != x, x, copysignf(grown / (grown + 2), x));
}
HELPER f32 log_f32(f32 x) {
  const int is_subnormal = x < 0x1p-126f;
  const u32 bits = bits_f32(select_f32(is_subnormal, x * 0x1p23f, x)) + (0x3f800000u - 0x3f3504f3u);
  const f32 k = (f32)((i32)(bits >> 23) - 127 - 23 * is_subnormal);
  const f32 f = as_f32((bits & 0x7fffffu) + 0x3f3504f3u) - 1, s = f / (f + 2), z = s * s, half_square = f * f / 2;
  const f32 series = z * (2 / 3.0f + z * (2 / 5.0f + z * (2 / 7.0f + z * (2 / 9.0f))));
  const f32 y = k * 0x1.62ep-1f + (f - (half_square - (s * (half_square + series) + k * 0x1.0bfbe8p-15f)));
  return select_f32((x > 0) & (x < INFINITY), y, select_f32(x == 0, -INFINITY, select_f32(x < 0, NAN, x)));
}
