// What every kernel starts with. It includes no header, so NVRTC alone can compile it.

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;

#define DEVICE __device__ __forceinline__

constexpr int THREADS = 256, WARP = 32;

template <int COUNT> struct Arguments {
  i64 words[COUNT];
  DEVICE i64 operator[](int k) const { return words[k]; }

  // A buffer takes two words: null and an address; or, because a graph's arguments never change,
  // a cell that holds an address, and an offset from that.
  template <class T> DEVICE T* buffer(int k) const {
    return (T*)__cvta_global_to_generic((words[k] ? *(const i64*)words[k] : 0) + words[k + 1]);
  }
};

template <class To, class From> DEVICE To bits_as(From x) {
  To y;
  memcpy(&y, &x, sizeof y);
  return y;
}

// Half precision is a u16 in memory, and in registers an f32 that is rounded after each operation.

DEVICE f32 from_float16(u16 x) { f32 y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)); return y; }
DEVICE u16 to_float16(f32 x) { u16 y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }
DEVICE u16 to_float16(f64 x) { u16 y; asm("cvt.rn.f16.f64 %0, %1;" : "=h"(y) : "d"(x)); return y; }

// Only from sm_80 on is there an instruction for bfloat16.
DEVICE f32 from_bfloat16(u16 x) { return bits_as<f32>((u32)x << 16); }
DEVICE u16 to_bfloat16(f32 x) {
  const u32 bits = bits_as<u32>(x);
  return x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
DEVICE u16 to_bfloat16(f64 x) {  // through the f32 that ends in a 1 unless it is exact, so as to round once
  const f32 nearest = x;
  return to_bfloat16(bits_as<f32>((bits_as<u32>(nearest) - (fabs((f64)nearest) > fabs(x))) | (nearest != x)));
}

// How values join. As in NumPy, integers wrap around, and a maximum or a minimum keeps NaN.

template <class T> struct Wrapping { typedef u32 Type; };
template <> struct Wrapping<i64> { typedef u64 Type; };
template <> struct Wrapping<u64> { typedef u64 Type; };
template <> struct Wrapping<f32> { typedef f32 Type; };
template <> struct Wrapping<f64> { typedef f64 Type; };
template <class T> DEVICE typename Wrapping<T>::Type wrapping(T x) { return x; }

struct Add { template <class T> static DEVICE T of(T x, T y) { return wrapping(x) + wrapping(y); } };
struct Mul { template <class T> static DEVICE T of(T x, T y) { return wrapping(x) * wrapping(y); } };
struct Max { template <class T> static DEVICE T of(T x, T y) { return x > y || x != x ? x : y; } };
struct Min { template <class T> static DEVICE T of(T x, T y) { return x < y || x != x ? x : y; } };

// Joins the values of each group of LANES threads that lie SPACING apart, and gives all of them the total.
// Every thread of the block must call it. The order is fixed, so the total is the same on every run.
template <class Join, int LANES, int SPACING, class T> DEVICE T across(T value) {
  constexpr int REACH = LANES * SPACING, STEP = SPACING > WARP ? SPACING : WARP;
#pragma unroll
  for (int distance = SPACING; distance < REACH && distance < WARP; distance *= 2)
    value = Join::of(value, (T)__shfl_xor_sync(0xffffffffu, value, distance));
  if constexpr (REACH > STEP) {
    __shared__ T totals[THREADS];
    totals[threadIdx.x] = value;
    __syncthreads();
    const int first = threadIdx.x / REACH * REACH + threadIdx.x % SPACING;
    value = totals[first];
#pragma unroll
    for (int k = STEP; k < REACH; k += STEP) value = Join::of(value, totals[first + k]);
    __syncthreads();  // the next call writes to the same memory
  }
  return value;
}

// Atomic updates, of values that have 4 or 8 bytes.

template <int BYTES> struct Word { typedef u32 Type; };
template <> struct Word<8> { typedef u64 Type; };

template <class Join, class T> DEVICE void atomically(Join, T* target, T value) {
  typedef typename Word<sizeof(T)>::Type Bits;
  Bits seen = *(volatile Bits*)target, expected;
  do {
    expected = seen;
    const Bits joined = bits_as<Bits>(Join::of(bits_as<T>(expected), value));
    if (joined == expected) return;
    seen = atomicCAS((Bits*)target, expected, joined);
  } while (seen != expected);
}

template <class T> DEVICE void atomically(Add, T* target, T value) {
  atomicAdd((typename Wrapping<T>::Type*)target, wrapping(value));
}
