/* How Python and XLA call a generated program. This follows its text in the same file. */

#include <pthread.h>
#include <stdlib.h>

#include "xla/ffi/api/c_api.h"

#define EXPORTED __attribute__((visibility("default")))

/* XLA takes subnormal numbers to be 0, and they are slow. This returns the former mode. */
static uint64_t set_mode(uint64_t mode, int flushes) {
  uint64_t former = 0;
#if defined(__x86_64__)
  former = __builtin_ia32_stmxcsr();
  __builtin_ia32_ldmxcsr(flushes ? former | 0x8040 : mode);
#elif defined(__aarch64__)
  __asm__ volatile("mrs %0, fpcr" : "=r"(former));
  __asm__ volatile("msr fpcr, %0" : : "r"(flushes ? former | 1 << 24 : mode));
#endif
  return former;
}

/* Through a volatile pointer, so that no arithmetic is moved across the change of mode. */
static void call(void (*volatile stage)(work *, void *const *), work *w, void *const *at) {
  const uint64_t mode = set_mode(0, 1);
  stage(w, at);
  set_mode(mode, 0);
}

/* For Python, whose table has the workspace first and then the arrays. */
EXPORTED const size_t tvjax_work_size = sizeof(work);
EXPORTED void tvjax_setup(void *const *table) { call(setup, table[0], table + 1); }
EXPORTED void tvjax_run(void *const *table) { call(run, table[0], table + 1); }

/* For XLA. The first operand has the numbers of threads, lanes and levels of vmap. Then, for
   each level from the innermost, it has its length and the bytes by which it moves each array. */
typedef struct {
  const int64_t *layout;
  char *starts[ARRAYS + 1];
  int64_t next, chunk;
} batch;

static void run_lane(const batch *job, work *w, int64_t lane) {
  char *at[ARRAYS + 1];
  const int64_t *level = job->layout + 3;
  memcpy(at, job->starts, sizeof at);
  for (int64_t left = job->layout[2]; left--; lane /= level[0], level += 1 + ARRAYS)
    for (int i = 0; i < ARRAYS; i++) at[i] += lane % level[0] * level[1 + i];
  call(run, w, (void *const *)at);
}

static void run_lanes(batch *job, work *w) {
  const int64_t lanes = job->layout[1];
  for (int64_t lane; (lane = __atomic_fetch_add(&job->next, job->chunk, __ATOMIC_RELAXED)) < lanes;)
    for (const int64_t end = lane + job->chunk; lane < end && lane < lanes; lane++)
      run_lane(job, w, lane);
}

static work *new_work(void) {
  void *w;
  return posix_memalign(&w, 64, sizeof(work)) ? NULL : w;
}

static void *help(void *job) {
  work *w = new_work();
  if (w) run_lanes(job, w);
  free(w);
  return NULL;
}

static void run_batch(batch *job, work *w) {
  const int64_t threads = job->layout[0];
  pthread_t helpers[threads];
  int count = 0;
  job->chunk = 1 + job->layout[1] / (16 * threads);
  while (count + 1 < threads && !pthread_create(helpers + count, NULL, help, job)) count++;
  run_lanes(job, w);
  while (count--) pthread_join(helpers[count], NULL);
}

EXPORTED XLA_FFI_Error *tvjax_handle(XLA_FFI_CallFrame *frame) {
  if (frame->extension_start && frame->extension_start->type == XLA_FFI_Extension_Metadata) {
    XLA_FFI_Metadata *about = ((XLA_FFI_Metadata_Extension *)frame->extension_start)->metadata;
    about->api_version.major_version = XLA_FFI_API_MAJOR;
    about->api_version.minor_version = XLA_FFI_API_MINOR;
    about->traits = 0;
    about->state_type_id.type_id = 0;
    return NULL;
  }
  work *w = new_work();
  if (!w) {
    XLA_FFI_Error_Create_Args error = {XLA_FFI_Error_Create_Args_STRUCT_SIZE, NULL,
                                       "out of memory", XLA_FFI_Error_Code_RESOURCE_EXHAUSTED};
    return frame->api->XLA_FFI_Error_Create(&error);
  }
  XLA_FFI_Buffer **inputs = (XLA_FFI_Buffer **)frame->args.args;
  XLA_FFI_Buffer **outputs = (XLA_FFI_Buffer **)frame->rets.rets;
  batch job = {inputs[0]->data};
  for (int i = 0, given = frame->args.size - 1; i < ARRAYS; i++)
    job.starts[i] = (i < given ? inputs[i + 1] : outputs[i - given])->data;
  run_batch(&job, w);
  free(w);
  return NULL;
}
