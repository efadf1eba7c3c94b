/* The functions of tvm_relay.h: DLPack tensors in, a frame for the model's code, and tensors out. */
#include "library.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

typedef struct {
  int64_t data, capacity;
} Block;

/* An output has two blocks, so that a run can write one while it reads the last run's. */
typedef struct {
  Block current, spare;
} Output;

struct TVMContext {
  _Alignas(ALIGNMENT) int64_t words[CONTEXT_WORDS];
  const Level *level;
  int64_t frame[FRAME_WORDS];
  Output outputs[OUTPUTS];
};

static _Thread_local char message[2048];

static void append(const char *format, va_list values) {
  size_t used = strlen(message);
  vsnprintf(message + used, sizeof message - used, format, values);
}

__attribute__((format(printf, 1, 2))) static void say(const char *format, ...) {
  va_list values;
  va_start(values, format);
  append(format, values);
  va_end(values);
}

/* Starts a new message, which `say` goes on with. */
__attribute__((format(printf, 2, 3))) static TVMStatus fail(TVMStatus status, const char *format,
                                                            ...) {
  va_list values;
  va_start(values, format);
  message[0] = 0;
  append(format, values);
  va_end(values);
  return status;
}

static const char *last_error(void) { return message; }

static const char *target(const TVMContext *context) {
  return context ? context->level->target : NULL;
}

static bool runs_here(const Level *level) {
  for (const char *const *feature = level->features; *feature; feature++)
    if (!cpu_has(*feature)) return false;
  return true;
}

static TVMStatus wrong_cpu(void) {
  const char *separator = "";
  fail(TVM_ERROR_CPU, "the model needs CPU features that are missing: ");
  for (const char *const *feature = levels[LEVELS - 1].features; *feature; feature++)
    if (!cpu_has(*feature)) say("%s%s", separator, *feature), separator = ", ";
  return TVM_ERROR_CPU;
}

static TVMStatus create(TVMContext **result) {
  if (!result) return fail(TVM_ERROR_ARGUMENT, "create needs a place for the context");
  *result = NULL;
  if (refusal) return fail(TVM_ERROR_UNSUPPORTED, "%s", refusal);
  const Level *level = levels;
  while (!runs_here(level))
    if (++level == levels + LEVELS) return wrong_cpu();

  char *setting = getenv("TVM_NUM_THREADS"), *rest = "";
  long threads = setting ? strtol(setting, &rest, 10) : 0;
  if (rest[strspn(rest, " \t\n")] || threads < 0 || threads > MAX_THREADS)
    return fail(TVM_ERROR_ARGUMENT, "TVM_NUM_THREADS is '%s': expected a number up to %d", setting,
                MAX_THREADS);

  TVMContext *context = aligned_alloc(ALIGNMENT, sizeof *context);
  if (!context) return fail(TVM_ERROR_MEMORY, "there is no memory for a context");
  memset(context, 0, sizeof *context);
  uint32_t seed;
  if (getentropy(&seed, sizeof seed)) seed = (uintptr_t)context >> 6;
  context->level = level;
  context->words[Context_POOL] = (int64_t)shared_pool(threads ? threads : allowed_cores());
  context->words[Context_CONSTANTS] = (int64_t)level->constants;
  context->words[Context_RANDOM] = (int64_t)(seed >> 1) << 32;
  *result = context;
  return TVM_OK;
}

static void destroy(TVMContext *context) {
  if (!context) return;
  free((void *)context->words[Context_ARENA]);
  free((void *)context->words[Context_SCRATCH]);
  free((void *)context->words[Context_STACK]);
  for (int64_t *block = (int64_t *)context->words[Context_BLOCKS], *older; block; block = older) {
    older = (int64_t *)block[Object_OLDER];
    free(block);
  }
  for (int i = 0; i < OUTPUTS; i++) {
    free((void *)context->outputs[i].current.data);
    free((void *)context->outputs[i].spare.data);
  }
  free(context);
}

/* As "float32[?, 3]". */
static void say_type(DLDataType dtype, int32_t ndim, const int64_t *shape) {
  static const struct {
    int code, bits;
    const char *name;
  } NAMES[] = {DTYPES};
  size_t i = 0;
  while (i < COUNT(NAMES) && (NAMES[i].code != dtype.code || NAMES[i].bits != dtype.bits)) i++;
  if (i < COUNT(NAMES) && dtype.lanes == 1) say("%s[", NAMES[i].name);
  else say("(code %d, %d bits, %d lanes)[", dtype.code, dtype.bits, dtype.lanes);
  for (int axis = 0; shape && axis < ndim && axis < MAX_RANK; axis++)
    say(shape[axis] == -1 ? "%s?" : "%s%" PRId64, axis ? ", " : "", shape[axis]);
  say("]");
}

static bool accepts(const TVMTensorInfo *info, const DLTensor *tensor) {
  if (memcmp(&info->dtype, &tensor->dtype, sizeof info->dtype) || info->ndim != tensor->ndim ||
      (info->ndim && !tensor->shape))
    return false;
  for (int axis = 0; axis < info->ndim; axis++)
    if (tensor->shape[axis] < 0 ||
        (info->shape[axis] >= 0 && info->shape[axis] != tensor->shape[axis]))
      return false;
  return true;
}

static TVMStatus set_input(int64_t *slot, const TVMTensorInfo *info, const DLTensor *tensor) {
  if (!accepts(info, tensor)) {
    fail(TVM_ERROR_INPUT, "input \"%s\": expected ", info->name);
    say_type(info->dtype, info->ndim, info->shape);
    say(", got ");
    say_type(tensor->dtype, tensor->ndim, tensor->shape);
    return TVM_ERROR_INPUT;
  }
  int64_t item = (info->dtype.bits + 7) / 8, bytes = item;
  bool is_row_major = true, overflows = false;
  for (int axis = info->ndim; axis--;) {
    int64_t size = slot[Slot_SHAPE + axis] = tensor->shape[axis];
    is_row_major &= !tensor->strides || size == 1 || tensor->strides[axis] == bytes / item;
    overflows |= __builtin_mul_overflow(bytes, size, &bytes);
  }
  slot[Slot_DATA] = (uintptr_t)tensor->data + tensor->byte_offset;
  slot[Slot_CAPACITY] = bytes;
  const char *fault = tensor->device.device_type != kDLCPU ? "is not on the CPU"
                      : overflows                          ? "is larger than any memory"
                      : bytes && !tensor->data             ? "has no data"
                      : bytes && !is_row_major             ? "is not contiguous and row-major"
                      : slot[Slot_DATA] % item             ? "is not aligned to its element size"
                                                           : NULL;
  return fault ? fail(TVM_ERROR_INPUT, "input \"%s\" %s", info->name, fault) : TVM_OK;
}

static bool is_read(Block block, const DLTensor *inputs, int32_t count) {
  for (int i = 0; i < count; i++)
    if ((uintptr_t)inputs[i].data + inputs[i].byte_offset - block.data < (uint64_t)block.capacity)
      return true;
  return false;
}

/* The model's error is "expected\ngot", in which "{0}" stands for the first of its sizes. */
static TVMStatus run_error(const TVMContext *context) {
  const int64_t *words = context->words;
  fail(TVM_ERROR_RUN, "%s: expected ", context->level->steps[words[Context_ERROR_STEP]]);
  for (char *text = (char *)words[Context_ERROR]; *text; text++) {
    if (*text == '\n') say(", got ");
    else if (strchr("{}", *text) && text[1] == *text) say("%c", *text++);
    else if (*text == '{') say("%" PRId64, words[Context_ERROR_SIZES + strtol(text + 1, &text, 10)]);
    else say("%c", *text);
  }
  return TVM_ERROR_RUN;
}

static TVMStatus check_call(const TVMFunctionInfo *function, int32_t inputs, int32_t outputs) {
  if (inputs != function->num_inputs || outputs != function->num_outputs)
    return fail(TVM_ERROR_ARGUMENT, "\"%s\" has %d inputs and %d outputs, and gets %d and %d",
                function->name, function->num_inputs, function->num_outputs, inputs, outputs);
  for (int i = 0; i < inputs + outputs; i++) {
    const TVMTensorInfo *info = i < inputs ? function->inputs + i : function->outputs + (i - inputs);
    if (info->dtype.code == kDLOpaqueHandle)
      return fail(TVM_ERROR_UNSUPPORTED, "\"%s\" of \"%s\" is not a tensor, so it needs Python",
                  info->name, function->name);
  }
  return TVM_OK;
}

static TVMStatus run(TVMContext *context, const char *name, const DLTensor *inputs,
                     int32_t num_inputs, DLTensor *outputs, int32_t num_outputs) {
  if (!context || !name || (num_inputs && !inputs) || (num_outputs && !outputs))
    return fail(TVM_ERROR_ARGUMENT, "run needs a context, a function's name, inputs and outputs");
  const TVMFunctionInfo *function = functions;
  Output *memory = context->outputs;
  while (strcmp(function->name, name)) {
    memory += function->num_outputs;
    if (++function < functions + FUNCTIONS) continue;
    fail(TVM_ERROR_ARGUMENT, "unknown function \"%s\"; there are: ", name);
    for (int i = 0; i < FUNCTIONS; i++) say("%s%s", i ? ", " : "", functions[i].name);
    return TVM_ERROR_ARGUMENT;
  }

  /* The inputs' shapes may lie in the last run's frame, so this one starts out apart from it. */
  int64_t frame[FRAME_WORDS] = {0}, *first_output = frame;
  TVMStatus status = check_call(function, num_inputs, num_outputs);
  for (int i = 0; !status && i < num_inputs; first_output += Slot_SHAPE + function->inputs[i++].ndim)
    status = set_input(first_output, function->inputs + i, inputs + i);
  if (status) return status;
  int64_t *slot = first_output;
  for (int i = 0; i < num_outputs; slot += Slot_SHAPE + function->outputs[i++].ndim) {
    if (is_read(memory[i].current, inputs, num_inputs))
      memory[i] = (Output){memory[i].spare, memory[i].current};
    slot[Slot_DATA] = memory[i].current.data;
    slot[Slot_CAPACITY] = memory[i].current.capacity;
  }
  memcpy(context->frame, frame, sizeof frame);

  Entry *entry = context->level->entries[function - functions];
  int32_t failed = entry(context->words, context->frame);
  while (failed == PAUSED) failed = entry(context->words, NULL);

  slot = context->frame + (first_output - frame);
  for (int i = 0; i < num_outputs; slot += Slot_SHAPE + function->outputs[i++].ndim) {
    const TVMTensorInfo *info = function->outputs + i;
    if (slot[Slot_DATA] != memory[i].current.data) free((void *)memory[i].current.data);
    memory[i].current = (Block){slot[Slot_DATA], slot[Slot_CAPACITY]};
    if (!failed)
      outputs[i] = (DLTensor){(void *)slot[Slot_DATA], {kDLCPU, 0}, info->ndim, info->dtype,
                              slot + Slot_SHAPE,       NULL,        0};
  }
  return failed ? run_error(context) : TVM_OK;
}

/* There is no Python here for `tir.call_packed` to call, so the kernel reports a failure. */
int32_t tvm_call_packed(void *context, const char *description, int64_t *arguments) { return 1; }

EXPORTED const TVMModel *tvm_model(void) {
  static const TVMModel model = {
      TVM_INTERFACE_VERSION, FUNCTIONS, functions, create, run, destroy, last_error, target};
  return &model;
}
