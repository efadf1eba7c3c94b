/* The C interface of a model that tvm-relay saved as a .so file. See docs/deployment.md. */
#ifndef TVM_RELAY_H_
#define TVM_RELAY_H_

#include <stdint.h>

#if !defined(DLPACK_DLPACK_H_) && defined(__has_include)
#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#endif
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* DLPack's tensor, for programs without its header. If you use that, include it first. */
#ifndef DLPACK_DLPACK_H_
typedef enum { kDLCPU = 1, kDLCUDA = 2 } DLDeviceType;
enum { kDLInt = 0, kDLUInt = 1, kDLFloat = 2, kDLOpaqueHandle = 3, kDLBfloat = 4, kDLBool = 6 };

typedef struct {
  DLDeviceType device_type;
  int32_t device_id;
} DLDevice;

typedef struct {
  uint8_t code;
  uint8_t bits;
  uint16_t lanes;
} DLDataType;

typedef struct {
  void *data;
  DLDevice device;
  int32_t ndim;
  DLDataType dtype;
  int64_t *shape;
  int64_t *strides; /* In elements. NULL means row-major. */
  uint64_t byte_offset;
} DLTensor;
#endif

/* Later versions only add members at the end of TVMModel. */
#define TVM_INTERFACE_VERSION 1

typedef enum {
  TVM_OK = 0,
  TVM_ERROR_ARGUMENT = 1,    /* A null pointer, an unknown function, a wrong count or setting. */
  TVM_ERROR_INPUT = 2,       /* An input's type, shape, layout or device. */
  TVM_ERROR_RUN = 3,         /* An operator rejected a size or a value, or had no memory. */
  TVM_ERROR_CPU = 4,         /* This CPU lacks features that the code uses. */
  TVM_ERROR_UNSUPPORTED = 5, /* A GPU build, or something else that needs Python. */
  TVM_ERROR_MEMORY = 6       /* No memory for a context. */
} TVMStatus;

typedef struct {
  const char *name; /* UTF-8. */
  DLDataType dtype;
  int32_t ndim;
  const int64_t *shape; /* -1 is a size that is chosen at run time. */
} TVMTensorInfo;

/* Tuples are flattened: each of their tensors is an input or an output. */
typedef struct {
  const char *name;
  int32_t num_inputs, num_outputs;
  const TVMTensorInfo *inputs, *outputs;
} TVMFunctionInfo;

/* The memory of one running instance. One thread at a time may use it. */
typedef struct TVMContext TVMContext;

typedef struct {
  int32_t version;
  int32_t num_functions;
  const TVMFunctionInfo *functions; /* "main" is the first. */

  /* Contexts share the library's code and weights. After an error, *context is NULL. */
  TVMStatus (*create)(TVMContext **context);

  /* Reads the inputs where they are, and fills in the outputs. Their data and shapes belong to the
   * context, and last until its next run, which may take them as inputs. After an error there are
   * no outputs, and the context is still usable. */
  TVMStatus (*run)(TVMContext *context, const char *function, const DLTensor *inputs,
                   int32_t num_inputs, DLTensor *outputs, int32_t num_outputs);

  /* Accepts NULL. */
  void (*destroy)(TVMContext *context);

  /* Describes the calling thread's last error, until its next one. */
  const char *(*last_error)(void);

  /* The target of the code that a context runs, such as "llvm -mcpu=x86-64-v3". */
  const char *(*target)(const TVMContext *context);
} TVMModel;

/* Link against the library, or find this with dlsym. A model built with mod_name="NAME" also has
 * it as tvm_model_NAME, so that one program can link against several. */
const TVMModel *tvm_model(void);

#ifdef __cplusplus
}
#endif
#endif
