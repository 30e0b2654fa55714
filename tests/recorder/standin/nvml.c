/* A scripted stand-in for libnvidia-ml.so.1. Every reading is invented.
 *
 * The folder $STANDIN holds these files:
 *   script      lines of "GPU KEY FROM_S VALUE". A key that a GPU lacks is not supported.
 *   processes   lines of "GPU INSTANCE PID MIB UTIL", read at every call, so that a job can add itself.
 *   slow_calls  a line "GPU NAME" for each call that takes a real driver over a millisecond, written here.
 *   work        lines of "GPU FROM_S TO_S" in Unix time, from cuda.c. They give the utilization of a GPU with a `window`.
 * Built with -DOLD_DRIVER, it lacks the functions that a driver of 2020 lacks.
 */
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

typedef unsigned int uint;
typedef unsigned long long u64;
enum { OK, INVALID = 2, UNSUPPORTED, NOT_FOUND = 6, TOO_SMALL, LOST = 15, WRONG_VERSION = 25 };
enum { MOST_GPUS = 8, MOST_STEPS = 8, MOST_INSTANCES = 7, MOST_PROCESSES = 32, BUFFERED = 120, STEP_US = 20000 };

#define KEYS(X) X(model) X(util) X(mem_util) X(clock) X(max_clock) X(power) X(idle_power) X(limit) X(temp) X(used) \
  X(total) X(events) X(period) X(duty) X(gpm) X(sm) X(tensor) X(dram) X(mig) X(pcie) X(buffered_power) X(energy) \
  X(process_util) X(open_error) X(init_error) X(lost) X(crash) X(hang) X(delay) X(xid) X(driver) X(gpm_refresh) \
  X(margin) X(window)
#define AS_ENUM(name) K_##name,
#define AS_TEXT(name) #name,
enum key { KEYS(AS_ENUM) KEY_COUNT };
static const char *KEY_NAMES[] = {KEYS(AS_TEXT)};
static const char *MODELS[] = {"Tesla T4", "NVIDIA A100-SXM4-40GB", "NVIDIA H100 80GB HBM3"};

typedef struct { int count; double from_s[MOST_STEPS], value[MOST_STEPS]; } Steps;
typedef struct { int gpu, instance; } Device; /* instance 0 is the whole GPU */
typedef struct { Device *device; double at_s; } GpmSample;
typedef union { double d; uint ui; u64 ull; } Value;
typedef struct { int gpu, instance; uint pid, mib, util; } Process;

static Steps script[MOST_GPUS][KEY_COUNT];
static Device devices[MOST_GPUS][MOST_INSTANCES + 1];
static struct { double until_s, joules, capped_s; } totals[MOST_GPUS];
static int gpu_count;
static u64 start_us;

static u64 now_us(void) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  return now.tv_sec * 1000000ULL + now.tv_nsec / 1000;
}
static double now_s(void) { return (now_us() - start_us) / 1e6; }

static FILE *open_in_folder(const char *name, const char *mode) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%s", getenv("STANDIN"), name);
  return fopen(path, mode);
}

static void count_slow_call(Device *device, const char *name) {
  FILE *file = open_in_folder("slow_calls", "a");
  if (file) fprintf(file, "%d %s\n", device->gpu, name), fclose(file);
}

static double scripted(int gpu, enum key key, double at_s) {
  Steps *steps = &script[gpu][key];
  double value = NAN;
  for (int i = 0; i < steps->count && steps->from_s[i] <= at_s; i++) value = steps->value[i];
  return value;
}

/* The work in the last whole window, as a driver reports it. */
static double worked_pct(int gpu, double at_s, double window_s) {
  double end_s = start_us / 1e6 + floor(at_s / window_s + 1e-6) * window_s, busy_s = 0, from_s, to_s;
  FILE *file = open_in_folder("work", "r");
  for (int own; file && fscanf(file, "%d %lf %lf", &own, &from_s, &to_s) == 3;)
    if (own == gpu) busy_s += fmax(0, fmin(to_s, end_s) - fmax(from_s, end_s - window_s));
  if (file) fclose(file);
  return round(fmin(100, 100 * busy_s / window_s));
}

/* The scripted value, except in the idle part of each period. */
static double value_at(int gpu, enum key key, double at_s) {
  double value = scripted(gpu, key, at_s), period_s = scripted(gpu, K_period, at_s);
  if (key == K_util && scripted(gpu, K_window, at_s) > 0) return worked_pct(gpu, at_s, scripted(gpu, K_window, at_s));
  if (isnan(value) || !(period_s > 0) || fmod(at_s, period_s) < period_s * scripted(gpu, K_duty, at_s)) return value;
  if (key == K_power) return scripted(gpu, K_idle_power, at_s);
  return key == K_util || key == K_mem_util || key == K_sm || key == K_tensor || key == K_dram ? 0 : value;
}
static double value_now(Device *device, enum key key) { return value_at(device->gpu, key, now_s()); }

static int health(Device *device) {
  if (value_now(device, K_crash) > 0) raise(SIGKILL);
  while (value_now(device, K_hang) > 0) usleep(10000);
  return value_now(device, K_lost) > 0 ? LOST : OK;
}
#define ALIVE(device) if (health(device)) return LOST
#define NEEDS(device, key) ALIVE(device); if (isnan(value_now(device, key))) return UNSUPPORTED

static int answer(Device *device, enum key key, double scale, uint *out) {
  NEEDS(device, key);
  *out = value_now(device, key) * scale;
  return OK;
}

static void add_up(int gpu) {
  for (double end_s = now_s(); totals[gpu].until_s + 0.02 <= end_s; totals[gpu].until_s += 0.02) {
    totals[gpu].joules += 0.02 * value_at(gpu, K_power, totals[gpu].until_s);
    totals[gpu].capped_s += (u64)value_at(gpu, K_events, totals[gpu].until_s) & 4 ? 0.02 : 0;
  }
}
static u64 capped_ns(int gpu) { add_up(gpu); return (100 + totals[gpu].capped_s) * 1e9; }

int nvmlInitWithFlags(uint flags) {
  FILE *file = open_in_folder("script", "r");
  char name[32];
  int gpu;
  double from_s, value;
  if (!file) return 9;
  memset(script, 0, sizeof script);
  while (fscanf(file, "%d %31s %lf %lf", &gpu, name, &from_s, &value) == 4) {
    int key = 0;
    while (key < KEY_COUNT && strcmp(name, KEY_NAMES[key])) key++;
    if (key == KEY_COUNT || gpu >= MOST_GPUS || script[gpu][key].count == MOST_STEPS) abort();
    Steps *steps = &script[gpu][key];
    steps->from_s[steps->count] = from_s;
    steps->value[steps->count++] = value;
    if (gpu >= gpu_count) gpu_count = gpu + 1;
  }
  fclose(file);
  for (gpu = 0; gpu < gpu_count; gpu++)
    for (int instance = 0; instance <= MOST_INSTANCES; instance++) devices[gpu][instance] = (Device){gpu, instance};
  start_us = now_us();
  return scripted(0, K_init_error, 0) > 0 ? scripted(0, K_init_error, 0) : OK;
}
int nvmlShutdown(void) { return OK; }
int nvmlDeviceGetCount_v2(uint *count) { *count = gpu_count; return OK; }
int nvmlDeviceGetHandleByIndex_v2(uint index, Device **device) {
  if (index >= (uint)gpu_count) return INVALID;
  *device = &devices[index][0];
  return scripted(index, K_open_error, 0) > 0 ? scripted(index, K_open_error, 0) : OK;
}
int nvmlDeviceGetName(Device *device, char *name, uint size) {
  snprintf(name, size, "%s%s", MODELS[(int)value_now(device, K_model)], device->instance ? " MIG 3g.20gb" : "");
  return OK;
}
int nvmlDeviceGetUUID(Device *device, char *uuid, uint size) {
  const char *kind = device->instance ? "MIG" : "GPU";
  snprintf(uuid, size, "%s-%07d%d-aaaa-4bbb-8ccc-000000000000", kind, device->gpu + 1, device->instance);
  return OK;
}

int nvmlDeviceGetUtilizationRates(Device *device, uint rates[2]) {
  if (value_now(device, K_delay) > 0) usleep(value_now(device, K_delay) * 1e6);
  return answer(device, K_util, 1, &rates[0]) ?: answer(device, K_mem_util, 1, &rates[1]);
}
int nvmlDeviceGetMaxClockInfo(Device *device, uint type, uint *mhz) {
  return type == 2 ? (*mhz = 5001, health(device)) : answer(device, K_max_clock, 1, mhz);
}
int nvmlDeviceGetClockInfo(Device *device, uint type, uint *mhz) {
  return type == 2 ? (*mhz = 5001, health(device)) : answer(device, K_clock, 1, mhz);
}
int nvmlDeviceGetApplicationsClock(Device *d, uint type, uint *mhz) { return nvmlDeviceGetMaxClockInfo(d, type, mhz); }
int nvmlDeviceGetPowerUsage(Device *device, uint *mw) { return answer(device, K_power, 1000, mw); }
int nvmlDeviceGetEnforcedPowerLimit(Device *device, uint *mw) { return answer(device, K_limit, 1000, mw); }
int nvmlDeviceGetPowerManagementDefaultLimit(Device *device, uint *mw) { return answer(device, K_limit, 1000, mw); }
int nvmlDeviceGetTemperature(Device *device, uint sensor, uint *c) { return answer(device, K_temp, 1, c); }
int nvmlDeviceGetTemperatureThreshold(Device *device, uint type, uint *c) {
  *c = 93;
  return isnan(value_now(device, K_margin)) ? health(device) : UNSUPPORTED;
}
int nvmlDeviceGetEncoderUtilization(Device *device, uint *pct, uint *us) { *pct = 0; return health(device); }
int nvmlDeviceGetDecoderUtilization(Device *device, uint *pct, uint *us) { *pct = 0; return health(device); }
int nvmlDeviceGetCurrPcieLinkGeneration(Device *device, uint *gen) { *gen = 3; return health(device); }
int nvmlDeviceGetCurrPcieLinkWidth(Device *device, uint *lanes) { *lanes = 16; return health(device); }
int nvmlDeviceGetTotalEccErrors(Device *device, uint type, uint counter, u64 *n) { *n = 0; return health(device); }
int nvmlDeviceGetPcieThroughput(Device *device, uint counter, uint *kb_s) {
  count_slow_call(device, "pcie");
  usleep(STEP_US);
  return answer(device, K_pcie, counter ? 1000 : 100, kb_s);
}
int nvmlDeviceGetCurrentClocksThrottleReasons(Device *device, u64 *bits) {
  NEEDS(device, K_events);
  *bits = value_now(device, K_events);
  return OK;
}
int nvmlDeviceGetTotalEnergyConsumption(Device *device, u64 *mj) {
  NEEDS(device, K_energy);
  add_up(device->gpu);
  *mj = (value_now(device, K_energy) + totals[device->gpu].joules) * 1000;
  return OK;
}
int nvmlDeviceGetViolationStatus(Device *device, uint policy, u64 times[2]) {
  NEEDS(device, K_events);
  times[0] = now_us();
  times[1] = policy == 0 ? capped_ns(device->gpu) : 0;
  return OK;
}
int nvmlDeviceGetMemoryInfo(Device *device, u64 bytes[3]) {
  NEEDS(device, K_total);
  bytes[0] = (u64)value_now(device, K_total) << (device->instance ? 19 : 20);
  bytes[2] = (u64)(value_now(device, K_used) + 400) << 20; /* with the driver's reservation */
  bytes[1] = bytes[0] - bytes[2];
  return OK;
}

typedef struct { u64 stamp_us; Value value; } Sample;
int nvmlDeviceGetSamples(Device *device, uint type, u64 seen_us, uint *value_type, uint *count, Sample *samples) {
  enum key key = type == 1 ? K_util : type == 2 ? K_mem_util : K_power;
  NEEDS(device, key);
  if (key == K_power && !isnan(value_now(device, K_buffered_power))) key = K_buffered_power;
  u64 step_us = type ? 10 * STEP_US : STEP_US, newest = (now_us() - start_us) / step_us;
  uint room = *count;
  *value_type = 1;
  *count = samples ? 0 : BUFFERED;
  if (start_us + newest * step_us <= seen_us) return NOT_FOUND;
  for (u64 i = newest < BUFFERED ? 0 : newest - BUFFERED + 1; samples && i <= newest && *count < room; i++) {
    if (start_us + i * step_us <= seen_us) continue;
    Sample *sample = &samples[(*count)++];
    sample->stamp_us = start_us + i * step_us;
    sample->value.ull = 0xdeadbeefULL << 32; /* only the 32-bit member is meaningful */
    sample->value.ui = value_at(device->gpu, key, i * step_us / 1e6) * (type ? 1 : 1000);
  }
  return OK;
}

static uint processes_on(Device *device, Process *found) {
  FILE *file = open_in_folder("processes", "r");
  uint count = 0;
  Process p;
  while (file && count < MOST_PROCESSES && fscanf(file, "%d %d %u %u %u", &p.gpu, &p.instance, &p.pid, &p.mib, &p.util) == 5)
    if (p.gpu == device->gpu && p.instance == device->instance) found[count++] = p;
  if (file) fclose(file);
  return count;
}
typedef struct { uint pid; u64 bytes; uint gpu_instance, compute_instance; } ProcessInfo;
int nvmlDeviceGetComputeRunningProcesses_v2(Device *device, uint *count, ProcessInfo *infos) {
  ALIVE(device);
  Process found[MOST_PROCESSES];
  uint room = *count;
  if ((*count = processes_on(device, found)) > room) return TOO_SMALL;
  for (uint i = 0; i < *count; i++)
    infos[i] = (ProcessInfo){found[i].pid, found[i].mib ? (u64)found[i].mib << 20 : -1ULL, device->instance ?: -1, 0};
  return OK;
}
typedef struct { uint pid; u64 stamp_us; uint sm, mem, enc, dec; } ProcessSample;
int nvmlDeviceGetProcessUtilization(Device *device, ProcessSample *samples, uint *count, u64 seen_us) {
  NEEDS(device, K_process_util);
  count_slow_call(device, "processes");
  Process found[MOST_PROCESSES];
  uint listed = processes_on(device, found), room = *count;
  if (!listed) return OK; /* which nvidia-ml-py raises as an error */
  if (!samples || room < listed) return *count = MOST_PROCESSES, TOO_SMALL;
  *count = 0;
  for (uint i = 0; i < listed; i++)
    if (found[i].util) samples[(*count)++] = (ProcessSample){found[i].pid, now_us(), found[i].util, 0, 0, 0};
  return *count ? OK : NOT_FOUND;
}

#ifdef OLD_DRIVER
int nvmlSystemGetDriverVersion(char *text, uint size) { snprintf(text, size, "450.80.02"); return OK; }
#else
static double driver(void) { return isnan(scripted(0, K_driver, 0)) ? 580.82 : scripted(0, K_driver, 0); }
int nvmlSystemGetDriverVersion(char *text, uint size) { snprintf(text, size, "%.2f.06", driver()); return OK; }
int nvmlDeviceGetMarginTemperature(Device *device, uint request[2]) { return answer(device, K_margin, 1, &request[1]); }
int nvmlDeviceGetCurrentClocksEventReasons(Device *d, u64 *b) { return nvmlDeviceGetCurrentClocksThrottleReasons(d, b); }
int nvmlDeviceGetComputeRunningProcesses_v3(Device *device, uint *count, ProcessInfo *infos) {
  return nvmlDeviceGetComputeRunningProcesses_v2(device, count, infos);
}
int nvmlDeviceGetTemperatureV(Device *device, uint request[3]) {
  return request[0] == 0x100000C ? answer(device, K_temp, 1, &request[2]) : WRONG_VERSION;
}
typedef struct { uint version; u64 total, reserved, free, used; } Memory2;
int nvmlDeviceGetMemoryInfo_v2(Device *device, Memory2 *memory) {
  u64 v1[3], reserved = 400 << 20;
  int error = memory->version == 0x02000028 ? nvmlDeviceGetMemoryInfo(device, v1) : WRONG_VERSION;
  if (!error) *memory = (Memory2){memory->version, v1[0], reserved, v1[1], v1[2] - reserved};
  return error;
}

typedef struct { uint id, scope; long long stamp_us, latency_us; uint type, error; Value value; } Field;
int nvmlDeviceGetFieldValues(Device *device, int count, Field *fields) {
  ALIVE(device);
  for (Field *field = fields; field < fields + count; field++) {
    uint thermal_id = driver() > 580.8 ? 269 : 251; /* where these do not count time, they are settings */
    int is_moved = (field->id >= 251 && field->id <= 253) || (field->id >= 269 && field->id <= 271);
    int is_counter = field->id == 74 || is_moved, is_setting = is_moved && (driver() < 575 || field->id - thermal_id > 2);
    field->type = is_counter ? 3 : 1;
    field->value.ull = field->id == 74 ? capped_ns(device->gpu) : is_setting ? 9e9 : is_moved ? 1e9 : 0;
    field->error = is_counter && !isnan(value_now(device, K_events)) ? OK : UNSUPPORTED;
    if (field->id == 194 && !isnan(value_now(device, K_margin))) field->type = 5, field->value.ui = -2, field->error = OK;
    if (field->id == 186) field->error = answer(device, K_power, 1000, &field->value.ui);
  }
  return OK;
}

int nvmlDeviceGetMigMode(Device *device, uint *current, uint *pending) {
  NEEDS(device, K_mig);
  *current = *pending = value_now(device, K_mig) > 0;
  return OK;
}
int nvmlDeviceGetMaxMigDeviceCount(Device *device, uint *count) { *count = MOST_INSTANCES; return OK; }
int nvmlDeviceGetMigDeviceHandleByIndex(Device *device, uint index, Device **instance) {
  if (!(index < value_now(device, K_mig))) return NOT_FOUND;
  *instance = &devices[device->gpu][index + 1];
  return OK;
}
int nvmlDeviceGetGpuInstanceId(Device *device, uint *id) { *id = device->instance; return *id ? OK : UNSUPPORTED; }

typedef struct { uint id, error; double value; const char *names[3]; } GpmMetric;
typedef struct { uint version, count; GpmSample *first, *second; GpmMetric metrics[]; } GpmRequest;
int nvmlGpmQueryDeviceSupport(Device *device, uint support[2]) {
  support[1] = value_now(device, K_gpm) > 0;
  return support[0] == 1 ? health(device) : WRONG_VERSION;
}
int nvmlGpmSampleAlloc(GpmSample **sample) { *sample = calloc(1, sizeof **sample); return OK; }
int nvmlGpmSampleGet(Device *device, GpmSample *sample) {
  NEEDS(device, K_gpm);
  *sample = (GpmSample){device, now_s()};
  return OK;
}
int nvmlGpmMigSampleGet(Device *device, uint instance, GpmSample *sample) {
  return instance && instance <= MOST_INSTANCES ? nvmlGpmSampleGet(&devices[device->gpu][instance], sample) : INVALID;
}
/* The mean between two samples. Of a GPU's MIG instances only the first is at work. */
static double gpm_mean(GpmRequest *request, enum key key) {
  Device *device = request->first->device;
  double from_s = request->first->at_s, step_s = (request->second->at_s - from_s) / 10, sum = 0;
  for (int i = 0; i < 10; i++) sum += value_at(device->gpu, key, from_s + (i + 0.5) * step_s);
  return device->instance > 1 ? 0 : sum / 10;
}
int nvmlGpmMetricsGet(GpmRequest *request) {
  if (request->version != 1) return WRONG_VERSION;
  if (request->first->device != request->second->device || request->second->at_s - request->first->at_s <= 0.1)
    return INVALID;
  double refresh_s = value_now(request->first->device, K_gpm_refresh);
  int is_stale = refresh_s > 0 && (int)(request->first->at_s / refresh_s) == (int)(request->second->at_s / refresh_s);
  for (GpmMetric *metric = request->metrics; metric < request->metrics + request->count; metric++) {
    metric->error = metric->id >= 60 ? UNSUPPORTED : OK;
    switch (is_stale ? 0 : metric->id) {
      case 1: case 2: metric->value = gpm_mean(request, K_sm); break;
      case 3: metric->value = gpm_mean(request, K_sm) / 4; break;
      case 5: metric->value = gpm_mean(request, K_tensor); break;
      case 10: metric->value = gpm_mean(request, K_dram); break;
      case 11: metric->value = NAN; break;
      case 21: metric->value = gpm_mean(request, K_pcie); break;
      default: metric->value = 0;
    }
  }
  return OK;
}
#endif

/* A set holds one GPU, and gives an event whenever its scripted XID changes. */
typedef struct { Device *device; u64 told; } EventSet;
typedef struct { Device *device; u64 type, data; uint gpu_instance, compute_instance; } Event;

int nvmlEventSetCreate(EventSet **set) { *set = calloc(1, sizeof(EventSet)); return OK; }
int nvmlDeviceRegisterEvents(Device *device, u64 types, EventSet *set) {
  NEEDS(device, K_xid);
  set->device = device;
  return types == 8 ? OK : INVALID;
}
int nvmlEventSetWait_v2(EventSet *set, Event *event, uint timeout_ms) {
  u64 xid = value_now(set->device, K_xid);
  if (xid == set->told) return 10;
  *event = (Event){set->device, 8, set->told = xid};
  return OK;
}
