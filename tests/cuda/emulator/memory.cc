// Allocating, copying and filling memory.
//
// A device address is a number that the host cannot dereference, and none is used twice. The
// bytes are elsewhere: a launch translates the pointers among its arguments.
#include <cstdlib>
#include <cstring>

#include "driver.h"

using namespace emulator;

namespace {

constexpr CUdeviceptr FIRST_ADDRESS = 1ull << 53;
constexpr size_t ALIGNMENT = 256;
constexpr size_t MARGIN = 4096;  // Keeps a short overrun from landing in another allocation.

std::map<CUdeviceptr, Allocation> allocations;
Table<CUmemoryPool, Gpu*> pools;

CUdeviceptr allocate(Gpu* gpu, size_t size) {
  static CUdeviceptr next = FIRST_ADDRESS;
  require_valid(size > 0, "an allocation of zero bytes");
  require(size < FIRST_ADDRESS, CUDA_ERROR_OUT_OF_MEMORY, "out of memory");
  size_t padded = (size + MARGIN) / ALIGNMENT * ALIGNMENT;
  auto* backing = static_cast<uint8*>(aligned_alloc(ALIGNMENT, padded));
  require(backing, CUDA_ERROR_OUT_OF_MEMORY, "the host is out of memory");
  memset(backing, POISON, size);
  CUdeviceptr address = gpu ? next : CUdeviceptr(backing);
  if (gpu) {
    next += padded;
    gpu->live_bytes += size;
  }
  allocations[address] = {gpu, address, size, backing};
  return address;
}

void release(CUdeviceptr address, bool is_device) {
  auto found = allocations.find(address);
  require_valid(found != allocations.end() && bool(found->second.gpu) == is_device,
                "this is not the start of a live allocation");
  if (is_device) found->second.gpu->live_bytes -= found->second.size;
  free(found->second.backing);
  allocations.erase(found);
}

uint8* device_bytes(CUdeviceptr address, size_t size) {
  Allocation* allocation = allocation_at(address);
  require_valid(allocation && Span{allocation->address, allocation->size}.holds(address, size),
                "the bytes are not inside a live allocation");
  return allocation->backing + (address - allocation->address);
}

template <class T>
T* host_bytes(T* pointer, size_t size) {
  auto address = CUdeviceptr(pointer);
  require_valid(address && address < FIRST_ADDRESS, "this is not an address of the host");
  if (allocation_at(address)) device_bytes(address, size);
  return pointer;
}

}  // namespace

Allocation* emulator::allocation_at(CUdeviceptr address) {
  auto after = allocations.upper_bound(address);
  if (after == allocations.begin()) return nullptr;
  Allocation& allocation = std::prev(after)->second;
  return address - allocation.address <= allocation.size ? &allocation : nullptr;
}

bool emulator::is_pinned(uintptr_t address, size_t size) {
  Allocation* found = allocation_at(address);
  return found && !found->gpu && Span{found->address, found->size}.holds(address, size);
}

CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps* properties) {
  return call(__func__, [&] {
    require_valid(properties, "the properties are null");
    CUmemPoolProps expected = {};
    expected.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    expected.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    expected.location.id = properties->location.id;
    require_valid(!memcmp(properties, &expected, sizeof expected), "not a plain pool on a GPU");
    output(pool) = pools.add(&gpu_numbered(properties->location.id));
  });
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void* value) {
  return call(__func__, [&] {
    pools[pool];
    require_valid(attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD && value, "a bad attribute");
  });
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* address, size_t size, CUmemoryPool pool,
                                 CUstream stream) {
  return call(__func__, [&] {
    refuse_capture(stream);
    Gpu* gpu = pools[pool];
    require(size <= gpu->machine->memory - gpu->live_bytes, CUDA_ERROR_OUT_OF_MEMORY,
            "out of memory");
    output(address) = allocate(gpu, size);
  });
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  return call(__func__, [&] {
    refuse_capture(stream);
    release(address, true);
  });
}

CUresult cuMemHostAlloc(void** pointer, size_t size, unsigned flags) {
  return call(__func__, [&] {
    current_gpu();
    refuse_strict_capture();
    require_valid(flags < 2 * CU_MEMHOSTALLOC_WRITECOMBINED, "unknown flags");
    output(pointer) = reinterpret_cast<void*>(allocate(nullptr, size));
  });
}

CUresult cuMemFreeHost(void* pointer) {
  return call(__func__, [&] {
    current_gpu();
    refuse_strict_capture();
    release(CUdeviceptr(pointer), false);
  });
}

CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void* from, size_t size) {
  return call(__func__, [&] {
    refuse_capture(CU_STREAM_LEGACY);
    if (size) memcpy(device_bytes(to, size), host_bytes(from, size), size);
  });
}

CUresult cuMemcpyDtoH_v2(void* to, CUdeviceptr from, size_t size) {
  return call(__func__, [&] {
    refuse_capture(CU_STREAM_LEGACY);
    if (size) memcpy(host_bytes(to, size), device_bytes(from, size), size);
  });
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  return call(__func__, [&] {
    require_valid(to == from || std::max(to, from) - std::min(to, from) >= size,
                  "the source and the destination overlap");
    enqueue(stream, [=] {
      if (size) memmove(device_bytes(to, size), device_bytes(from, size), size);
    });
  });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t size, CUstream stream) {
  return call(__func__, [&] {
    enqueue(stream, [=] {
      if (size) memset(device_bytes(to, size), value, size);
    });
  });
}
