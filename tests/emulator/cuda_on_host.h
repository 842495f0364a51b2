// Runs CUDA kernels on one CPU thread (Linux, glibc, C++17). Blocks run one after another; each CUDA thread is a fibre.
// A warp runs as far as it can before the next starts, so a missing barrier tends to change the result.
// Not reentrant: one launch at a time. kernels.py has the compiler flags.
#pragma once
#undef _FORTIFY_SOURCE  // its longjmp refuses to change stacks
#include <link.h>
#include <math.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <type_traits>
#include <utility>

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
// All fibres share one OS thread, and the library's thread-local segment is then exactly the static shared memory.
#define __shared__ thread_local
#define __syncthreads() emu::barrier(__LINE__)

#define EMU_VECTORS(T, name)                                     \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };             \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; }; \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }     \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
EMU_VECTORS(int, int) EMU_VECTORS(unsigned, uint) EMU_VECTORS(unsigned char, uchar)
EMU_VECTORS(long long, longlong) EMU_VECTORS(float, float) EMU_VECTORS(double, double)
struct uint3 { unsigned x, y, z; };
static uint3 threadIdx, blockIdx, blockDim, gridDim;

namespace emu {
constexpr int POISON = 0xA5;
constexpr size_t STACK = 192 << 10, STACK_GUARD = 64 << 10;
enum State { READY, AT_WARP, AT_BARRIER, EXITED };
struct Fibre { State state; unsigned id, tag; uint3 index; unsigned long long value; jmp_buf at; };  // tag: mask or line
struct Exchange { unsigned lanes; unsigned long long value[32]; };

static Fibre fibres[1024], *self;
static Exchange exchanged;  // of the running warp
static unsigned created;
static jmp_buf scheduler, host;
static void (*kernel)(void**), **arguments;
static void* dynamic_shared;
static char error[256];

[[noreturn]] static void fail(const char* what, unsigned line = 0) {
  int n = snprintf(error, sizeof error, "%s, block (%u, %u, %u), thread %u", what, blockIdx.x, blockIdx.y, blockIdx.z, self ? self->id : 0);
  if (line) snprintf(error + n, sizeof error - n, ", line %u", line);
  _longjmp(host, 1);
}

// swapcontext makes a system call on every switch, so ucontext only starts fibres and _longjmp switches them.
[[gnu::noinline]] static void jump(jmp_buf from, jmp_buf to) { if (!_setjmp(from)) _longjmp(to, 1); }
static void suspend(State state, unsigned tag) { self->state = state; self->tag = tag; jump(self->at, scheduler); }
static void fibre_main() { for (;;) { suspend(EXITED, 0); kernel(arguments); } }
static void barrier(unsigned line) { suspend(AT_BARRIER, line); }

static void create(unsigned id) {
  static char* stacks;
  if (!stacks) {
    void* all = mmap(0, 1024 * (STACK_GUARD + STACK), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (all == MAP_FAILED) fail("no memory for the stacks");
    stacks = (char*)all;
    // Only the first warp's have guards. Each takes two of the 65,530 mappings that Linux allows a process.
    for (int lane = 0; lane < 32; ++lane) mprotect(stacks + lane * (STACK_GUARD + STACK), STACK_GUARD, PROT_NONE);
  }
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stacks + id * (STACK_GUARD + STACK) + STACK_GUARD, 0, STACK - id % 128 * 320};  // staggered, or the tops all share a few cache sets
  makecontext(&context, fibre_main, 0);
  (self = fibres + id)->id = id;
  if (!_setjmp(scheduler)) setcontext(&context);
}

// Returns when every lane has exited or reached a barrier.
static void run_warp(Fibre* warp, unsigned size, bool reverse) {
  for (;;) {
    for (unsigned i = 0; i < size; ++i) {
      self = warp + (reverse ? size - 1 - i : i);
      if (self->state == READY) { threadIdx = self->index; jump(scheduler, self->at); }
    }
    unsigned alive = 0, waiting = 0, group = 0;
    for (unsigned i = 0; i < size; ++i) { alive |= unsigned(warp[i].state != EXITED) << i; waiting |= unsigned(warp[i].state == AT_WARP) << i; }
    if (!waiting) return;
    for (unsigned left = waiting; !group; left &= left - 1) {
      if (!left) fail("deadlock: a warp operation names lanes that never join it");
      unsigned mask = warp[__builtin_ctz(left)].tag;
      for (unsigned i = 0; i < size; ++i) group |= unsigned(waiting >> i & 1 && warp[i].tag == mask) << i;
      if (group != (mask & alive)) group = 0;
    }
    memset(&exchanged, POISON, sizeof exchanged);
    exchanged.lanes = group;
    for (unsigned i = 0; i < size; ++i)
      if (group >> i & 1) { exchanged.value[i] = warp[i].value; warp[i].state = READY; }
  }
}

static void run_block(unsigned threads, bool reverse) {
  for (unsigned i = 0; i < threads; ++i) fibres[i].state = READY;
  for (unsigned warps = (threads + 31) / 32, line = 1; line;) {
    for (unsigned i = 0; i < warps; ++i) {
      unsigned first = 32 * (reverse ? warps - 1 - i : i);
      run_warp(fibres + first, threads - first < 32 ? threads - first : 32, reverse);
    }
    line = 0;
    for (self = fibres; self < fibres + threads; ++self) {
      if (self->state == EXITED) continue;  // as on the GPU, a barrier does not wait for these
      if (line && line != self->tag) fail("threads wait at different barriers", self->tag);
      line = self->tag;
      self->state = READY;
    }
  }
}

static int poison_static_shared(dl_phdr_info* library, size_t, void*) {
  size_t here = (size_t)error - library->dlpi_addr, bytes = 0;
  bool ours = false;
  for (auto* p = library->dlpi_phdr; p < library->dlpi_phdr + library->dlpi_phnum; ++p) {
    ours |= p->p_type == PT_LOAD && here - p->p_vaddr < p->p_memsz;
    if (p->p_type == PT_TLS) bytes = p->p_memsz;
  }
  if (ours && library->dlpi_tls_data) memset(library->dlpi_tls_data, POISON, bytes);
  return ours;
}

// shape: grid x, y, z, block x, y, z, bytes of dynamic shared memory, reverse. Returns an error message or null.
static const char* launch(void (*body)(void**), void** args, const unsigned* shape, void* shared) {
  static thread_local volatile char touched;
  touched = 1;  // the thread-local segment is allocated on first use
  kernel = body; arguments = args; dynamic_shared = shared; error[0] = 0;
  gridDim = {shape[0], shape[1], shape[2]}; blockDim = {shape[3], shape[4], shape[5]};
  struct sigaction action = {}, previous;
  action.sa_handler = [](int) { fail("illegal memory access"); };
  action.sa_flags = SA_NODEFER;
  sigaction(SIGSEGV, &action, &previous);
  if (_setjmp(host)) created = 0;  // fibres stopped inside the kernel must start afresh
  else {
    unsigned threads = blockDim.x * blockDim.y * blockDim.z, blocks = gridDim.x * gridDim.y * gridDim.z;
    auto split = [](unsigned i, uint3 d) { return uint3{i % d.x, i / d.x % d.y, i / d.x / d.y}; };
    for (; created < threads; ++created) create(created);
    for (unsigned i = 0; i < threads; ++i) fibres[i].index = split(i, blockDim);
    for (unsigned i = 0; i < blocks; ++i) {
      blockIdx = split(shape[7] ? blocks - 1 - i : i, gridDim);
      dl_iterate_phdr(poison_static_shared, 0);
      memset(shared, POISON, shape[6]);
      run_block(threads, shape[7]);
    }
  }
  sigaction(SIGSEGV, &previous, 0);
  return error[0] ? error : nullptr;
}

template <class... A, size_t... I> void call(void (*f)(A...), void** args, std::index_sequence<I...>) { f(*(A*)args[I]...); }
template <class... A> void call(void (*f)(A...), void** args) { call(f, args, std::index_sequence_for<A...>{}); }

// The parameters' sizes, ending with 0.
template <class... A> const int* sizes(void (*)(A...)) {
  static const int all[] = {sizeof(A)..., 0};
  return all;
}

template <class To, class From> To bits(From v) { To out{}; memcpy(&out, &v, sizeof v < sizeof out ? sizeof v : sizeof out); return out; }
static unsigned lane() { return self->id & 31; }
template <class T> void exchange(unsigned mask, T v) {
  static_assert(sizeof v <= 8);
  if (!(mask >> lane() & 1)) fail("a lane is missing from its own mask");
  self->value = bits<unsigned long long>(v);
  suspend(AT_WARP, mask);
}
template <class T> T shuffle(unsigned mask, T v, unsigned from) { exchange(mask, v); return bits<T>(exchanged.value[from < 32 ? from : lane()]); }
template <class T, class F> T reduce(unsigned mask, T v, F f) {
  exchange(mask, v);
  for (unsigned left = exchanged.lanes & ~(1u << lane()); left; left &= left - 1) v = f(v, bits<T>(exchanged.value[__builtin_ctz(left)]));
  return v;
}
template <class T> T add(T a, T b) {
  if constexpr (std::is_integral_v<T>) return std::make_unsigned_t<T>(a) + b; else return a + b;
}
struct Site { const char* file; unsigned line; };
}  // namespace emu

// -fsanitize=bounds,alignment calls these, so no sanitizer library is needed and the process survives.
extern "C" void __ubsan_handle_out_of_bounds_abort(void* at, void*) { emu::fail("array index out of bounds", ((emu::Site*)at)->line); }
extern "C" void __ubsan_handle_type_mismatch_v1_abort(void* at, void*) { emu::fail("misaligned address", ((emu::Site*)at)->line); }

#define EMU_EXPORT(name)                                                                     \
  extern "C" const int* sizes_##name() { return emu::sizes(name); }                          \
  extern "C" const char* launch_##name(void** args, const unsigned* shape, void* shared) {   \
    return emu::launch([](void** a) { emu::call(::name, a); }, args, shape, shared);         \
  }

template <class A, class B, class T = decltype(A() + B())> T min(A a, B b) { return b != b || T(a) < T(b) ? a : b; }
template <class A, class B, class T = decltype(A() + B())> T max(A a, B b) { return b != b || T(a) > T(b) ? a : b; }

inline void __syncwarp(unsigned mask = ~0u) { emu::exchange(mask, 0); }
template <class T> T __shfl_sync(unsigned mask, T v, int from) { return emu::shuffle(mask, v, from & 31); }
template <class T> T __shfl_up_sync(unsigned mask, T v, unsigned d) { return emu::shuffle(mask, v, emu::lane() - d); }
template <class T> T __shfl_down_sync(unsigned mask, T v, unsigned d) { return emu::shuffle(mask, v, emu::lane() + d); }
template <class T> T __shfl_xor_sync(unsigned mask, T v, int d) { return emu::shuffle(mask, v, emu::lane() ^ d); }
// The __reduce_*_sync family is left out: sm_75 lacks it.
inline unsigned __ballot_sync(unsigned mask, int p) { return emu::reduce(mask, unsigned(p != 0) << emu::lane(), emu::add<unsigned>); }
inline int __syncthreads_or(int p) {
  static int any;
  emu::barrier(~0u), any = 0, emu::barrier(~1u), any |= p != 0, emu::barrier(~2u);
  return any;
}
template <class T> T __ldg(const T* p) { return *p; }
inline void __threadfence() {}
inline float __fdividef(float a, float b) { return fabsf(b) > 0x1p126f ? a * 0 : a / b; }
inline int __any_sync(unsigned mask, int p) { return __ballot_sync(mask, p) != 0; }

// Fibres switch only at barriers and warp operations, so plain updates are atomic.
template <class T> T atomicAdd(T* p, std::decay_t<T> v) { return std::exchange(*p, emu::add(*p, v)); }
template <class T> T atomicMin(T* p, std::decay_t<T> v) { return std::exchange(*p, min(*p, v)); }
template <class T> T atomicMax(T* p, std::decay_t<T> v) { return std::exchange(*p, max(*p, v)); }
template <class T> T atomicOr(T* p, std::decay_t<T> v) { return std::exchange(*p, *p | v); }
template <class T> T atomicExch(T* p, std::decay_t<T> v) { return std::exchange(*p, v); }
template <class T> T atomicCAS(T* p, std::decay_t<T> old, std::decay_t<T> v) { return std::exchange(*p, *p == old ? v : *p); }

inline float __int_as_float(int v) { return emu::bits<float>(v); }
inline float __uint_as_float(unsigned v) { return emu::bits<float>(v); }
inline int __float_as_int(float v) { return emu::bits<int>(v); }
inline unsigned __float_as_uint(float v) { return emu::bits<unsigned>(v); }
inline int __float2int_rn(float v) { return v != v ? 0 : v >= 0x1p31f ? 0x7fffffff : (int)rintf(max(v, -0x1p31f)); }
inline double __longlong_as_double(long long v) { return emu::bits<double>(v); }
inline long long __double_as_longlong(double v) { return emu::bits<long long>(v); }
inline long long __float2ll_rn(float v) { return llrintf(v); }
inline long long __double2ll_rn(double v) { return llrint(v); }
inline int __clz(int v) { return v ? __builtin_clz(v) : 32; }
inline int __ffs(int v) { return __builtin_ffs(v); }
inline int __popc(unsigned v) { return __builtin_popcount(v); }
inline unsigned __byte_perm(unsigned a, unsigned b, unsigned selector) {
  unsigned long long bytes = (unsigned long long)b << 32 | a;
  unsigned out = 0;
  for (int i = 0; i < 4; ++i) out |= unsigned(bytes >> 8 * (selector >> 4 * i & 7) & 255) << 8 * i;
  return out;
}
