// What the calls of the stand-in driver share: machines, contexts, handles and streams.
#pragma once

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include <functional>
#include <map>
#include <memory>

#include "grid.h"

#define EXPORTED extern "C" [[gnu::visibility("default")]]

namespace emulator {

inline void require(bool condition, CUresult code, const char* message) {
  if (!condition) throw Error{code, message};
}

inline void require_valid(bool condition, const char* message) {
  require(condition, CUDA_ERROR_INVALID_VALUE, message);
}

// Where a call leaves its result.
template <class T>
T& output(T* pointer) {
  require_valid(pointer, "the pointer for the result is null");
  return *pointer;
}

uintptr_t new_handle();

// A handle is a number that is never used again, so that a stale one is an error.
template <class Handle, class Object>
class Table {
 public:
  Handle add(Object object) {
    return objects.emplace(Handle(new_handle()), std::move(object)).first->first;
  }

  Object& operator[](Handle handle) {
    auto found = objects.find(handle);
    require(found != objects.end(), CUDA_ERROR_INVALID_HANDLE, "the handle is of nothing live");
    return found->second;
  }

  void remove(Handle handle) {
    (*this)[handle];
    objects.erase(handle);
  }

  std::map<Handle, Object> objects;
};

struct Machine;

// A GPU with its primary context.
struct Gpu {
  Machine* machine;
  size_t live_bytes = 0;
  uint64 kernels_run = 0;
};

// What one `emulator.installed` sets up. It lasts as long as the process, as its objects may.
struct Machine {
  int version, multiprocessors;
  size_t memory;
  Order order = Order::forward;
  uint64 seed = 0;
  bool is_initialized = false;
  std::vector<Gpu> gpus;
  std::map<std::string, uint64> calls;

  int max_shared_bytes() const;
};

// Do the work of the call `name` under the driver's lock, and turn an Error into its code.
// The call is counted unless its name is null.
CUresult call(const char* name, const std::function<void()>& work);

Gpu& gpu_numbered(CUdevice number);
Gpu& current_gpu();
Gpu& gpu_of(CUstream stream);

// Do the work now or, if the stream is being captured, whenever its graph is launched.
void enqueue(CUstream stream, std::function<void()> work);

// For a call that cannot be captured.
void refuse_capture(CUstream stream);

// For a call that only the relaxed mode allows while any stream is being captured.
void refuse_strict_capture();

struct Allocation {
  Gpu* gpu;  // Null for the host's memory, which every GPU sees.
  CUdeviceptr address;
  size_t size;
  uint8* backing;
  uint64 last_writer = 0;  // A kernel, counted from 1.
};

// The allocation that `address` is in, or just past the end of; else null.
Allocation* allocation_at(CUdeviceptr address);

}  // namespace emulator
