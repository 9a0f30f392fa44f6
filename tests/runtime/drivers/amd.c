/* A stand-in libamdhip64.so: as much of an MI300X's runtime as Triton's launcher and utilities look up. */
#define __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>
#include <string.h>

#include "devices.h"

/* HIP starts every thread on device 0. */
static int device(void) { return current < 0 ? 0 : current; }

static const char *error_string(hipError_t error) {
  return error == hipErrorNotSupported ? "the stand-in lacks this call" : "wrong device";
}

static hipError_t device_properties(hipDeviceProp_t *properties, int index) {
  *properties = (hipDeviceProp_t){
      .gcnArchName = "gfx942:sramecc+:xnack-", .warpSize = 64, .sharedMemPerBlock = shared_bytes(index, 64 << 10)};
  return hipSuccess;
}

static hipError_t load_module(hipModule_t *module, const void *image, unsigned count, void *options, void *values) {
  *module = load_on(device());
  return hipSuccess;
}

static hipError_t get_function(hipFunction_t *function, hipModule_t module, const char *name) {
  *function = (hipFunction_t)module;
  return hipSuccess;
}

static hipError_t function_attribute(int *value, hipFunction_attribute attribute, hipFunction_t function) {
  *value = attribute == HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : 0;
  return hipSuccess;
}

static hipError_t launch(hipFunction_t function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                         unsigned block_y, unsigned block_z, unsigned shared, hipStream_t stream, void **parameters,
                         void **extra) {
  unsigned sizes[] = {grid_x, grid_y, grid_z, block_x, block_y, block_z, shared};
  return launch_on(device(), function, sizes, stream, parameters) ? hipSuccess : hipErrorInvalidHandle;
}

static hipError_t unload_module(hipModule_t module) { return hipSuccess; }
static hipError_t unsupported(void) { return hipErrorNotSupported; }

hipError_t hipDriverGetVersion(int *version) { *version = HIP_VERSION; return hipSuccess; }

hipError_t hipGetProcAddress(const char *name, void **function, int version, uint64_t flags,
                             hipDriverProcAddressQueryResult *status) {
  static const struct { const char *prefix; void *function; } known[] = {
      {"hipGetErrorString", error_string},   {"hipGetDeviceProperties", device_properties},
      {"hipModuleLoadDataEx", load_module},  {"hipModuleGetFunction", get_function},
      {"hipModuleUnload", unload_module},    {"hipFuncGetAttribute", function_attribute},
      {"hipModuleLaunchKernel", launch},     {"", unsupported},
  };
  int position = 0;
  while (strncmp(name, known[position].prefix, strlen(known[position].prefix))) position++;
  *function = known[position].function;
  return hipSuccess;
}
