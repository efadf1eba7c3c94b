/* What the parts of a library's C interface share. c_interface.py writes abi.h and model.c. */
#define _GNU_SOURCE
#include <stdbool.h>
#include <stddef.h>

#include "abi.h"
#include "tvm_relay.h"

#define EXPORTED __attribute__((visibility("default")))
#define COUNT(array) (sizeof(array) / sizeof *(array))

typedef int32_t Entry(int64_t *context, int64_t *frame);

/* The model, compiled for one set of CPU features. Lists of texts end with NULL. */
typedef struct {
  const char *target;
  const char *const *features;
  const char *const *steps;
  Entry *const *entries;
  const char *constants;
} Level;

/* model.c. The fastest level comes first. */
extern const Level levels[LEVELS];
extern const TVMFunctionInfo functions[FUNCTIONS];
extern const char *const refusal; /* Why C cannot run this library, or NULL. */

/* system.c */
bool cpu_has(const char *feature);
int allowed_cores(void);

/* workers.c. The size counts only in the first call. */
int64_t *shared_pool(int size);
