// Preloaded into PostgreSQL, this adds a pause to each fsync and fdatasync. The file that
// SLOWFSYNC_FILE names holds the pause in microseconds, and may change while the server runs.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static const volatile uint32_t *micros;
static int (*real_fsync)(int), (*real_fdatasync)(int);

__attribute__((constructor)) static void start(void) {
	real_fsync = dlsym(RTLD_NEXT, "fsync");
	real_fdatasync = dlsym(RTLD_NEXT, "fdatasync");
	const char *path = getenv("SLOWFSYNC_FILE");
	int fd = path ? open(path, O_RDONLY) : -1;
	if (fd < 0) return;
	void *mapped = mmap(NULL, sizeof *micros, PROT_READ, MAP_SHARED, fd, 0);
	if (mapped != MAP_FAILED) micros = mapped;
	close(fd);
}

static void linger(void) {
	uint32_t pause = micros ? *micros : 0;
	struct timespec left = {pause / 1000000, pause % 1000000 * 1000L};
	while (pause && nanosleep(&left, &left) != 0 && errno == EINTR) {}
}

int fsync(int fd) { linger(); return real_fsync(fd); }
int fdatasync(int fd) { linger(); return real_fdatasync(fd); }
