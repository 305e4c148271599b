// CUDA's built-in names, for a kernel that g++ compiles. emulator.cpp holds the threads behind them.

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static  // one block runs at a time
#define memcpy __builtin_memcpy
#define __cvta_global_to_generic(address) (address)
#define UNCHECKED __attribute__((no_sanitize_address))

struct Coordinates { unsigned x; };

extern "C" {
extern Coordinates threadIdx, blockIdx;
void __syncthreads();
void let_others_run();
unsigned long long exchange_in_warp(unsigned mask, unsigned long long bits, int distance);

// The linker's names for the two ends of this library.
extern __attribute__((visibility("hidden"))) char __ehdr_start[], _end[];
void* own_memory[] = {__ehdr_start, _end};

#define UNARY(name) double name(double); float name##f(float);
#define BINARY(name) double name(double, double); float name##f(float, float);
UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p) UNARY(sqrt) UNARY(cbrt)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(erf) UNARY(erfc) UNARY(lgamma)
UNARY(asin) UNARY(acos) UNARY(atan) UNARY(asinh) UNARY(acosh) UNARY(atanh) UNARY(tgamma)
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(rint)
BINARY(pow) BINARY(atan2) BINARY(hypot) BINARY(fmod) BINARY(copysign)
}

template <class T> UNCHECKED T __shfl_xor_sync(unsigned mask, T value, int distance) {
  union { T value; unsigned long long bits; } both = {value};
  both.bits = exchange_in_warp(mask, both.bits, distance);
  return both.value;
}

template <class T> T atomicAdd(T* target, T value) {
  let_others_run();
  const T old = *target;
  *target = old + value;
  return old;
}

template <class T> T atomicCAS(T* target, T expected, T value) {
  let_others_run();  // so that it really fails at times
  const T old = *target;
  if (old == expected) *target = value;
  return old;
}

// The instructions that the prelude names in assembly.

union Half { _Float16 value; unsigned short bits; };
UNCHECKED inline float cvt_f32_f16(unsigned short bits) { Half x; x.bits = bits; return x.value; }
UNCHECKED inline unsigned short cvt_rn_f16_f32(float x) { return Half{(_Float16)x}.bits; }
UNCHECKED inline unsigned short cvt_rn_f16_f64(double x) { return Half{(_Float16)x}.bits; }
