// Stacks that take turns on one thread of the host.
#pragma once

#include <cstddef>

namespace emulator {

constexpr size_t STACK_BYTES = 576 << 10;  // A GPU's thread may have 512 KiB.

struct Fiber {
  void* position;  // The stack pointer, with the saved registers at it.
  char* stack;

  // The next switch to this fiber calls `entry`, which must not return.
  void restart(void (*entry)());
};

extern "C" void switch_fiber(Fiber* from, Fiber* to);

}  // namespace emulator
