/* With no argument it prints its pid and sleeps. With that pid it traces the first and never collects it,
   so that the first outlives SIGKILL until its tracer is gone. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <unistd.h>

int main(int count, char **words) {
    if (count == 1) {
        prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
        printf("%d\n", getpid());
    } else if (ptrace(PTRACE_SEIZE, atoi(words[1]), NULL, NULL) == 0) {
        puts("traced");
    } else {
        perror("ptrace");
        return 1;
    }
    fflush(stdout);
    return pause();
}
