// How the blocks of a cooperative launch pass numbers to each other without a barrier across them.
//
// Each 32 bits travel in a 64-bit word beside a tag, and such a word is written and read whole. So a reader that finds
// the tag has the value too, and neither side needs a fence. Slots start as zeros, and tags are positive.
// Steps use two sets of slots in turns. That is safe where each block hears from all its readers in every step.
#pragma once
#include "large.cuh"

using Word = unsigned long long;

template <typename V>
struct alignas(const_min(16, 2 * sizeof(V))) Slot {
  static constexpr int kWords = sizeof(V) / 4;
  Word words[kWords];

  __device__ __forceinline__ void send(V value, unsigned tag) {
    unsigned parts[kWords];
    memcpy(parts, &value, sizeof value);
    unrolled<kWords>([&](int at) { store(words + at, Word(tag) << 32 | parts[at]); });
  }

  __device__ __forceinline__ void copy_to(Slot& copy) const {
    if constexpr (kWords == 1) load(words, copy.words[0]);
    else unrolled<kWords / 2>([&](int pair) { load(words + 2 * pair, copy.words[2 * pair], copy.words[2 * pair + 1]); });
  }

  // Of such a copy. Returns whether the value has arrived.
  __device__ __forceinline__ bool unpack(V& value, unsigned tag) const {
    unsigned parts[kWords];
    bool has_arrived = true;
    unrolled<kWords>([&](int at) { parts[at] = words[at], has_arrived &= words[at] >> 32 == tag; });
    memcpy(&value, parts, sizeof value);
    return has_arrived;
  }

 private:
#ifdef __CUDA_ARCH__
  static __device__ void store(Word* to, Word word) { asm volatile("st.relaxed.gpu.global.b64 [%0], %1;" ::"l"(to), "l"(word) : "memory"); }
  static __device__ void load(const Word* from, Word& word) {
    asm volatile("ld.relaxed.gpu.global.b64 %0, [%1];" : "=l"(word) : "l"(from) : "memory");
  }
  static __device__ void load(const Word* from, Word& one, Word& other) {
    asm volatile("ld.relaxed.gpu.global.v2.b64 {%0, %1}, [%2];" : "=l"(one), "=l"(other) : "l"(from) : "memory");
  }
#else
  static void store(Word* to, Word word) { *to = word; }
  static void load(const Word* from, Word& word) { word = *from; }
  static void load(const Word* from, Word& one, Word& other) { one = from[0], other = from[1]; }
#endif
};

// Waits for several values, whose loads are in flight together. Where `slot_of` gives null, the value is zero.
template <typename V, int kCount, typename SlotOf>
__device__ __forceinline__ void receive(V (&values)[kCount], unsigned tag, SlotOf slot_of) {
  for (;;) {
    bool have_arrived = true;
    Slot<V> read[kCount];
    unrolled<kCount>([&](int at) {
      unrolled<Slot<V>::kWords>([&](int word) { read[at].words[word] = Word(tag) << 32; });
      if (const Slot<V>* slot = slot_of(at)) slot->copy_to(read[at]);
    });
    unrolled<kCount>([&](int at) { have_arrived &= read[at].unpack(values[at], tag); });
    if (have_arrived) return;
#ifndef __CUDA_ARCH__
    __nanosleep(0);
#endif
  }
}
