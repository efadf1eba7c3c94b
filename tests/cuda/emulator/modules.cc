// Loading modules and launching their kernels.
//
// An image that NVRTC made stands for a library that g++ made of the same source.
#include <dlfcn.h>

#include <algorithm>
#include <cstring>

#include "driver.h"

using namespace emulator;

namespace {

constexpr int DEFAULT_SHARED_BYTES = 48 << 10;

struct Image {
  int version;
  bool is_ptx, is_specific;  // Code for "sm_90a" is specific to that one version.
  std::string library;
};

struct Module {
  Gpu* gpu;
  int version;
  void* library;
  std::map<std::string, CUfunction> functions;
};

struct Function {
  CUmodule module;
  const Kernel* kernel;
  int max_shared_bytes = DEFAULT_SHARED_BYTES;
};

std::map<std::string, Image> images;
Table<CUmodule, Module> modules;
Table<CUfunction, Function> functions;

// The size of `data` is unknown, so no byte after the first difference may be read.
const Image& image_at(const char* data) {
  for (auto& [bytes, image] : images)
    if (std::mismatch(bytes.begin(), bytes.end(), data).first == bytes.end()) return image;
  throw Error{CUDA_ERROR_INVALID_IMAGE, "the image was not compiled under the emulator"};
}

void check_architecture(const Image& image, int version) {
  bool fits = image.is_specific ? image.version == version : image.version <= version;
  if (image.is_ptx) return require(fits, CUDA_ERROR_INVALID_PTX, "the PTX is for another GPU");
  require(fits && image.version / 10 == version / 10, CUDA_ERROR_NO_BINARY_FOR_GPU,
          "no kernel image is available for execution on the device");
}

void read_attributes(const CUlaunchConfig& config, int version, Launch& launch) {
  require_valid(config.attrs || !config.numAttrs, "the attributes are null");
  for (unsigned n = 0; n < config.numAttrs; n++) {
    const CUlaunchAttribute& attribute = config.attrs[n];
    if (attribute.id == CU_LAUNCH_ATTRIBUTE_IGNORE) continue;
    require_valid(attribute.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                  "the emulator does not know this attribute of a launch");
    launch.overlaps = attribute.value.programmaticStreamSerializationAllowed;
    require(!launch.overlaps || version >= 90, CUDA_ERROR_NOT_SUPPORTED,
            "code for a GPU before sm_90 cannot wait for the kernel that it overlaps");
  }
}

void check_limits(const Launch& launch, const Function& function) {
  auto [grid, block, cluster] = std::tuple(launch.grid, launch.block, launch.cluster);
  require_valid(grid.x && grid.y && grid.z, "the grid is empty");
  require_valid(grid.x < 1u << 31 && grid.y <= 65535 && grid.z <= 65535, "the grid is too large");
  require_valid(block.x && block.y && block.z, "the block is empty");
  require_valid(block.x <= 1024 && block.y <= 1024 && block.z <= 64 && volume(block) <= 1024,
                "the block is too large");
  require_valid(volume(block) <= launch.kernel->max_threads, "the block exceeds __launch_bounds__");
  require_valid(launch.shared_bytes <= size_t(function.max_shared_bytes),
                "the launch has more shared memory than cuFuncSetAttribute allowed");
  require(volume(cluster) <= MAX_CLUSTER, CUDA_ERROR_INVALID_CLUSTER_SIZE, "too large a cluster");
  require(!(grid.x % cluster.x || grid.y % cluster.y || grid.z % cluster.z),
          CUDA_ERROR_INVALID_CLUSTER_SIZE, "the grid is not a whole number of clusters");
}

Launch describe_launch(const CUlaunchConfig& config, const Function& function, void** arguments) {
  const Kernel& kernel = *function.kernel;
  Launch launch = {
      .kernel = &kernel,
      .grid = {config.gridDimX, config.gridDimY, config.gridDimZ},
      .block = {config.blockDimX, config.blockDimY, config.blockDimZ},
      .cluster = kernel.cluster.x ? kernel.cluster : Dim3{1, 1, 1},
      .shared_bytes = config.sharedMemBytes,
      .constants = {uintptr_t(kernel.image_start), size_t(kernel.image_end - kernel.image_start)},
  };
  try {
    read_attributes(config, modules[function.module].version, launch);
    check_limits(launch, function);
    for (uint32 n = 0; n < kernel.parameter_count; n++) {
      require_valid(arguments && arguments[n], "an argument is missing");
      memcpy(&launch.arguments.emplace_back(), arguments[n], kernel.parameters[n].size);
    }
  } catch (Error& error) {
    error.message += std::string(", for kernel ") + kernel.name;
    throw;
  }
  return launch;
}

// A pointer to anything but this GPU's live memory stays as it is, and faults if it is used.
void run(Launch launch, Gpu& gpu) {
  std::vector<Allocation*> used;
  for (size_t n = 0; n < launch.arguments.size(); n++) {
    if (!launch.kernel->parameters[n].is_pointer) continue;
    Allocation* allocation = allocation_at(launch.arguments[n]);
    if (!allocation || (allocation->gpu && allocation->gpu != &gpu)) continue;
    auto backing = uintptr_t(allocation->backing);
    launch.arguments[n] += backing - allocation->address;
    if (std::count(used.begin(), used.end(), allocation)) continue;
    used.push_back(allocation);
    bool is_fresh = gpu.kernels_run && allocation->last_writer == gpu.kernels_run;
    launch.buffers.push_back({{backing, allocation->size}, int(n), is_fresh, false});
  }
  launch.order = gpu.machine->order;
  launch.seed = gpu.machine->seed++;
  gpu.kernels_run++;
  run_grid(launch);
  for (size_t n = 0; n < used.size(); n++)
    if (launch.buffers[n].is_written) used[n]->last_writer = gpu.kernels_run;
}

}  // namespace

CUresult cuModuleLoadData(CUmodule* module, const void* data) {
  return call(__func__, [&] {
    Gpu& gpu = current_gpu();
    require_valid(data, "the image is null");
    const Image& image = image_at(static_cast<const char*>(data));
    check_architecture(image, gpu.machine->version);
    void* library = dlopen(image.library.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (!library) throw Error{CUDA_ERROR_INVALID_IMAGE, dlerror()};
    output(module) = modules.add({&gpu, image.version, library});
  });
}

CUresult cuModuleUnload(CUmodule handle) {
  return call(__func__, [&] {
    Module& module = modules[handle];
    require(module.gpu == &current_gpu(), CUDA_ERROR_INVALID_CONTEXT, "of another context");
    for (auto& [_, function] : module.functions) functions.remove(function);
    dlclose(module.library);
    modules.remove(handle);
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule handle, const char* name) {
  return call(__func__, [&] {
    current_gpu();
    require_valid(name, "the name is null");
    Module& module = modules[handle];
    if (!module.functions.contains(name)) {
      void* kernel = dlsym(module.library, (std::string("emulated_") + name).c_str());
      if (!kernel) throw Error{CUDA_ERROR_NOT_FOUND, std::string("there is no kernel ") + name};
      module.functions[name] = functions.add({handle, static_cast<Kernel*>(kernel)});
    }
    output(function) = module.functions[name];
  });
}

CUresult cuFuncSetAttribute(CUfunction handle, CUfunction_attribute attribute, int value) {
  return call(__func__, [&] {
    Function& function = functions[handle];
    require_valid(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                  "the emulator does not know this attribute");
    require_valid(value >= 0 && value <= modules[function.module].gpu->machine->max_shared_bytes(),
                  "the GPU has less shared memory than that");
    function.max_shared_bytes = value;
  });
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction handle, void** arguments,
                          void** extra) {
  return call(__func__, [&] {
    require_valid(config && !extra, "a launch has a configuration, and no `extra`");
    Gpu* gpu = &gpu_of(config->hStream);
    const Function& function = functions[handle];
    require(modules[function.module].gpu == gpu, CUDA_ERROR_INVALID_HANDLE,
            "the kernel was loaded in another context");
    enqueue(config->hStream, [=, launch = describe_launch(*config, function, arguments)] {
      functions[handle];  // A graph does not keep its modules loaded.
      run(launch, *gpu);
    });
  });
}

EXPORTED void emulator_add_image(const char* data, size_t size, int version, bool is_ptx,
                                 bool is_specific, const char* library) {
  call(nullptr, [&] { images[std::string(data, size)] = {version, is_ptx, is_specific, library}; });
}
