/* A stand-in for libcuda.so.1, with only the calls that the probe cannot do without.
 *
 * A job gives it work through the standin_ functions. The work goes to $STANDIN/work, where NVML's stand-in sees it.
 * A call that would harm a real job goes to $STANDIN/harm.
 */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { OK, NOT_INITIALIZED = 3, INVALID_DEVICE = 101, INVALID_CONTEXT = 201, NOT_READY = 600, RELAXED = 2, DEVICES = 2 };

static struct Context { int is_active; volatile double busy_until_s[2]; } contexts[DEVICES]; /* default, side stream */
static pid_t owner;
static int is_torn_down;
static __thread struct Context *current;
static __thread int capture_mode;

static double now_s(void) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  return now.tv_sec + now.tv_nsec / 1e9;
}

static FILE *appending(const char *name) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%s", getenv("STANDIN"), name);
  return fopen(path, "a");
}

static int harm(const char *what) {
  FILE *file = appending("harm");
  fprintf(file, "%s\n", what);
  fclose(file);
  return NOT_INITIALIZED;
}

static int state(void) {
  if (is_torn_down) return harm("a call while the process exits");
  return !owner ? NOT_INITIALIZED : owner == getpid() ? OK : harm("a call in a fork");
}

__attribute__((destructor)) static void tear_down(void) { is_torn_down = 1; }

void standin_use(int device) {
  owner = getpid();
  contexts[device].is_active = 1;
}

void standin_launch(int device, int stream, int ms) {
  const char *visible = getenv("CUDA_VISIBLE_DEVICES");
  volatile double *until_s = &contexts[device].busy_until_s[stream];
  double from_s = *until_s > now_s() ? *until_s : now_s();
  *until_s = from_s + ms / 1e3;
  FILE *file = appending("work");
  fprintf(file, "%d %f %f\n", visible ? atoi(visible) : device, from_s, *until_s);
  fclose(file);
}

void standin_synchronize(int device, int stream, int leaving_ms) {
  double left_s = contexts[device].busy_until_s[stream] - now_s() - leaving_ms / 1e3;
  if (left_s > 0) usleep(left_s * 1e6);
}

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *is_active) {
  if (state()) return NOT_INITIALIZED;
  if (device >= DEVICES) return INVALID_DEVICE;
  *is_active = contexts[device].is_active;
  return OK;
}

int cuDevicePrimaryCtxRetain(struct Context **context, int device) {
  if (state()) return NOT_INITIALIZED;
  *context = &contexts[device];
  return contexts[device].is_active ? OK : harm("a new context");
}

int cuCtxSetCurrent(struct Context *context) { current = context; return state(); }

int cuThreadExchangeStreamCaptureMode(int *mode) {
  int before = capture_mode;
  capture_mode = *mode;
  *mode = before;
  return state();
}

int cuStreamQuery(void *stream) {
  if (capture_mode != RELAXED) return harm("a query that would break a graph capture");
  return state() ?: !current ? INVALID_CONTEXT : now_s() < current->busy_until_s[0] ? NOT_READY : OK;
}
