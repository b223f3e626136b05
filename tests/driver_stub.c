// In place of libcuda: it answers as a card with compute capability 8.0, and prints what it is asked to launch.
#include <stdio.h>
#include <string.h>

static int succeed() { return 0; }
static int give_handle(void **handle) { return *handle = (void *)8, 0; }
static int give_device(int *device, int ordinal) { return *device = ordinal, 0; }
static int load(void **module, const char *image) { return printf("load %.3s\n", image + 1), give_handle(module); }
static int set(void *function, int attribute, int value) { return printf("attribute %d = %d\n", attribute, value), 0; }

// The numbers are those of cuda.h.
static int attribute(int *value, int number) {
  const int known[][2] = {{75, 8}, {76, 0}, {16, 108}, {39, 2048}, {106, 32}, {82, 65536}, {81, 167936}, {97, 166912}};
  for (int i = 0; i < 8; i++) if (known[i][0] == number) return *value = known[i][1], 0;
  return 1;
}

static int launch(void *function, int x, int y, int z, int threads, int ty, int tz, int shared, void *stream, void **args) {
  printf("launch %d %d %d, %d %d %d, %d: %g %g %d\n", x, y, z, threads, ty, tz, shared, (*(float **)args[0])[1],
         (*(float **)args[1])[0], *(int *)args[2]);
  return fflush(stdout), x > 99 ? 701 : 0;
}

int cuGetProcAddress_v2(const char *name, void **found) {
  const struct { const char *name; void *function; } own[] = {
      {"cuDeviceGet", give_device}, {"cuDevicePrimaryCtxRetain", give_handle}, {"cuDeviceGetAttribute", attribute},
      {"cuModuleLoadData", load}, {"cuModuleGetFunction", give_handle}, {"cuFuncSetAttribute", set}, {"cuLaunchKernel", launch}};
  *found = succeed;
  for (int i = 0; i < 7; i++) if (!strcmp(name, own[i].name)) *found = own[i].function;
  return 0;
}
