// Reads the state that MAGMA's speed depends on. Include it after the header
// from `autotune export --format cpp`.
//
// It waits for the device, so never call it for every op, nor while a graph is
// being captured. Any cudaMalloc or cudaFree in the process can change the
// answer. Where you cannot tell when to ask again, pass State::kUnknown.
// It reads a clock, and can be wrong while other processes load the GPU.

#ifndef AUTOTUNE_PROBE_H_
#define AUTOTUNE_PROBE_H_

#include <cuda_runtime_api.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <optional>

namespace autotune {
namespace detail {

// The least of four tries, in microseconds.
inline std::optional<double> allocation_time(std::size_t bytes) {
  using Clock = std::chrono::steady_clock;
  std::optional<double> least;
  for (int attempt = 0; attempt < 4; ++attempt) {
    void* address = nullptr;
    const auto start = Clock::now();
    if (cudaMalloc(&address, bytes) != cudaSuccess ||
        cudaFree(address) != cudaSuccess) {
      (void)cudaGetLastError(); // or the next launch check would report it
      return std::nullopt;
    }
    const std::chrono::duration<double, std::micro> time = Clock::now() - start;
    least = std::min(time.count(), least.value_or(time.count()));
  }
  return least;
}

} // namespace detail

// For the current device.
inline State probe_state() {
  // A whole 2 MiB block is mapped anew in either state, so it shows what that
  // costs on this host. A MAGMA queue allocates 3 * 65534 pointers.
  const auto block = detail::allocation_time(std::size_t{2} << 20);
  const auto queue = detail::allocation_time(3 * 65534 * sizeof(void*));
  if (!block || !queue) {
    return State::kUnknown;
  }
  return *queue >= std::max(20.0, *block / 3) ? State::kSlow : State::kFast;
}

} // namespace autotune

#endif // AUTOTUNE_PROBE_H_
