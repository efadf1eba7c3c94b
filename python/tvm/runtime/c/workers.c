/* The library's thread pool. The model's own code starts and feeds the workers, and they never
 * return. Here they are made to leave before the library is unloaded. */
#include "library.h"

#include <pthread.h>
#include <semaphore.h>
#include <setjmp.h>
#include <string.h>

typedef struct {
  pthread_t thread;
  void *(*work)(void *);
  jmp_buf way_out;
} Worker;

static _Alignas(ALIGNMENT) int64_t pool[Pool_RANGES + LINE * MAX_THREADS];
static Worker workers[MAX_THREADS];
static int started; /* Only the holder of Pool_BUSY changes it. */

int64_t *shared_pool(int size) {
  int64_t unset = 0;
  __atomic_compare_exchange_n(pool + Pool_SIZE, &unset, size, false, __ATOMIC_SEQ_CST,
                              __ATOMIC_SEQ_CST);
  return pool;
}

static void *enter(void *address) {
  Worker *worker = address;
  if (!setjmp(worker->way_out)) worker->work(pool);
  return NULL;
}

/* The linker's --wrap sends the model's calls of pthread_create here. */
int __real_pthread_create(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);
int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *options, void *(*work)(void *),
                          void *argument) {
  if (argument != pool) return __real_pthread_create(thread, options, work, argument);
  Worker *worker = workers + started;
  worker->work = work;
  int status = __real_pthread_create(&worker->thread, options, enter, worker);
  started += !status;
  return status;
}

/* Neither pthread_exit nor a thread-local variable: both can wait for the lock that dlclose holds. */
static void leave(void) {
  for (Worker *worker = workers;; worker++)
    if (pthread_equal(worker->thread, pthread_self())) longjmp(worker->way_out, 1);
}

/* Posts a last job, which is to leave. A busy pool means that the process exits during a run. */
__attribute__((destructor)) static void stop_workers(void) {
  if (__atomic_exchange_n(pool + Pool_BUSY, 1, __ATOMIC_SEQ_CST)) return;
  pool[Pool_FUNCTION] = (int64_t)leave;
  pool[Pool_CHUNK] = 1;
  pool[Pool_RANGES] = 0;
  pool[Pool_RANGES + 1] = started;
  __atomic_add_fetch(pool + Pool_JOB, 1, __ATOMIC_SEQ_CST);
  for (int i = 0; i < started; i++) sem_post((sem_t *)(pool + Pool_SEMAPHORE));
  for (int i = 0; i < started; i++) pthread_join(workers[i].thread, NULL);
}

/* A child has no workers: it starts its own on its first run. */
static void forget_workers(void) {
  memset(pool + Pool_SIZE + 1, 0, 8 * (Pool_RANGES - Pool_SIZE - 1));
  started = 0;
}

__attribute__((constructor)) static void watch_forks(void) {
  pthread_atfork(NULL, NULL, forget_workers);
}
