// Checking a kernel's loads and stores.
//
// Kernels are compiled with g++'s sanitizers, which call the hooks here in place of their own.
#include <cstring>

#include "grid.h"

namespace emulator {
namespace {

[[noreturn]] void out_of_bounds(const char* verb, uintptr_t address, size_t size) {
  auto distance = [&](const Span& span) {
    return address < span.start ? span.start - address
                                : address - std::min(address, span.start + span.size);
  };
  const Span* nearest = &self->block->shared;
  char name[64] = "shared memory";
  for (const Buffer& buffer : launch->buffers) {
    if (distance(buffer) >= distance(*nearest)) continue;
    nearest = &buffer;
    snprintf(name, sizeof name, "the allocation of argument %d", buffer.parameter);
  }
  if (distance(*nearest) >> 32)
    fault(CUDA_ERROR_ILLEGAL_ADDRESS, "%s of %zu bytes at %#zx, which is not this GPU's memory",
          verb, size, address);
  fault(CUDA_ERROR_ILLEGAL_ADDRESS, "%s of %zu bytes is out of bounds: byte %td of %zu in %s", verb,
        size, ptrdiff_t(address - nearest->start), nearest->size, name);
}

inline void check_alignment(const char* verb, uintptr_t address, size_t size) {
  if (address & (size - 1))
    fault(CUDA_ERROR_MISALIGNED_ADDRESS, "%s of %zu bytes is misaligned by %zu", verb, size,
          address & (size - 1));
}

inline bool is_global(uintptr_t address, size_t size, bool is_write) {
  for (Buffer& buffer : launch->buffers) {
    if (!buffer.holds(address, size)) continue;
    if (!self->may_touch_inputs && (is_write || buffer.is_fresh))
      fault(CUDA_ERROR_LAUNCH_FAILED, "argument %d is used before wait_for_inputs",
            buffer.parameter);
    if (is_write) buffer.is_written = true;
    return true;
  }
  return false;
}

void check_unusual(const char* verb, uintptr_t address, size_t size, bool is_write) {
  for (const Block& peer : cluster.blocks) {
    if (!peer.shared.holds(address, size)) continue;
    if (!peer.barrier.running)
      fault(CUDA_ERROR_ILLEGAL_ADDRESS, "%s in the shared memory of a block that has exited", verb);
    if (!cluster.has_met)
      fault(CUDA_ERROR_ILLEGAL_ADDRESS, "%s in a peer's shared memory before cluster_sync", verb);
    return;
  }
  bool is_constant = !is_write && launch->constants.holds(address, size);
  if (!is_constant && !is_pinned(address, size)) out_of_bounds(verb, address, size);
}

template <bool is_write>
inline void check(const void* pointer, size_t size, size_t alignment) {
  auto address = uintptr_t(pointer);
  if (address - uintptr_t(self->fiber.stack) < STACK_BYTES) return;
  const char* verb = is_write ? "a store" : "a load";
  check_alignment(verb, address, alignment);
  if (self->block->shared.holds(address, size) || is_global(address, size, is_write)) return;
  check_unusual(verb, address, size, is_write);
}

}  // namespace

void check_shared(const char* instruction, const void* address, size_t size) {
  check_alignment(instruction, uintptr_t(address), size);
  if (!self->block->shared.holds(uintptr_t(address), size))
    fault(CUDA_ERROR_ILLEGAL_ADDRESS, "%s is out of bounds: byte %td of %zu in shared memory",
          instruction, ptrdiff_t(uintptr_t(address) - self->block->shared.start),
          self->block->shared.size);
}

void check_global(const char* instruction, const void* address, size_t size) {
  check_alignment(instruction, uintptr_t(address), size);
  if (!is_global(uintptr_t(address), size, false))
    out_of_bounds(instruction, uintptr_t(address), size);
}

void* checked_copy(void* to, const void* from, size_t size) {
  if (!size) return to;
  check<false>(from, size, 1);
  check<true>(to, size, 1);
  return memcpy(to, from, size);
}

void* peer_address(void* mine, int rank) {
  size_t offset = uintptr_t(mine) - self->block->shared.start;
  if (offset > self->block->shared.size)
    fault(CUDA_ERROR_ILLEGAL_ADDRESS, "cluster_peer is given an address outside shared memory");
  if (size_t(rank) >= cluster.blocks.size())
    fault(CUDA_ERROR_ILLEGAL_ADDRESS, "the cluster has no block of rank %d", rank);
  return reinterpret_cast<void*>(cluster.blocks[rank].shared.start + offset);
}

void await_earlier_kernel() { self->may_touch_inputs = true; }

#pragma GCC visibility push(default)
extern "C" {

#define HOOKS(size)                                                           \
  void __tsan_read##size(void* address) { check<false>(address, size, size); } \
  void __tsan_write##size(void* address) { check<true>(address, size, size); }
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)

void __tsan_read_range(void* address, size_t size) { check<false>(address, size, 1); }
void __tsan_write_range(void* address, size_t size) { check<true>(address, size, 1); }
void __tsan_init() {}

struct SourceLocation {
  const char* file;
  uint32 line, column;
};

void __ubsan_handle_out_of_bounds_abort(const SourceLocation* where, intptr_t) {
  fault(CUDA_ERROR_ILLEGAL_ADDRESS, "an index of a local array is out of bounds on line %u",
        where->line);
}
}
#pragma GCC visibility pop

}  // namespace emulator
