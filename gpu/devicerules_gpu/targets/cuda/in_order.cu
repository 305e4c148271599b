// A scatter without atomics. `order` sorts the points by their row's place in the target, which is
// negative if the index was out of range. The first of each run of equal places does the whole run.

extern "C" __global__ void __launch_bounds__(THREADS) in_order(const Arguments<12> a) {
  T* target = a.buffer<T>(0);
  const T* values = a.buffer<T>(2);
  const i64 *places = a.buffer<i64>(4), *order = a.buffer<i64>(6), *within_row = a.buffer<i64>(8);
  const i64 points = a[10], width = a[11], me = (i64)blockIdx.x * THREADS + threadIdx.x;
  const i64 first = me / width, column = me % width;
  if (first >= points) return;
  const i64 place = places[order[first]];
  if (place < 0 || (first > 0 && places[order[first - 1]] == place)) return;
  T total = target[place + within_row[column]];
  for (i64 k = first; k < points && places[order[k]] == place; ++k)
    total = Join::of(total, values[order[k] * width + column]);
  target[place + within_row[column]] = total;
}
