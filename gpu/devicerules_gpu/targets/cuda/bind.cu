// Writes a call's addresses into the cells that a graph's kernels read. They travel as arguments,
// because a copy from the host could wait for the stream.

extern "C" __global__ void __launch_bounds__(THREADS) bind(const Arguments<3 + THREADS> a) {
  if (threadIdx.x < a[2]) a.buffer<i64>(0)[threadIdx.x] = a[3 + threadIdx.x];
}
