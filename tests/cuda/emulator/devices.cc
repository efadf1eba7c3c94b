// Machines, their GPUs and contexts, and the errors of calls.
#include <cstdio>
#include <mutex>
#include <set>
#include <utility>

#include "driver.h"

using namespace emulator;

namespace {

std::mutex lock;
Machine* installed;
std::set<Gpu*> retained;
thread_local std::vector<Gpu*> contexts;
thread_local std::map<CUresult, std::string> last_messages;

Machine& machine() {
  require(installed && installed->is_initialized, CUDA_ERROR_NOT_INITIALIZED, "cuInit comes first");
  return *installed;
}

const char* name_of(CUresult code) {
#define NAMED(name) case name: return #name;
  switch (code) {
    NAMED(CUDA_SUCCESS)
    NAMED(CUDA_ERROR_INVALID_VALUE)
    NAMED(CUDA_ERROR_OUT_OF_MEMORY)
    NAMED(CUDA_ERROR_NOT_INITIALIZED)
    NAMED(CUDA_ERROR_NO_DEVICE)
    NAMED(CUDA_ERROR_INVALID_DEVICE)
    NAMED(CUDA_ERROR_INVALID_IMAGE)
    NAMED(CUDA_ERROR_INVALID_CONTEXT)
    NAMED(CUDA_ERROR_NO_BINARY_FOR_GPU)
    NAMED(CUDA_ERROR_INVALID_PTX)
    NAMED(CUDA_ERROR_INVALID_HANDLE)
    NAMED(CUDA_ERROR_ILLEGAL_STATE)
    NAMED(CUDA_ERROR_NOT_FOUND)
    NAMED(CUDA_ERROR_ILLEGAL_ADDRESS)
    NAMED(CUDA_ERROR_LAUNCH_TIMEOUT)
    NAMED(CUDA_ERROR_ILLEGAL_INSTRUCTION)
    NAMED(CUDA_ERROR_MISALIGNED_ADDRESS)
    NAMED(CUDA_ERROR_LAUNCH_FAILED)
    NAMED(CUDA_ERROR_NOT_SUPPORTED)
    NAMED(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
    NAMED(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)
    NAMED(CUDA_ERROR_STREAM_CAPTURE_ISOLATION)
    NAMED(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT)
    NAMED(CUDA_ERROR_CAPTURED_EVENT)
    NAMED(CUDA_ERROR_INVALID_CLUSTER_SIZE)
    default: return nullptr;
  }
}

}  // namespace

namespace emulator {

CUresult call(const char* name, const std::function<void()>& work) {
  std::lock_guard held(lock);
  Machine* counting = contexts.empty() ? installed : contexts.back()->machine;
  if (name && counting) counting->calls[name]++;
  try {
    work();
    return CUDA_SUCCESS;
  } catch (const Error& error) {
    last_messages[error.code] = error.message;
    return error.code;
  } catch (const std::bad_alloc&) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
}

uintptr_t new_handle() {
  static uintptr_t last = 0x7000'0000'0000;  // Wide, so that a handle cut to 32 bits is an error.
  return last += 16;
}

// From the CUDA programming guide's table of compute capabilities.
int Machine::max_shared_bytes() const {
  switch (version) {
    case 75: return 64 << 10;
    case 80: case 87: return 163 << 10;
    case 90: case 100: case 103: case 110: return 227 << 10;
    default: return 99 << 10;
  }
}

Gpu& gpu_numbered(CUdevice number) {
  require(size_t(number) < machine().gpus.size(), CUDA_ERROR_INVALID_DEVICE, "no such GPU");
  return machine().gpus[number];
}

Gpu& current_gpu() {
  require(!contexts.empty(), CUDA_ERROR_INVALID_CONTEXT, "this thread has no current context");
  return *contexts.back();
}

}  // namespace emulator

CUresult cuInit(unsigned flags) {
  return call(__func__, [&] {
    require_valid(flags == 0, "the flags must be 0");
    require(installed && !installed->gpus.empty(), CUDA_ERROR_NO_DEVICE, "there is no GPU");
    installed->is_initialized = true;
  });
}

CUresult cuGetErrorName(CUresult code, const char** name) {
  return (*name = name_of(code)) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult code, const char** text) {
  *text = name_of(code) ? last_messages[code].c_str() : nullptr;
  return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetCount(int* count) {
  return call(__func__, [&] { output(count) = machine().gpus.size(); });
}

CUresult cuDeviceGet(CUdevice* device, int number) {
  return call(__func__, [&] {
    gpu_numbered(number);
    output(device) = number;
  });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return call(__func__, [&] {
    const Machine& machine = *gpu_numbered(device).machine;
    std::map<CUdevice_attribute, int> known = {
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, machine.version / 10},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, machine.version % 10},
        {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, machine.multiprocessors},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, machine.max_shared_bytes()},
    };
    require_valid(known.contains(attribute), "the emulator does not know this attribute");
    output(value) = known[attribute];
  });
}

CUresult cuDeviceGetName(char* name, int size, CUdevice device) {
  return call(__func__, [&] {
    require_valid(name && size > 0, "there is no room for the name");
    snprintf(name, size, "Emulated sm_%d", gpu_numbered(device).machine->version);
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return call(__func__, [&] {
    Gpu* gpu = &gpu_numbered(device);
    output(context) = reinterpret_cast<CUcontext>(gpu);
    retained.insert(gpu);
  });
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
  return call(__func__, [&] {
    auto* gpu = reinterpret_cast<Gpu*>(context);
    require(retained.contains(gpu), CUDA_ERROR_INVALID_CONTEXT, "this is not a context");
    contexts.push_back(gpu);
  });
}

CUresult cuCtxPopCurrent_v2(CUcontext* context) {
  return call(__func__, [&] {
    Gpu* gpu = &current_gpu();
    if (context) *context = reinterpret_cast<CUcontext>(gpu);
    contexts.pop_back();
  });
}

// The rest is for the Python package.

EXPORTED Machine* emulator_make(int version, int multiprocessors, int gpus, size_t memory) {
  auto* machine = new Machine{version, multiprocessors, memory};
  machine->gpus.assign(gpus, Gpu{machine});
  return machine;
}

// Returns the machine that was installed before.
EXPORTED Machine* emulator_install(Machine* machine) {
  std::lock_guard held(lock);
  return std::exchange(installed, machine);
}

EXPORTED void emulator_set_order(Machine* machine, Order order, uint64 seed) {
  std::lock_guard held(lock);
  machine->order = order;
  machine->seed = seed;
}

EXPORTED uint64 emulator_count_calls(Machine* machine, const char* name) {
  std::lock_guard held(lock);
  return machine->calls[name];
}

EXPORTED size_t emulator_live_bytes(Machine* machine) {
  std::lock_guard held(lock);
  size_t total = 0;
  for (const Gpu& gpu : machine->gpus) total += gpu.live_bytes;
  return total;
}
