// The cheapest matching, by shortest augmenting paths. A block takes one matrix, and a thread every
// THREADS-th column. Here a matrix has no more rows than columns: a tall one is read transposed.

extern "C" __global__ void __launch_bounds__(THREADS) assignment(const Arguments<14> a) {
  const int rows = a[10], columns = a[11], me = threadIdx.x;
  const bool transposed = a[12];
  const i64 matrix = blockIdx.x, matrices = a[13], down = a[8], right = a[9];
  const T* cost = a.buffer<T>(0) + matrix * rows * columns;
  i64* first_indices = a.buffer<i64>(2) + matrix * rows;
  i64* second_indices = first_indices + matrices * rows;
  f64* row_price = a.buffer<f64>(4) + matrix * (rows + 2LL * columns);
  f64 *column_price = row_price + rows, *distance = column_price + columns;
  i32* column_of = a.buffer<i32>(6) + matrix * (rows + 3LL * columns);
  i32 *row_of = column_of + rows, *reached_from = row_of + columns, *settled = reached_from + columns;
  const f64 infinity = bits_as<f64>(0x7ff0000000000000LL);

  bool failed = false;
  for (i64 k = me; k < (i64)rows * columns; k += THREADS) failed |= !(cost[k] > -infinity);
  for (int i = me; i < rows; i += THREADS) row_price[i] = 0, column_of[i] = -1;
  for (int j = me; j < columns; j += THREADS) column_price[j] = 0, row_of[j] = -1;
  failed = across<Max, THREADS, 1>(failed);

  for (int start = 0; start < rows && !failed; ++start) {
    for (int j = me; j < columns; j += THREADS) distance[j] = infinity, settled[j] = false;
    f64 radius = 0;
    int end = -1;
    for (int i = start; i >= 0; i = row_of[end]) {
      // Of the nearest columns a free one is best, as it ends the search; so the taken ones rank after it.
      f64 nearest = infinity;
      u32 rank = ~0u;
      for (int j = me; j < columns; j += THREADS) {
        if (settled[j]) continue;
        const f64 through = radius + cost[i * down + j * right] - row_price[i] - column_price[j];
        if (through < distance[j]) distance[j] = through, reached_from[j] = i;
        const u32 its_rank = row_of[j] < 0 ? j : (u32)columns + j;
        if (distance[j] < nearest || (distance[j] == nearest && its_rank < rank))
          nearest = distance[j], rank = its_rank;
      }
      radius = across<Min, THREADS, 1>(nearest);
      failed = !(radius < infinity);
      if (failed) break;
      end = across<Min, THREADS, 1>(nearest == radius ? rank : ~0u) % columns;
      if (end % THREADS == me) settled[end] = true;
    }
    if (failed) break;

    for (int j = me; j < columns; j += THREADS) {
      if (!settled[j] || j == end) continue;
      row_price[row_of[j]] += radius - distance[j];
      column_price[j] -= radius - distance[j];
    }
    __syncthreads();
    if (me == 0) {
      row_price[start] += radius;
      for (int j = end; j >= 0;) {
        const int i = reached_from[j], released = column_of[i];
        row_of[j] = i, column_of[i] = j;
        j = released;
      }
    }
    __syncthreads();
  }

  // The pairs are sorted by the caller's rows. With no matching to give, both indices are out of range.
  for (int i = me; i < rows; i += THREADS) {
    if (failed) {
      first_indices[i] = transposed ? columns : rows, second_indices[i] = transposed ? rows : columns;
    } else if (transposed) {
      int place = 0;
      for (int other = 0; other < rows; ++other) place += column_of[other] < column_of[i];
      first_indices[place] = column_of[i], second_indices[place] = i;
    } else {
      first_indices[i] = i, second_indices[i] = column_of[i];
    }
  }
}
