// A user of tvm_relay.h: `client SCENARIO LIBRARY` prints what the test compares.
// The library has `main(x: float32[?, 32], n: int32)`, which doubles x n times, and other functions.
#include <dirent.h>
#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cassert>
#include <cstdio>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "tvm_relay.h"

const DLDataType FLOAT = {kDLFloat, 32, 1}, INT = {kDLInt, 32, 1};
const char *path;
void *library;
const TVMModel *model;

void load() {
  assert((library = dlopen(path, RTLD_NOW)));
  model = reinterpret_cast<decltype(&tvm_model)>(dlsym(library, "tvm_model"))();
  assert(model->version == TVM_INTERFACE_VERSION);
}

int thread_count() {
  int count = 0;
  DIR *tasks = opendir("/proc/self/task");
  while (dirent *task = readdir(tasks)) count += task->d_name[0] != '.';
  closedir(tasks);
  return count;
}

struct Call {
  TVMContext *context;
  std::vector<float> x;
  int64_t shape[2];
  int32_t n = 3;
  DLTensor in[2], out;

  explicit Call(int64_t rows) {
    assert(model->create(&context) == TVM_OK);
    resize(rows);
  }
  ~Call() { model->destroy(context); }
  void resize(int64_t rows) {
    x.resize(rows * 32), shape[0] = rows, shape[1] = 32;
    for (size_t i = 0; i < x.size(); i++) x[i] = i % 101;
    in[0] = {x.data(), {kDLCPU, 0}, 2, FLOAT, shape, nullptr, 0};
    in[1] = {&n, {kDLCPU, 0}, 0, INT, nullptr, nullptr, 0};
  }
  TVMStatus run(const char *name = "main", int count = 2) {
    return model->run(context, name, in, count, &out, 1);
  }
  void expect(float factor) {
    assert(out.ndim == 2 && out.shape[0] == shape[0] && out.shape[1] == 32);
    for (size_t i = 0; i < x.size(); i++) assert(static_cast<float *>(out.data)[i] == x[i] * factor);
  }
  void check() { assert(run() == TVM_OK), expect(8); }
};

const int LARGE = 20000;  // Enough for the pool to share.

void sizes() {
  Call call(0);
  for (int rows : {0, 1, 700, 3, LARGE, 0, 5}) call.resize(rows), call.check();
}

// "upend" reverses the rows, which cannot be done in place.
void feedback() {
  Call call(50);
  for (int turn = 0; turn < 4; turn++) assert(call.run("upend", 1) == TVM_OK), call.in[0] = call.out;
  call.expect(1);
}

void errors() {
  Call call(4);
  auto report = [&](TVMStatus status) {
    printf("%d %s\n", status, model->last_error());
    call.resize(4), call.check();
  };
  int64_t columns_first[] = {1, 4}, rows_first[] = {32, 1};
  report(model->create(nullptr));
  report(model->run(nullptr, "main", call.in, 2, &call.out, 1));
  report(call.run("absent"));
  report(call.run("main", 1));
  call.shape[1] = 31, report(call.run());
  call.shape[0] = -4, report(call.run());
  call.in[0].dtype = INT, report(call.run());
  call.shape[0] = 1LL << 60, report(call.run());
  call.in[0].strides = columns_first, report(call.run());
  call.in[0].byte_offset = 2, report(call.run());
  call.in[0].device.device_type = kDLCUDA, report(call.run());
  call.in[0].data = nullptr, report(call.run());
  report(call.run("head", 1));
  call.shape[0] = 3, report(call.run("pairs", 1));
  call.in[0].strides = rows_first, call.check();
}

void threads() {
  std::vector<std::thread> all;
  for (int i = 0; i < 4; i++)
    all.emplace_back([i] {
      Call call(LARGE + i);
      for (int turn = 0; turn < 5; turn++) call.check();
    });
  for (std::thread &each : all) each.join();
}

// With workers that have hardly started, that spin, and that sleep.
void unloading() {
  int before = thread_count();
  for (int turn = 0; turn < 12; turn++) {
    Call(LARGE).check();
    assert(thread_count() >= before + 2);
    usleep(turn % 2 * 20000);
    assert(!dlclose(library) && !dlopen(path, RTLD_NOW | RTLD_NOLOAD));
    while (thread_count() > before) usleep(1000);  // A joined thread stays listed for a moment.
    load();
  }
}

void forking() {
  Call call(LARGE);
  call.check();
  if (pid_t child = fork()) {
    int status;
    assert(waitpid(child, &status, 0) == child && status == 0);
  } else {
    call.check();
    _exit(thread_count() != 3 || dlclose(library));
  }
}

int main(int, char **argv) {
  std::map<std::string, void (*)()> scenarios = {
      {"sizes", sizes},     {"feedback", feedback},   {"errors", errors},
      {"threads", threads}, {"unloading", unloading}, {"forking", forking}};
  path = argv[2];
  load();
  scenarios.at(argv[1])();
  puts("done");
  return dlclose(library);
}
