$header
$definitions
$weights
enum { SLOTS = $slots, ALIGNMENT = 64 };

static int is_bad_size(const i64 *n) {
  (void)n;
$faults
  return 0;
}

/* Finds the size of each slot of the workspace, and gives their sum, or -1 if that is too large. */
static i64 measure(const i64 *n, i64 *bytes) {
  u64 total = ALIGNMENT;
  if (is_bad_size(n)) return -1;
  for (int k = 0; k < SLOTS; ++k) bytes[k] = 0;
$slot_sizes
  for (int k = 0; k < SLOTS; ++k) {
    bytes[k] = (bytes[k] + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    if ((total += (u64)bytes[k]) > SIZE_MAX / 2) return -1;
  }
  return (i64)total;
}

int ${name}_workspace_bytes(${sizes}size_t *bytes) {
  const i64 n[] = {${n}0};
  i64 sizes[SLOTS];
  const i64 total = measure(n, sizes);
  if (total < 0) return ${NAME}_BAD_SIZE;
  if (!bytes) return ${NAME}_BAD_POINTER;
  *bytes = (size_t)total;
  return ${NAME}_OK;
}

int ${name}_output_shape(${sizes}int output_number, int64_t *lengths) {
  const i64 n[] = {${n}0};
  if (is_bad_size(n)) return ${NAME}_BAD_SIZE;
  if (!lengths) return ${NAME}_BAD_POINTER;
  switch (output_number) {
$shapes
  default: return ${NAME}_BAD_INDEX;
  }
  return ${NAME}_OK;
}

int ${name}_call(${sizes}${arrays}void *workspace, size_t workspace_bytes) {
  const i64 n[] = {${n}0};
  i64 sizes[SLOTS];
  void *slot[SLOTS];
  const i64 total = measure(n, sizes);
  if (total < 0) return ${NAME}_BAD_SIZE;
  if (!workspace || workspace_bytes < (size_t)total) return ${NAME}_BAD_WORKSPACE;
  slot[0] = (char *)workspace + (ALIGNMENT - (uintptr_t)workspace % ALIGNMENT) % ALIGNMENT;
  for (int k = 1; k < SLOTS; ++k) slot[k] = (char *)slot[k - 1] + sizes[k - 1];
$pointers
$steps
  return ${NAME}_OK;
}
