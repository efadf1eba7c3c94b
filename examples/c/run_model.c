/* Runs a model's library on raw files, such as numpy's `tofile` writes.
 *
 *   run_model ./model.so                             lists the inputs and outputs
 *   run_model ./model.so 1x3x224x224 image.bin       writes output0.bin, output1.bin, ...
 *   run_model -r 100 ./model.so 1x16 ids.bin ...     and times 100 more runs
 */
#include <dlfcn.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "tvm_relay.h"

static void stop(const char *subject, const char *cause) {
  fprintf(stderr, "%s: %s\n", subject, cause);
  exit(1);
}

static void describe(const char *role, const char *name, int ndim, const int64_t *shape) {
  printf("%s %s [", role, name);
  for (int axis = 0; axis < ndim; axis++) printf("%s%" PRId64, axis ? ", " : "", shape[axis]);
  puts("]");
}

static size_t bytes_of(const DLTensor *tensor) {
  size_t bytes = (tensor->dtype.bits + 7) / 8;
  for (int axis = 0; axis < tensor->ndim; axis++) bytes *= tensor->shape[axis];
  return bytes;
}

/* `shape` is like "2x3", or empty for a scalar. */
static DLTensor read_tensor(DLDataType dtype, char *shape, const char *path) {
  DLTensor tensor = {.device = {kDLCPU, 0}, .dtype = dtype};
  tensor.shape = calloc(strlen(shape) + 1, sizeof(int64_t));
  for (char *size = strtok(shape, "x"); size; size = strtok(NULL, "x"))
    tensor.shape[tensor.ndim++] = atoll(size);
  size_t bytes = bytes_of(&tensor);
  FILE *file = fopen(path, "rb");
  if (!file) stop(path, "cannot be read");
  if (!(tensor.data = malloc(bytes + 1)) || fread(tensor.data, 1, bytes + 1, file) != bytes)
    stop(path, "does not have the size of its shape");
  fclose(file);
  return tensor;
}

static void write_tensor(const DLTensor *tensor, int number) {
  char path[32];
  snprintf(path, sizeof path, "output%d.bin", number);
  FILE *file = fopen(path, "wb");
  if (!file || fwrite(tensor->data, 1, bytes_of(tensor), file) != bytes_of(tensor) || fclose(file))
    stop(path, "cannot be written");
  describe("wrote", path, tensor->ndim, tensor->shape);
}

static double milliseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

int main(int argc, char **argv) {
  int repeats = 0;
  if (argc > 2 && !strcmp(argv[1], "-r")) repeats = atoi(argv[2]), argc -= 2, argv += 2;
  if (argc < 2) stop("usage", "run_model [-r RUNS] LIBRARY [SHAPE FILE]...");

  void *library = dlopen(argv[1], RTLD_NOW);
  const TVMModel *(*get_model)(void) = library ? dlsym(library, "tvm_model") : NULL;
  if (!get_model) stop("dlopen", dlerror());
  const TVMModel *model = get_model();
  const TVMFunctionInfo *function = &model->functions[0];
  int ins = function->num_inputs, outs = function->num_outputs;

  TVMContext *context;
  if (model->create(&context) != TVM_OK) stop(argv[1], model->last_error());
  printf("target %s\n", model->target(context));
  for (const TVMTensorInfo *each = function->inputs; each < function->inputs + ins; each++)
    describe("input", each->name, each->ndim, each->shape);
  for (const TVMTensorInfo *each = function->outputs; each < function->outputs + outs; each++)
    describe("output", each->name, each->ndim, each->shape);

  if (argc == 2 + 2 * ins) {
    DLTensor inputs[ins + 1], outputs[outs + 1];
    for (int i = 0; i < ins; i++)
      inputs[i] = read_tensor(function->inputs[i].dtype, argv[2 + 2 * i], argv[3 + 2 * i]);
    double fastest = 1e300;
    for (int turn = 0; turn <= repeats; turn++) {
      double start = milliseconds();
      if (model->run(context, "main", inputs, ins, outputs, outs) != TVM_OK)
        stop(argv[1], model->last_error());
      double spent = milliseconds() - start;
      if (spent < fastest) fastest = spent;
    }
    for (int i = 0; i < outs; i++) write_tensor(&outputs[i], i);
    if (repeats) printf("fastest run %.6f ms\n", fastest);
    for (int i = 0; i < ins; i++) free(inputs[i].data), free(inputs[i].shape);
  } else if (argc > 2) {
    stop(argv[1], "give a shape and a file for each input");
  }
  model->destroy(context);
  return dlclose(library);
}
