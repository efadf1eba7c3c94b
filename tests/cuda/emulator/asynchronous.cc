// cp.async and wgmma, each of which takes effect as late as the hardware may let it.
#include <cstring>

#include "grid.h"
#include "numbers.h"

namespace emulator {
namespace {

constexpr int CHUNK = 16, DEPTH = 16, WARPGROUP = 4 * WARP;

// A thread's totals are in two rows of A, and in two of every eight rows of B.
int a_row(int n) { return self->number % WARPGROUP / WARP * 16 + self->lane / 4 + 8 * n; }
int b_row(int n) { return n / 2 * 8 + self->lane % 4 * 2 + n % 2; }

struct Row {
  uint16 elements[DEPTH];
};

// The swizzle flips bits 4 to 6 of an address by bits 7 to 9.
Row read_row(uintptr_t tile, int row) {
  Row result;
  for (int half = 0; half < 2; half++) {
    uintptr_t address = tile + 128 * row + CHUNK * half;
    auto* chunk = reinterpret_cast<const void*>(address ^ (address >> 3 & 0x70));
    check_shared("wgmma", chunk, CHUNK);
    memcpy(result.elements + half * DEPTH / 2, chunk, CHUNK);
  }
  return result;
}

uint64 fingerprint(const Product& product) {
  uint64 hash = 0;
  auto add = [&](Row row) {
    uint64 words[4];
    memcpy(words, &row, sizeof row);
    for (uint64 word : words) hash = std::rotl((hash ^ word) * 0x9E3779B97F4A7C15, 29);
  };
  for (int n = 0; n < 2; n++) add(read_row(product.a, a_row(n)));
  for (int n = 0; n < product.columns / 4; n++) add(read_row(product.b, b_row(n)));
  return hash;
}

void finish_product(const Product& product) {
  if (fingerprint(product) != product.fingerprint)
    fault(CUDA_ERROR_LAUNCH_FAILED, "an operand of wgmma changed before its wgmma_wait");
  float a[2][DEPTH];
  for (int n = 0; n < 2; n++) {
    Row row = read_row(product.a, a_row(n));
    for (int k = 0; k < DEPTH; k++) a[n][k] = widen(row.elements[k], product.element);
  }
  for (int n = 0; n < product.columns / 4; n++) {
    Row row = read_row(product.b, b_row(n));
    float upper = 0, lower = 0;
    for (int k = 0; k < DEPTH; k++) {
      float b = widen(row.elements[k], product.element);
      upper += a[0][k] * b;
      lower += a[1][k] * b;
    }
    product.totals[n / 2 * 4 + n % 2] += upper;
    product.totals[n / 2 * 4 + n % 2 + 2] += lower;
  }
}

void converge(const char* instruction, int line) {
  meet_warp({.instruction = instruction, .line = line, .needs_all_lanes = true});
}

}  // namespace

void start_copy(void* to, const void* from, bool is_inside) {
  check_shared("copy_async", to, CHUNK);
  if (is_inside) check_global("copy_async", from, CHUNK);
  memset(to, POISON, CHUNK);
  self->copies.started.push_back({to, is_inside ? from : nullptr});
}

void commit_copies() { self->copies.commit(); }

void await_copies(int pending) {
  self->copies.await(pending, [](const Copy& copy) {
    copy.from ? memcpy(copy.to, copy.from, CHUNK) : memset(copy.to, 0, CHUNK);
  });
}

void begin_products(int line) {
  converge("wgmma_begin", line);
  self->has_begun_products = true;
}

void start_product(float* totals, const void* a, const void* b, Element element, int columns) {
  if (!self->has_begun_products)
    fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, "wgmma comes before any wgmma_begin");
  if (uint64(self->number | (WARPGROUP - 1)) >= volume(launch->block))
    fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, "wgmma needs four whole warps");
  for (const void* tile : {a, b})
    if (uintptr_t(tile) % 1024 & ~96)  // Any other start needs a base offset in the descriptor.
      fault(CUDA_ERROR_MISALIGNED_ADDRESS, "a tile of wgmma is misaligned by %zu of 1024 bytes",
            uintptr_t(tile) % 1024);
  Product product = {totals, uintptr_t(a), uintptr_t(b), element, columns, 0};
  product.fingerprint = fingerprint(product);
  self->products.started.push_back(product);
}

void commit_products(int line) {
  converge("wgmma_commit", line);
  self->products.commit();
}

void await_products(int pending, int line) {
  converge("wgmma_wait", line);
  self->products.await(pending, finish_product);
}

}  // namespace emulator
