// CUDA's built-ins on the host, so that a generated kernel compiles as it stands.
// Each thread is a coroutine. A warp runs until all its threads wait at a barrier, and only then does
// the next warp start, so a missing barrier gives a wrong result in one order of the threads or the other.
#undef _FORTIFY_SOURCE  // It takes a jump to another stack for an attack.
#include <math.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include <utility>

#define __device__
#define __global__
#define __shared__
#define __forceinline__ inline
#define __align__(bytes)
#define __launch_bounds__(...)
#define __builtin_assume(condition) if (!(condition)) abort()
static int min(int a, int b) { return a < b ? a : b; }
static int max(int a, int b) { return a > b ? a : b; }

static struct { int x; } threadIdx, blockIdx;
extern "C" { alignas(16) char shared[1 << 18]; }

template <class To, class From> static To recast(From x) { To y; memcpy(&y, &x, sizeof y); return y; }
static unsigned __float_as_uint(float x) { return recast<unsigned>(x); }
static float __uint_as_float(unsigned x) { return recast<float>(x); }
static long long __double_as_longlong(double x) { return recast<long long>(x); }
static double __longlong_as_double(long long x) { return recast<double>(x); }
static int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
static int __clzll(unsigned long long x) { return x ? __builtin_clzll(x) : 64; }
template <class T> static void atomicAdd(T *place, T amount) { *place += amount; }
template <class T> static T rsqrt(T x) { return 1 / sqrt(x); }
template <class T> static T erfinv(T y) {
  if (!(fabs(y) < 1)) return fabs(y) == 1 ? y * INFINITY : NAN;
  double x = 0;  // erf is concave here, so Newton's steps never overshoot.
  for (int i = 0; i < 60; i++) {
    double step = (fabs(y) < 0.5 ? fabs(y) - erf(x) : erfc(x) - (1 - (double)fabs(y))) * exp(x * x) * sqrt(M_PI) / 2;
    x += step;
    if (step <= 1e-16 * x) break;
  }
  return copysign(x, y);
}

enum Wait { NOTHING, EXCHANGE, BARRIER, END };
static struct Thread { jmp_buf resume; Wait waits; unsigned long long offered, received; int from; } threads[1024];
static jmp_buf scheduler;
static void (*kernel)(void **);
static void **arguments;

static void wait_for(Wait event) {
  threads[threadIdx.x].waits = event;
  if (!_setjmp(threads[threadIdx.x].resume)) _longjmp(scheduler, 1);
}
static void __syncthreads() { wait_for(BARRIER); }
template <class T> static T __shfl_xor_sync(unsigned, T x, int mask) {
  Thread &own = threads[threadIdx.x];
  memcpy(&own.offered, &x, sizeof x), own.from = threadIdx.x ^ mask;
  wait_for(EXCHANGE);
  return recast<T>(own.received);
}

static void life() {
  for (;;) wait_for(END), kernel(arguments);
}
__attribute__((noinline)) static void begin(ucontext_t *context) { if (!_setjmp(scheduler)) setcontext(context); }
__attribute__((noinline)) static void resume(int thread) {
  threadIdx.x = thread;
  if (!_setjmp(scheduler)) _longjmp(threads[thread].resume, 1);
}

// False if threads that must meet do not.
static bool run_block(int count, bool backwards) {
  for (int t = 0; t < count; t++) threads[t].waits = NOTHING;
  for (;;) {
    for (int w = 0; w < count; w += 32) {
      const int first = backwards ? count - 32 - w : w;
      for (int exchanging = 32; exchanging;) {
        exchanging = 0;
        for (int lane = 0; lane < 32; lane++) resume(first + (backwards ? 31 - lane : lane));
        for (int t = first; t < first + 32; t++) exchanging += threads[t].waits == EXCHANGE;
        if (exchanging % 32) return false;
        for (int t = first; t < first + exchanging; t++) threads[t].received = threads[threads[t].from].offered;
      }
    }
    for (int t = 0; t < count; t++) if (threads[t].waits != threads[0].waits) return false;
    if (threads[0].waits == END) return true;
  }
}

template <class... A, size_t... I> static void unpack(void (*f)(A...), void **values, std::index_sequence<I...>) {
  f(*(A *)(values + I)...);
}
template <class... A> static void call(void (*f)(A...), void **values) { unpack(f, values, std::index_sequence_for<A...>()); }

static bool launch(void (*entry)(void **), void **values, int blocks, int count, int shared_bytes, bool backwards) {
  const size_t stack = 1 << 18;
  static char *stacks = nullptr;
  if (!stacks) {
    stacks = (char *)malloc(stack * count);
    for (threadIdx.x = 0; threadIdx.x < count; threadIdx.x++) {
      ucontext_t context;
      getcontext(&context);
      context.uc_stack = {stacks + stack * threadIdx.x, 0, stack};
      makecontext(&context, life, 0);
      begin(&context);
    }
  }
  kernel = entry, arguments = values;
  for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
    memset(shared, 0xFF, shared_bytes + 64);  // Whatever is read before it is written is NaN or -1.
    if (!run_block(count, backwards)) return false;
    for (int i = 0; i < 64; i++) if (shared[shared_bytes + i] != (char)0xFF) return false;
  }
  return true;
}
