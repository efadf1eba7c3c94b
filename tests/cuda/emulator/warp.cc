// The instructions by which the lanes of a warp exchange values, with the PTX ISA's layouts.
#include <cstring>

#include "grid.h"
#include "numbers.h"

namespace emulator {
namespace {

struct Shuffled {
  uint64 given, taken;
  int source;
};

int source_lane(Shuffle kind, int lane, int operand, int width) {
  int first = lane & -width, last = first + width - 1;
  operand &= WARP - 1;
  switch (kind) {
    case Shuffle::index: return first + operand % width;
    case Shuffle::up: return lane - operand >= first ? lane - operand : lane;
    case Shuffle::down: return lane + operand <= last ? lane + operand : lane;
    default: return (lane ^ operand) <= last ? lane ^ operand : lane;
  }
}

// What comes from a lane that takes no part is undefined, so it is poison.
void exchange_shuffled(Warp& warp, uint32 lanes) {
  for (int lane = 0; lane < WARP; lane++) {
    if (!(lanes >> lane & 1)) continue;
    auto& mine = operands_of<Shuffled>(warp, lane);
    mine.taken = lanes >> mine.source & 1 ? operands_of<Shuffled>(warp, mine.source).given : ~0ull;
  }
}

void exchange_votes(Warp& warp, uint32 lanes) {
  uint32 votes = 0;
  for (int lane = 0; lane < WARP; lane++)
    if (lanes >> lane & 1) votes |= operands_of<uint32>(warp, lane) << lane;
  for (int lane = 0; lane < WARP; lane++)
    if (lanes >> lane & 1) operands_of<uint32>(warp, lane) = votes;
}

struct Rows {
  uint32* result;
  const uint16* row;
};

// Lane 8m + r gives row r of matrix m. Lane 4r + c takes elements 2c and 2c + 1 of each row r.
template <bool is_transposed>
void exchange_rows(Warp& warp, uint32) {
  uint16 matrices[4][8][8];
  for (int lane = 0; lane < WARP; lane++)
    memcpy(matrices[lane / 8][lane % 8], operands_of<Rows>(warp, lane).row, 16);
  for (int lane = 0; lane < WARP; lane++) {
    for (int m = 0; m < 4; m++) {
      auto at = [&](int row, int column) -> uint32 {
        return is_transposed ? matrices[m][column][row] : matrices[m][row][column];
      };
      int row = lane / 4, column = lane % 4 * 2;
      operands_of<Rows>(warp, lane).result[m] = at(row, column) | at(row, column + 1) << 16;
    }
  }
}

struct Fragments {
  void* c;
  const uint32 *a, *b;
  Element a_type, b_type;
};

// The element at `position` in a register.
template <class Total>
Total unpack(uint32 bits, int position, Element element) {
  switch (element) {
    case Element::tf32: return std::bit_cast<float>(to_tf32(bits));
    case Element::int8: return int32(int8(bits >> 8 * position));
    case Element::uint8: return uint8(bits >> 8 * position);
    default: return widen(bits >> 16 * position, element);
  }
}

// A row of either operand is eight registers, each of `packed` elements. Lane 4g + t has
// registers t and t + 4 of rows g and g + 8 of A and of row g of B, and columns 2t and 2t + 1 of
// rows g and g + 8 of C.
template <class Total, int packed>
void exchange_fragments(Warp& warp, uint32) {
  constexpr int DEPTH = 8 * packed;
  Total a[16][DEPTH], b[DEPTH][8], c[16][8] = {};
  for (int lane = 0; lane < WARP; lane++) {
    auto& mine = operands_of<Fragments>(warp, lane);
    for (int half = 0; half < 2; half++) {
      for (int n = 0; n < packed; n++) {
        int g = lane / 4, k = (lane % 4 + 4 * half) * packed + n;
        a[g][k] = unpack<Total>(mine.a[2 * half], n, mine.a_type);
        a[g + 8][k] = unpack<Total>(mine.a[2 * half + 1], n, mine.a_type);
        b[k][g] = unpack<Total>(mine.b[half], n, mine.b_type);
      }
    }
  }
  for (int row = 0; row < 16; row++)
    for (int k = 0; k < DEPTH; k++)
      for (int column = 0; column < 8; column++) c[row][column] += a[row][k] * b[k][column];
  for (int lane = 0; lane < WARP; lane++) {
    auto* totals = static_cast<Total*>(operands_of<Fragments>(warp, lane).c);
    for (int n = 0; n < 4; n++) totals[n] += c[lane / 4 + n / 2 * 8][lane % 4 * 2 + n % 2];
  }
}

}  // namespace

void sync_warp(uint32 mask, int line) { meet_warp({"__syncwarp", line, mask}); }

uint64 shuffle(Shuffle kind, uint32 mask, uint64 value, int operand, int width, int line) {
  static const char* names[] = {"__shfl_sync", "__shfl_up_sync", "__shfl_down_sync",
                                "__shfl_xor_sync"};
  if (uint32(width) > WARP || !std::has_single_bit(uint32(width)))
    fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, "the shuffle on line %d has the width %d", line, width);
  Shuffled mine = {value, 0, source_lane(kind, self->lane, operand, width)};
  meet_warp({names[int(kind)], line, mask, &mine, exchange_shuffled});
  return mine.taken;
}

uint32 ballot(uint32 mask, bool vote, int line) {
  uint32 votes = vote;
  meet_warp({"__ballot_sync", line, mask, &votes, exchange_votes});
  return votes;
}

void load_matrices(uint32* result, const void* row, bool is_transposed, int line) {
  check_shared("load_matrices", row, 16);
  Rows mine = {result, static_cast<const uint16*>(row)};
  auto exchange = is_transposed ? exchange_rows<true> : exchange_rows<false>;
  meet_warp({"load_matrices", line, ~0u, &mine, exchange, true});
}

void mma(void* c, const uint32* a, const uint32* b, Element a_type, Element b_type, int line) {
  Fragments mine = {c, a, b, a_type, b_type};
  auto exchange = exchange_fragments<float, 2>;
  if (a_type == Element::tf32) exchange = exchange_fragments<float, 1>;
  if (a_type == Element::int8 || a_type == Element::uint8) exchange = exchange_fragments<int32, 4>;
  meet_warp({"mma", line, ~0u, &mine, exchange, true});
}

}  // namespace emulator
