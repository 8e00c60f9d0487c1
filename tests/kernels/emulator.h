// As much of CUDA as the package's kernels use, for g++. Each thread of a block is a coroutine that runs
// until it has to wait, so a missing barrier gives a wrong answer. SOURCE names the kernel's file.
// conftest.py puts emulator_needs.h before this file.

#define __device__
#define __forceinline__ inline
#define __global__
#define __shared__
#define __align__(bytes)
#define __launch_bounds__(...)
#define __grid_constant__
using std::fmin, std::hypot, std::ilogb, std::ldexp, std::log;
using std::copysign, std::fabs, std::fma, std::fmax, std::isfinite, std::isinf, std::isnan, std::max, std::min, std::sqrt;

static struct { unsigned x; } threadIdx, blockIdx, blockDim, gridDim;

// Kept apart, since a kernel may use the same names.
namespace emulator {
struct Thread { jmp_buf place; bool is_made, has_ended; };
static Thread* thread_states = new Thread[1024]();
static jmp_buf scheduler;
struct Barrier { unsigned arrived, round; };
static std::map<std::pair<unsigned, unsigned>, Barrier> barriers;  // by warp and mask
static double offered[1024];

// swapcontext would do, but it makes a system call each time, and that would be most of a test's time.
[[gnu::noinline]] static void switch_to(jmp_buf to, jmp_buf from) {
  if (!_setjmp(from)) _longjmp(to, 1);
}
static void give_way() { switch_to(scheduler, thread_states[threadIdx.x].place); }

static void wait_at(Barrier& barrier, unsigned count) {
  const unsigned round = barrier.round;
  if (++barrier.arrived == count) barrier = {0, round + 1};
  do give_way();
  while (barrier.round == round);
}
template <typename Sync>
static bool all_offer(bool holds, unsigned first, unsigned count, Sync sync) {
  offered[threadIdx.x] = holds;
  sync();
  holds = !std::count(offered + first, offered + first + count, 0);
  return sync(), holds;
}

static void (*kernel)();

// A thread is made once, and then serves every block.
static void make_thread() {
  const unsigned stack_bytes = 1 << 16;
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {new char[stack_bytes], 0, stack_bytes};
  makecontext(&context, [] { for (;;) give_way(), kernel(), thread_states[threadIdx.x].has_ended = true; }, 0);
  if (!_setjmp(scheduler)) setcontext(&context);
}

static void start_block(unsigned threads) {
  for (blockDim.x = threads, threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x) {
    Thread& thread = thread_states[threadIdx.x];
    if (!thread.is_made) make_thread();
    thread.is_made = true, thread.has_ended = false;
  }
}

// Gives each thread a turn, and returns whether any is still running.
static bool run_round(bool backwards) {
  bool is_running = false;
  for (unsigned turn = 0; turn < blockDim.x; ++turn)
    if (Thread& thread = thread_states[threadIdx.x = backwards ? blockDim.x - 1 - turn : turn]; !thread.has_ended)
      switch_to(thread.place, scheduler), is_running |= !thread.has_ended;
  return is_running;
}
}  // namespace emulator

static void __syncthreads() { emulator::wait_at(emulator::barriers[{0, 0}], blockDim.x); }
static void __syncwarp(unsigned mask = ~0u) { emulator::wait_at(emulator::barriers[{threadIdx.x / 32, mask}], __builtin_popcount(mask)); }

template <typename V>
static V __shfl_sync(unsigned mask, V value, unsigned lane, unsigned width) {
  emulator::offered[threadIdx.x] = value;
  __syncwarp(mask);
  value = emulator::offered[threadIdx.x / width * width + lane];
  __syncwarp(mask);
  return value;
}
template <typename V>
static V __shfl_xor_sync(unsigned mask, V value, unsigned apart) {
  return __shfl_sync(mask, value, threadIdx.x % 32 ^ apart, 32);
}
// The lanes of a mask must be neighbours.
static bool __all_sync(unsigned mask, bool holds) {
  return emulator::all_offer(holds, threadIdx.x / 32 * 32 + __builtin_ctz(mask), __builtin_popcount(mask), [&] { __syncwarp(mask); });
}
static bool __any_sync(unsigned mask, bool holds) { return !__all_sync(mask, !holds); }
static bool __syncthreads_and(bool holds) { return emulator::all_offer(holds, 0, blockDim.x, __syncthreads); }
static bool __syncthreads_or(bool holds) { return !__syncthreads_and(!holds); }
static float __int_as_float(int value) { return __builtin_bit_cast(float, value); }
static unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
static int __double2hiint(double value) { return __builtin_bit_cast(long long, value) >> 32; }
static double __hiloint2double(int high, int low) { return __builtin_bit_cast(double, (long long)high << 32 | unsigned(low)); }
static int atomicAdd(int* counter, int step) { return (*counter += step) - step; }
static void atomicMax(int* largest, int value) { *largest = max(*largest, value); }
static void __nanosleep(unsigned) { emulator::give_way(); }
static long long __double_as_longlong(double value) { return __builtin_bit_cast(long long, value); }
static double __longlong_as_double(long long value) { return __builtin_bit_cast(double, value); }
static void atomicMin(long long* least, long long value) { *least = min(*least, value); }
static unsigned __umulhi(unsigned one, unsigned other) { return (unsigned long long)one * other >> 32; }
static int __ffs(int value) { return __builtin_ffs(value); }
static float __fdividef(float one, float other) { return one / other; }
static double rsqrt(double value) { return 1 / sqrt(value); }
static float rsqrt(float value) { return std::nextafter(1 / sqrt(value), 0.f); }  // a GPU's is not exact either

#include SOURCE

alignas(16) char shared_memory[1 << 18];
template <typename Argument>
Argument argument_of(void (*)(Argument));
using Argument = decltype(argument_of(KERNEL));
static_assert(sizeof(Argument) == ARGS_BYTES);
static Argument current;

static bool kept_within(unsigned shared_bytes) {
  return std::all_of(shared_memory + shared_bytes, std::end(shared_memory), [](char byte) { return byte == char(0xff); });
}

// Both launches return whether the kernel kept within the shared memory that it asks for.
extern "C" bool launch_blocks(const Argument* call, unsigned blocks, unsigned threads, unsigned shared_bytes, bool backwards) {
  current = *call, emulator::kernel = [] { KERNEL(current); };
  for (blockIdx.x = 0, gridDim.x = blocks; blockIdx.x < blocks; ++blockIdx.x) {
    std::memset(shared_memory, 0xff, sizeof shared_memory);  // NaN
    emulator::start_block(threads);
    while (emulator::run_round(backwards)) {}
    if (!kept_within(shared_bytes)) return false;
  }
  return true;
}

// A cooperative launch. The blocks take turns of different lengths, so that some run ahead as far as they can.
extern "C" bool launch_together(const Argument* call, unsigned blocks, unsigned threads, unsigned shared_bytes, bool backwards) {
  struct Block {
    emulator::Thread* threads = new emulator::Thread[1024]();
    decltype(emulator::barriers) barriers;
    double offered[1024];
    char shared[sizeof shared_memory];
  };
  static std::map<unsigned, Block> kept;
  const auto swap_with = [&](Block& block) {
    std::swap(block.threads, emulator::thread_states), std::swap(block.barriers, emulator::barriers);
    std::swap(block.offered, emulator::offered), std::swap_ranges(shared_memory, shared_memory + shared_bytes, block.shared);
  };
  current = *call, emulator::kernel = [] { KERNEL(current); }, gridDim.x = blocks;
  std::memset(shared_memory, 0xff, sizeof shared_memory);
  for (unsigned turn = 0, last_running = 0; turn < last_running + blocks + 1; ++turn) {
    Block& block = kept[blockIdx.x = backwards ? blocks - 1 - turn % blocks : turn % blocks];
    swap_with(block);
    if (turn < blocks) std::memset(shared_memory, 0xff, shared_bytes), emulator::start_block(threads);
    for (unsigned round = 0; round < 8 + turn * 37 % 61 && emulator::run_round(backwards); ++round) last_running = turn;
    swap_with(block);
  }
  return kept_within(shared_bytes);
}
