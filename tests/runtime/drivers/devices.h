/* What the two stand-in driver libraries share: three devices, of which the last has no shared memory. */
#include <stdlib.h>

typedef struct { int device; } Module;

/* `sizes` is the grid, the block, and the bytes of shared memory. */
typedef void (*Listener)(void *function, int device, const unsigned *sizes, void *stream, void **parameters);

static Listener listener;
static _Thread_local int current = -1; /* a new thread has no context */

void stand_in_listen(Listener function) { listener = function; }
void stand_in_set_device(int device) { current = device; }

static int shared_bytes(int device, int most) { return device == 2 ? 0 : most; }

static void *load_on(int device) {
  Module *module = malloc(sizeof *module);
  module->device = device;
  return module;
}

/* As on a GPU, a function runs only on the device that loaded it. */
static int launch_on(int device, void *function, const unsigned *sizes, void *stream, void **parameters) {
  if (((Module *)function)->device != device) return 0;
  listener(function, device, sizes, stream, parameters);
  return 1;
}
