// Copies from global to shared memory.
#pragma once

// It needs no register, so all of a thread's copies are in flight at once.
// The condition goes into the instruction, where the compiler would make a branch of it.
template <typename V>
__device__ void start_copy(V* to, const V* from, bool is_wanted = true) {
#if __CUDA_ARCH__ >= 800
  const unsigned address = __cvta_generic_to_shared(to);
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %3, 0; @p cp.async.ca.shared.global [%0], [%1], %2; }"
               ::"r"(address), "l"(from), "n"(sizeof(V)), "r"(int(is_wanted)) : "memory");
#else
  if (is_wanted) *to = *from;
#endif
}

// The whole block calls it.
__device__ inline void finish_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
  __syncthreads();
}
