/* Preloaded into the controller, so that its disk is as slow as one across a network. */
#include <sys/syscall.h>
#include <unistd.h>

int fsync(int file) {
    usleep(MICROSECONDS);
    return syscall(SYS_fsync, file);
}

int fdatasync(int file) {
    usleep(MICROSECONDS);
    return syscall(SYS_fdatasync, file);
}
