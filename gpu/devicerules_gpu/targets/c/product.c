/* The product of two matrices of $T with any strides. A tile of the result stays in registers. */

#if defined(__GNUC__) && !defined(__clang__)
__attribute__((optimize("fp-contract=fast")))
#endif
KERNEL $target void $name(
    i64 rows, i64 depth, i64 columns, const $T *a, i64 a_first, i64 a_down, i64 a_across,
    const $T *b, i64 b_first, i64 b_down, i64 b_across, $T *c, i64 c_first) {
#ifdef __clang__
#pragma STDC FP_CONTRACT ON
#endif
  typedef VECTOR($T, $bytes) Lanes;
  enum { HEIGHT = 6, WIDTH = 2 * sizeof(Lanes) / sizeof($T), DEPTH = 128 };
  Lanes panel[DEPTH][2];
  for (i64 k = 0; k < rows * columns && depth == 0; ++k) c[c_first + k] = 0;
  for (i64 top = 0; top < depth; top += DEPTH) {
    const i64 terms = lesser(DEPTH, depth - top);
    for (i64 left = 0; left < columns; left += WIDTH) {
      const i64 width = lesser(WIDTH, columns - left);
      for (i64 k = 0; k < terms; ++k) {
        const $T *from = b + (b_first + (top + k) * b_down + left * b_across);
        if (width == WIDTH && b_across == 1) {
          memcpy(panel[k], from, sizeof panel[k]);
        } else {
          $T line[WIDTH] = {0};
          for (i64 j = 0; j < width; ++j) line[j] = from[j * b_across];
          memcpy(panel[k], line, sizeof line);
        }
      }
      for (i64 first = 0; first < rows; first += HEIGHT) {
        const $T *row[HEIGHT];
        Lanes tile[HEIGHT][2];
        for (int i = 0; i < HEIGHT; ++i) row[i] = a + (a_first + lesser(first + i, rows - 1) * a_down + top * a_across);
#define EACH_ROW(DO) DO(0) DO(1) DO(2) DO(3) DO(4) DO(5)
#define START(i) Lanes low##i = {0}, high##i = {0};
#define ADD(i) low##i += row[i][k * a_across] * panel[k][0], high##i += row[i][k * a_across] * panel[k][1];
#define KEEP(i) tile[i][0] = low##i, tile[i][1] = high##i;
        EACH_ROW(START)
        for (i64 k = 0; k < terms; ++k) { EACH_ROW(ADD) }
        EACH_ROW(KEEP)
        for (i64 i = 0; i < lesser(HEIGHT, rows - first); ++i) {
          $T *to = c + (c_first + (first + i) * columns + left), line[WIDTH];
          Lanes old[2];
          if (width == WIDTH) {
            if (top) memcpy(old, to, sizeof old), tile[i][0] += old[0], tile[i][1] += old[1];
            memcpy(to, tile[i], sizeof line);
          } else {
            memcpy(line, tile[i], sizeof line);
            for (i64 j = 0; j < width; ++j) to[j] = top ? to[j] + line[j] : line[j];
          }
        }
#undef EACH_ROW
#undef START
#undef ADD
#undef KEEP
      }
    }
  }
}
