// Runs a grid on one core. Each thread of a block has a stack of its own, and runs until it must wait.
// A warp goes as far as it can before the next one starts, so a missing barrier gives a wrong result.

#include <setjmp.h>
#include <ucontext.h>

typedef unsigned long long u64;
constexpr int THREADS = 256, WARP = 32, STACK = 1 << 16;

enum State { READY, AT_SHUFFLE, AT_BARRIER, DONE };
enum Outcome { FINE, OUTSIDE_MEMORY, MISALIGNED, DIVERGED };
struct Coordinates { unsigned x; };
struct Range { u64 start, stop; };

extern "C" { Coordinates threadIdx, blockIdx; }

namespace {

struct Thread { jmp_buf resume; State state; u64 offered, received; int distance; } threads[THREADS];
alignas(16) char stacks[THREADS][STACK];
jmp_buf scheduler;
Outcome outcome;
void (*kernel)(const void*);
const void* arguments;
const Range* allowed;
int allowed_count;
Range module;
unsigned chance = 1;

void wait(State state) {
  threads[threadIdx.x].state = state;
  if (!_setjmp(threads[threadIdx.x].resume)) _longjmp(scheduler, 1);
}

void live() {
  if (!_setjmp(threads[threadIdx.x].resume)) _longjmp(scheduler, 1);
  for (;;) kernel(arguments), wait(DONE);
}

void start_threads() {
  for (threadIdx.x = 0; threadIdx.x < THREADS; ++threadIdx.x) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {stacks[threadIdx.x], 0, STACK};
    makecontext(&context, live, 0);
    if (!_setjmp(scheduler)) setcontext(&context);
  }
}

void resume(int thread) {
  threadIdx.x = thread;
  if (!_setjmp(scheduler)) _longjmp(threads[thread].resume, 1);
}

int count(State state, int first, int length) {
  int found = 0;
  for (int k = first; k < first + length; ++k) found += threads[k].state == state;
  return found;
}

unsigned random_below(unsigned limit) { return ((chance = chance * 1664525 + 1013904223) >> 16) % limit; }

void run_warp(int first) {
  while (!outcome) {
    for (int k = 0, flip = random_below(WARP); k < WARP && !outcome; ++k)
      if (threads[first + (k ^ flip)].state == READY) resume(first + (k ^ flip));
    if (outcome || count(READY, first, WARP)) continue;
    const int shuffling = count(AT_SHUFFLE, first, WARP);
    if (shuffling == 0) return;
    if (shuffling < WARP) outcome = DIVERGED;
    for (int k = first; k < first + WARP && !outcome; ++k)
      threads[k].received = threads[k ^ threads[k].distance].offered, threads[k].state = READY;
  }
}

void run_block() {
  for (int waiting = THREADS; waiting && !outcome;) {
    for (Thread& thread : threads) thread.state = READY;
    for (int k = 0, flip = random_below(THREADS / WARP); k < THREADS / WARP; ++k) run_warp((k ^ flip) * WARP);
    waiting = count(AT_BARRIER, 0, THREADS);
    if (!outcome && waiting % THREADS) outcome = DIVERGED;
  }
}

void fail(Outcome why) { outcome = why, wait(DONE); }

bool holds(Range range, u64 address, u64 size) { return range.start <= address && address + size <= range.stop; }

void check(u64 address, u64 size) {
  if (holds({(u64)stacks, (u64)stacks + sizeof stacks}, address, size) || holds(module, address, size)) return;
  if (address == (u64)&threadIdx || address == (u64)&blockIdx) return;
  for (int k = 0; k < allowed_count; ++k)
    if (holds(allowed[k], address, size)) {
      if (size <= 8 && address % size) fail(MISALIGNED);
      return;
    }
  fail(OUTSIDE_MEMORY);
}

}  // namespace

extern "C" {

// g++ calls these before each of a kernel's loads and stores.
#define CHECKS(size) \
  void __asan_load##size##_noabort(u64 address) { check(address, size); } \
  void __asan_store##size##_noabort(u64 address) { check(address, size); }
CHECKS(1) CHECKS(2) CHECKS(4) CHECKS(8) CHECKS(16)
void __asan_loadN_noabort(u64 address, u64 size) { check(address, size); }
void __asan_storeN_noabort(u64 address, u64 size) { check(address, size); }

void __syncthreads() { wait(AT_BARRIER); }
void let_others_run() { wait(READY); }

u64 exchange_in_warp(unsigned mask, u64 bits, int distance) {
  if (mask != ~0u || distance >= WARP) fail(DIVERGED);
  threads[threadIdx.x].offered = bits, threads[threadIdx.x].distance = distance;
  wait(AT_SHUFFLE);
  return threads[threadIdx.x].received;
}

// `own` is the memory of the kernel's library, which holds its constants and its shared memory.
int launch(void (*entry)(const void*), const Range* own, int blocks, const void* words, const Range* memory,
           int ranges) {
  static bool started;
  if (!started || outcome) start_threads();  // after a failure they are stuck in the middle of a kernel
  started = true, outcome = FINE, kernel = entry, module = *own, arguments = words;
  allowed = memory, allowed_count = ranges;
  for (int k = 0, backwards = random_below(2); k < blocks && !outcome; ++k)
    blockIdx.x = backwards ? blocks - 1 - k : k, run_block();
  return outcome;
}
}
