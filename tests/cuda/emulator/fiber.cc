// Switching stacks, without the system call that swapcontext makes.
#include "fiber.h"

#include <sys/mman.h>

#include <cstdint>
#include <new>

#if defined(__x86_64__)
// Six registers, the return address, and a word that aligns the stack as a call would.
constexpr int FRAME_WORDS = 8, RETURN_WORD = 6;
asm(R"(
  .pushsection .text
  .globl switch_fiber
  .hidden switch_fiber
  .type switch_fiber, @function
switch_fiber:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov (%rsi), %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");
#elif defined(__aarch64__)
constexpr int FRAME_WORDS = 20, RETURN_WORD = 11;
asm(R"(
  .pushsection .text
  .balign 4
  .globl switch_fiber
  .hidden switch_fiber
  .type switch_fiber, %function
switch_fiber:
  sub sp, sp, 160
  stp x19, x20, [sp, 0];  stp x21, x22, [sp, 16]; stp x23, x24, [sp, 32]
  stp x25, x26, [sp, 48]; stp x27, x28, [sp, 64]; stp x29, x30, [sp, 80]
  stp d8, d9, [sp, 96]; stp d10, d11, [sp, 112]; stp d12, d13, [sp, 128]; stp d14, d15, [sp, 144]
  mov x2, sp
  str x2, [x0]
  ldr x2, [x1]
  mov sp, x2
  ldp x19, x20, [sp, 0];  ldp x21, x22, [sp, 16]; ldp x23, x24, [sp, 32]
  ldp x25, x26, [sp, 48]; ldp x27, x28, [sp, 64]; ldp x29, x30, [sp, 80]
  ldp d8, d9, [sp, 96]; ldp d10, d11, [sp, 112]; ldp d12, d13, [sp, 128]; ldp d14, d15, [sp, 144]
  add sp, sp, 160
  ret
  .popsection
)");
#else
#error "the emulator runs on x86-64 and AArch64"
#endif

namespace emulator {

void Fiber::restart(void (*entry)()) {
  if (!stack) {
    static size_t made = 0;
    size_t stagger = made++ % 64 * 64;  // Spreads the stacks over the sets of the cache.
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK;
    void* pages = mmap(nullptr, stagger + STACK_BYTES, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (pages == MAP_FAILED) throw std::bad_alloc();
    madvise(pages, stagger + STACK_BYTES, MADV_NOHUGEPAGE);
    stack = static_cast<char*>(pages) + stagger;
  }
  auto* frame = reinterpret_cast<uintptr_t*>(stack + STACK_BYTES) - FRAME_WORDS;
  frame[RETURN_WORD] = reinterpret_cast<uintptr_t>(entry);
  position = frame;
}

}  // namespace emulator
