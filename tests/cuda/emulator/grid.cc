// Running a grid, one cluster at a time, with a fiber for each thread.
//
// The threads that are ready form a stack, so those that a barrier has just released go first.
// A warp therefore gets as far ahead of the others as the kernel's barriers let it.
#include "grid.h"

#include <pthread.h>
#include <signal.h>

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <numeric>
#include <optional>
#include <random>

namespace emulator {

Launch* launch;
Cluster cluster;
Thread* self;

namespace {

// The blocks' shared memories are far apart, so that an overrun of one does not reach the next.
constexpr size_t SHARED_STRIDE = 1 << 20;
alignas(1024) uint8 shared_memories[MAX_CLUSTER][SHARED_STRIDE];

std::vector<Thread> threads;
std::vector<Thread*> ready;
std::mt19937_64 randomness;
std::optional<Error> failure;
Fiber host;

Dim3 unravel(uint64 n, Dim3 size) {
  return {uint32(n % size.x), uint32(n / size.x % size.y), uint32(n / size.x / size.y)};
}

// Put the ready threads from `first` on in the launch's order. The last runs first.
void arrange(size_t first) {
  auto begin = ready.begin() + first, end = ready.end();
  if (launch->order == Order::shuffled) return std::shuffle(begin, end, randomness);
  if (!std::is_sorted(begin, end)) std::sort(begin, end);
  if (launch->order == Order::forward) std::reverse(begin, end);
}

void yield() {
  Thread* previous = self;
  if (ready.empty()) return switch_fiber(&previous->fiber, &host);
  self = ready.back();
  ready.pop_back();
  if (self != previous) switch_fiber(&previous->fiber, &self->fiber);
}

void check_same(const Meeting& one, const Meeting& other) {
  if (one.line != other.line || strcmp(one.instruction, other.instruction))
    fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, "threads diverge: %s on line %d meets %s on line %d",
          one.instruction, one.line, other.instruction, other.line);
}

void release_if_complete(Barrier& barrier) {
  if (int(barrier.waiting.size()) < barrier.running) return;
  size_t first = ready.size();
  ready.insert(ready.end(), barrier.waiting.begin(), barrier.waiting.end());
  barrier.waiting.clear();
  arrange(first);
}

void release_if_complete(Warp& warp, const Thread& waiter) {
  uint32 lanes = waiter.meeting.mask & warp.running;
  if (lanes & ~warp.waiting) return;
  for (int lane = 0; lane < WARP; lane++)
    if (lanes >> lane & 1 && warp.lanes[lane].meeting.mask != waiter.meeting.mask) return;
  size_t first = ready.size();
  for (int lane = 0; lane < WARP; lane++) {
    if (!(lanes >> lane & 1)) continue;
    check_same(waiter.meeting, warp.lanes[lane].meeting);
    ready.push_back(&warp.lanes[lane]);
  }
  if (waiter.meeting.needs_all_lanes && lanes != ~0u)
    fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, "%s on line %d needs all 32 lanes of the warp",
          waiter.meeting.instruction, waiter.meeting.line);
  if (waiter.meeting.exchange) waiter.meeting.exchange(warp, lanes);
  warp.waiting &= ~lanes;
  arrange(first);
}

void meet(Barrier& barrier, const char* instruction, int line) {
  self->meeting = {instruction, line};
  if (!barrier.waiting.empty()) check_same(self->meeting, barrier.waiting[0]->meeting);
  barrier.waiting.push_back(self);
  release_if_complete(barrier);
  yield();
}

// A thread that has ended counts as having come to every barrier.
void run_thread() {
  launch->kernel->run(launch->arguments.data());
  Warp& warp = *self->warp;
  warp.running &= ~(1u << self->lane);
  for (Barrier* barrier : {&cluster.barrier, &self->block->barrier}) {
    barrier->running--;
    if (!barrier->waiting.empty()) release_if_complete(*barrier);
  }
  for (int lane = 0; warp.waiting && lane < WARP; lane++)
    if (warp.waiting >> lane & 1) release_if_complete(warp, warp.lanes[lane]);
  yield();
}

void start_block(int rank, Dim3 index) {
  int count = volume(launch->block);
  Block& block = cluster.blocks[rank];
  block.index = index;
  block.shared = {uintptr_t(shared_memories[rank]), launch->shared_bytes};
  block.barrier.running = count;
  block.barrier.waiting.clear();
  memset(shared_memories[rank], POISON, launch->shared_bytes);
  for (int number = 0; number < count; number++) {
    Thread& thread = threads[rank * count + number];
    thread.number = number;
    thread.lane = number % WARP;
    thread.block = &block;
    thread.warp = &block.warps[number / WARP];
    if (thread.lane == 0) *thread.warp = {&thread, 0, 0};
    thread.warp->running |= 1u << thread.lane;
    thread.may_touch_inputs = !launch->overlaps;
    thread.has_begun_products = false;
    thread.copies.clear();
    thread.products.clear();
    thread.fiber.restart(run_thread);
    ready.push_back(&thread);
  }
}

std::string place(const Thread& thread) {
  auto text = [](Dim3 at) {
    using std::to_string;
    return "(" + to_string(at.x) + ", " + to_string(at.y) + ", " + to_string(at.z) + ")";
  };
  return "thread " + text(thread.index) + " of block " + text(thread.block->index);
}

Error deadlock() {
  std::string message = "deadlock in kernel " + std::string(launch->kernel->name);
  std::vector<int> lines;
  for (int n = 0, count = volume(launch->block) * volume(launch->cluster); n < count; n++) {
    const Thread& thread = threads[n];
    bool has_ended = !(thread.warp->running >> thread.lane & 1);
    if (has_ended || std::count(lines.begin(), lines.end(), thread.meeting.line)) continue;
    lines.push_back(thread.meeting.line);
    message += "; " + place(thread) + " waits at " + thread.meeting.instruction;
    message += " on line " + std::to_string(thread.meeting.line);
  }
  return {CUDA_ERROR_LAUNCH_TIMEOUT, message};
}

void run_cluster(Dim3 index) {
  Dim3 size = launch->cluster;
  cluster.blocks.resize(volume(size));
  cluster.barrier.running = volume(size) * volume(launch->block);
  cluster.barrier.waiting.clear();
  cluster.has_met = false;
  ready.clear();
  for (size_t rank = 0; rank < volume(size); rank++) {
    Dim3 at = unravel(rank, size);
    start_block(rank, {index.x * size.x + at.x, index.y * size.y + at.y, index.z * size.z + at.z});
  }
  arrange(0);
  self = ready.back();
  ready.pop_back();
  switch_fiber(&host, &self->fiber);
  if (failure) throw *failure;
  if (cluster.barrier.running) throw deadlock();
}

// While one of these exists, a signal that the kernel raises is a fault and not a crash.
template <int number>
class CaughtSignal {
 public:
  CaughtSignal() {
    struct sigaction action = {};
    action.sa_handler = handle;
    action.sa_flags = SA_NODEFER;  // The handler never returns to unblock it.
    runner = pthread_self();
    sigaction(number, &action, &previous);
  }
  ~CaughtSignal() { sigaction(number, &previous, nullptr); }

 private:
  static void handle(int) {
    if (pthread_equal(pthread_self(), runner))
      fault(CUDA_ERROR_LAUNCH_FAILED, "%s",
            number == SIGFPE ? "an integer division by zero, or one that overflows"
                             : "a crash, as from a misaligned struct of more than 16 bytes");
    sigaction(number, &previous, nullptr);
  }

  static inline struct sigaction previous;
  static inline pthread_t runner;
};

}  // namespace

void run_grid(Launch& given) {
  launch = &given;
  failure.reset();
  randomness.seed(given.seed);
  size_t per_block = volume(given.block), count = per_block * volume(given.cluster);
  if (threads.size() < count) threads.resize(count);
  for (size_t n = 0; n < count; n++) threads[n].index = unravel(n % per_block, given.block);

  Dim3 grid = given.grid, size = given.cluster;
  Dim3 clusters = {grid.x / size.x, grid.y / size.y, grid.z / size.z};
  std::vector<uint64> sequence(volume(clusters));
  std::iota(sequence.begin(), sequence.end(), 0);
  if (given.order == Order::reverse) std::reverse(sequence.begin(), sequence.end());
  if (given.order == Order::shuffled) std::shuffle(sequence.begin(), sequence.end(), randomness);

  CaughtSignal<SIGFPE> divisions;
  CaughtSignal<SIGSEGV> crashes;
  for (uint64 n : sequence) run_cluster(unravel(n, clusters));
}

void fault(CUresult code, const char* format, ...) {
  char what[512];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(what, sizeof what, format, arguments);
  va_end(arguments);
  failure = {code, std::string(what) + ", in kernel " + launch->kernel->name + ", " + place(*self)};
  switch_fiber(&self->fiber, &host);
  __builtin_unreachable();
}

void meet_warp(const Meeting& meeting) {
  if (!(meeting.mask >> self->lane & 1))
    fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, "the mask of %s on line %d leaves out its caller",
          meeting.instruction, meeting.line);
  self->meeting = meeting;
  self->warp->waiting |= 1u << self->lane;
  release_if_complete(*self->warp, *self);
  yield();
}

void sync_block(int line) { meet(self->block->barrier, "__syncthreads", line); }

void sync_cluster(int line) {
  meet(cluster.barrier, "cluster_sync", line);
  cluster.has_met = true;
}

void trap() { fault(CUDA_ERROR_LAUNCH_FAILED, "a trap"); }
Dim3 thread_index() { return self->index; }
Dim3 block_index() { return self->block->index; }
Dim3 block_size() { return launch->block; }
Dim3 grid_size() { return launch->grid; }
uint8* shared_start() { return reinterpret_cast<uint8*>(self->block->shared.start); }

}  // namespace emulator
