// What generated kernels call. Where C leaves a result open, these give XLA's.
#define HELPER __device__ __forceinline__

template <int Bytes> struct Word;
template <> struct Word<1> { using plain = unsigned char; using with_sign = signed char; };
template <> struct Word<2> { using plain = unsigned short; using with_sign = short; };
template <> struct Word<4> { using plain = unsigned; using with_sign = int; };
template <> struct Word<8> { using plain = unsigned long long; using with_sign = long long; };
template <class T> using Unsigned = typename Word<sizeof(T)>::plain;
template <class T> using Signed = typename Word<sizeof(T)>::with_sign;
template <class T> constexpr bool has_sign = T(-1) < T(0);

// The compiler cannot tell that it is the same each time. It would otherwise compute every index of a long
// loop in advance, and run out of registers.
HELPER int thread_number(int threads) {
  int thread = threadIdx.x;
#ifdef __CUDA_ARCH__
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
#endif
  __builtin_assume(thread >= 0 && thread < threads);
  return thread;
}

// Indices are never negative, and unsigned division is the cheaper one.
HELPER int quotient(int index, unsigned divisor) { return index / divisor; }
HELPER int rest(int index, unsigned divisor) { return index % divisor; }
template <class T> HELPER int clamped(T index, int top) { return index < 0 ? 0 : index > top ? top : (int)index; }
HELPER int clamped(int index, int top) { return min(max(index, 0), top); }
template <class T> HELPER bool in_range(T index, int top) { return index >= 0 && index <= top; }

template <class T> HELPER unsigned long long bits_of(T x) { return (Unsigned<T>)x; }
HELPER unsigned long long bits_of(float x) { return __float_as_uint(x); }
HELPER unsigned long long bits_of(double x) { return __double_as_longlong(x); }
template <class T> HELPER T with_bits(unsigned long long bits) { return (T)bits; }
template <> HELPER float with_bits<float>(unsigned long long bits) { return __uint_as_float((unsigned)bits); }
template <> HELPER double with_bits<double>(unsigned long long bits) { return __longlong_as_double(bits); }

// A NaN wins.
template <class T> HELPER T larger(T a, T b) { return a > b || a != a ? a : b; }
template <class T> HELPER T smaller(T a, T b) { return a < b || a != a ? a : b; }
#if __CUDA_ARCH__ >= 800
HELPER float larger(float a, float b) { float x; asm("max.NaN.f32 %0, %1, %2;" : "=f"(x) : "f"(a), "f"(b)); return x; }
HELPER float smaller(float a, float b) { float x; asm("min.NaN.f32 %0, %1, %2;" : "=f"(x) : "f"(a), "f"(b)); return x; }
#endif

template <class T> HELPER T sign(T x) { return x > 0 ? T(1) : x < 0 ? T(-1) : x; }
template <class T> HELPER T magnitude(T x) { return x < 0 ? T(0 - (Unsigned<T>)x) : x; }
template <class T> HELPER T divide(T a, T b) {
  return b == 0 ? T(-1) : has_sign<T> && b == T(-1) ? T(0 - (Unsigned<T>)a) : T(a / b);
}
template <class T> HELPER T modulo(T a, T b) { return b == 0 ? a : has_sign<T> && b == T(-1) ? T(0) : T(a % b); }
template <int N, class T> HELPER T power(T x) {
  if constexpr (N == 0) return 1;
  else if constexpr (N % 2) return x * power<N - 1>(x);
  else return power<N / 2>(T(x * x));
}
template <class T> HELPER T logaddexp(T a, T b) {
  return a == b ? a + log(T(2)) : larger(a, b) + log1p(exp(-fabs(a - b)));
}

template <class T> HELPER bool shifts_out(T by) { return (Unsigned<T>)by >= 8 * sizeof(T); }
template <class T> HELPER T shift_left(T x, T by) { return shifts_out(by) ? 0 : (Unsigned<T>)x << by; }
template <class T> HELPER T shift_right_logical(T x, T by) { return shifts_out(by) ? 0 : (Unsigned<T>)x >> by; }
template <class T> HELPER T shift_right_arithmetic(T x, T by) {
  return (Signed<T>)x >> (shifts_out(by) ? 8 * (int)sizeof(T) - 1 : (int)by);
}
template <class T> HELPER T ones_in(T x) { return __popcll(bits_of(x)); }
template <class T> HELPER T leading_zeros(T x) { return __clzll(bits_of(x)) - (64 - 8 * (int)sizeof(T)); }

// From a float to the nearest integer of a type towards zero. NaN becomes 0.
template <class T, class F> HELPER T saturated(F x) {
  const T lowest = has_sign<T> ? T(1ull << (8 * sizeof(T) - 1)) : T(0), highest = ~lowest;
  return x != x ? T(0) : x <= F(lowest) ? lowest : x >= F(highest) ? highest : T(x);
}

template <class T> HELPER void add_atomically(T *place, T amount) { atomicAdd((Unsigned<T> *)place, (Unsigned<T>)amount); }
template <class T> HELPER T from_lane(T x, int differing_bit) { return (T)__shfl_xor_sync(~0u, x, differing_bit); }

// Threefry-2x32 with 20 rounds (Salmon et al. 2011). The first word of the result is the low one.
HELPER unsigned long long threefry2x32(unsigned key0, unsigned key1, unsigned left, unsigned right) {
  const unsigned schedule[3] = {key0, key1, key0 ^ key1 ^ 0x1BD11BDAu};
  const int rotations[8] = {13, 15, 26, 6, 17, 29, 16, 24};
  left += key0, right += key1;
#pragma unroll
  for (int round = 0; round < 20; round++) {
    left += right;
    right = (right << rotations[round % 8] | right >> (32 - rotations[round % 8])) ^ left;
    const unsigned group = round / 4 + 1;
    if (round % 4 == 3) left += schedule[group % 3], right += schedule[(group + 1) % 3] + group;
  }
  return (unsigned long long)right << 32 | left;
}
