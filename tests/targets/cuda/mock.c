// CUDA as CuPy sees it, over host memory. Kernels do nothing. See mock.py.

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

extern char _Py_NoneStruct;
extern void Py_IncRef(void*);

enum { HOST_TO_DEVICE = 1, DEVICE_TO_HOST = 2 };
enum { MOST_THREADS = 1, WARP = 10, PROCESSORS = 16, MAJOR = 75, MINOR = 76 };

long launches, uploads, downloads, replays, faults;
static intptr_t handles = 1 << 8, capturing;

// What most of the runtime and the driver do: return None, or a new handle.

void* nothing(void) { Py_IncRef(&_Py_NoneStruct); return &_Py_NoneStruct; }
intptr_t handle(void) { return ++handles; }

int mock_getDevice(void) { return 0; }
int mock_ctxGetDevice(void) { return 0; }
int mock_getDeviceCount(void) { return 1; }
int mock_driverGetVersion(void) { return 13000; }
int mock_runtimeGetVersion(void) { return 13000; }
int mock_funcGetAttribute(void) { return 1024; }
intptr_t mock_ctxGetCurrent(void) { return 1; }

int mock_deviceGetAttribute(int attribute) {
  switch (attribute) {
    case WARP: return 32;
    case PROCESSORS: return 132;
    case MAJOR: return 9;
    case MINOR: return 0;
    default: return 1024;
  }
}

intptr_t mock_malloc(size_t size) {
  return (intptr_t)memset(aligned_alloc(512, (size + 511) / 512 * 512), 0, size);
}
intptr_t mock_hostAlloc(size_t size) { return mock_malloc(size); }
void* mock_free(void* memory) { free(memory); return nothing(); }
void* mock_freeHost(void* memory) { return mock_free(memory); }
void* mock_memset(void* to, int value, size_t size) { memset(to, value, size); return nothing(); }
void* mock_memsetAsync(void* to, int value, size_t size) { return mock_memset(to, value, size); }

void* mock_memcpy(void* to, void* from, size_t size, int kind) {
  uploads += kind == HOST_TO_DEVICE;
  downloads += kind == DEVICE_TO_HOST;
  memmove(to, from, size);
  return nothing();
}
void* mock_memcpyAsync(void* to, void* from, size_t size, int kind) { return mock_memcpy(to, from, size, kind); }

void* mock_launchKernel(intptr_t kernel, unsigned x, unsigned y, unsigned z, unsigned threads) {
  launches += 1;
  faults += !x || !y || !z || !threads || threads > 1024;
  return nothing();
}

void* mock_streamBeginCapture(intptr_t stream) { faults += !stream; capturing = stream; return nothing(); }
int mock_streamIsCapturing(intptr_t stream) { return stream && stream == capturing; }
intptr_t mock_streamEndCapture(void) { capturing = 0; return handle(); }
void* mock_graphLaunch(void) { replays += 1; return nothing(); }
