/* What the interface asks of the CPU and the operating system, as system.py does for Python. */
#include "library.h"

#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#ifdef __x86_64__
#include <cpuid.h>

enum { EAX, EBX, ECX, EDX };
enum { OSXSAVE = 1 << 27, YMM = 0x06, ZMM = 0xe6 }; /* The registers that the kernel has to save. */

static const struct {
  const char *name;
  unsigned leaf, subleaf, word, bit, state;
} FEATURES[] = {
    {"sse3", 1, 0, ECX, 0, 0},          {"ssse3", 1, 0, ECX, 9, 0},
    {"sse4.1", 1, 0, ECX, 19, 0},       {"sse4.2", 1, 0, ECX, 20, 0},
    {"popcnt", 1, 0, ECX, 23, 0},       {"cx16", 1, 0, ECX, 13, 0},
    {"avx", 1, 0, ECX, 28, YMM},        {"avx2", 7, 0, EBX, 5, YMM},
    {"fma", 1, 0, ECX, 12, YMM},        {"f16c", 1, 0, ECX, 29, YMM},
    {"bmi", 7, 0, EBX, 3, 0},           {"bmi2", 7, 0, EBX, 8, 0},
    {"movbe", 1, 0, ECX, 22, 0},        {"lzcnt", 0x80000001, 0, ECX, 5, 0},
    {"avx512f", 7, 0, EBX, 16, ZMM},    {"avx512dq", 7, 0, EBX, 17, ZMM},
    {"avx512cd", 7, 0, EBX, 28, ZMM},   {"avx512bw", 7, 0, EBX, 30, ZMM},
    {"avx512vl", 7, 0, EBX, 31, ZMM},   {"avxvnni", 7, 1, EAX, 4, YMM},
    {"avx512vnni", 7, 0, ECX, 11, ZMM},
};

bool cpu_has(const char *feature) {
  unsigned r[4], saved = 0;
  __cpuid(1, r[EAX], r[EBX], r[ECX], r[EDX]);
  if (r[ECX] & OSXSAVE) __asm__ volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
  for (size_t i = 0; i < COUNT(FEATURES); i++)
    if (!strcmp(FEATURES[i].name, feature))
      return __get_cpuid_count(FEATURES[i].leaf, FEATURES[i].subleaf, r, r + 1, r + 2, r + 3) &&
             (r[FEATURES[i].word] >> FEATURES[i].bit & 1) && !(FEATURES[i].state & ~saved);
  return false;
}
#else
bool cpu_has(const char *feature) { return !strcmp(feature, "neon"); }
#endif

/* The first or second number in a control group's file, or 0. */
static long group_number(const char *controller, const char *group, const char *name, int which) {
  char path[4200];
  long numbers[2] = {0, 0};
  snprintf(path, sizeof path, "/sys/fs/cgroup%s%s/%s", controller, group, name);
  FILE *file = fopen(path, "re");
  if (!file) return 0;
  int count = fscanf(file, "%ld %ld", numbers, numbers + 1);
  fclose(file);
  return which < count ? numbers[which] : 0;
}

static long within(long cores, long quota, long period) {
  return quota > 0 && period > 0 && quota / period < cores ? (quota + period - 1) / period : cores;
}

/* As many as the affinity mask allows, and the quotas of the control group and those above it. */
int allowed_cores(void) {
  cpu_set_t mask;
  long cores = sched_getaffinity(0, sizeof mask, &mask) ? MAX_THREADS : CPU_COUNT(&mask);
  char line[4096], group[4096];
  FILE *groups = fopen("/proc/self/cgroup", "re");
  while (groups && fgets(line, sizeof line, groups)) {
    char *end = strchr(line, '/');
    if (!end || sscanf(end, "%4095[^\n]", group) != 1) continue;
    do {
      cores = within(cores, group_number("", group, "cpu.max", 0),
                     group_number("", group, "cpu.max", 1));
      cores = within(cores, group_number("/cpu", group, "cpu.cfs_quota_us", 0),
                     group_number("/cpu", group, "cpu.cfs_period_us", 0));
      if ((end = strrchr(group, '/'))) *end = 0;
    } while (end);
  }
  if (groups) fclose(groups);
  return cores;
}
