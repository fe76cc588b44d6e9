// confine HOW... -- COMMAND: runs COMMAND in poorer surroundings.
#include "workload.h"
#include <grp.h>
#include <linux/capability.h>
#include <sys/ioctl.h>
#include <sys/mount.h>

#define NOBODY 65534

static void become_nobody(int may_trace) {
    MUST(prctl(PR_SET_KEEPCAPS, may_trace));
    MUST(setgroups(0, NULL));
    MUST(setgid(NOBODY));
    MUST(setuid(NOBODY));
    if (!may_trace) return;
    unsigned set = CAP_TO_MASK(CAP_BPF) | CAP_TO_MASK(CAP_PERFMON);
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct sets[2] = {{0, 0, 0}, {set, set, set}};
    MUST(syscall(SYS_capset, &header, sets));
    MUST(prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_BPF, 0, 0));
    MUST(prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_PERFMON, 0, 0));
}

static void private_mounts(void) {
    MUST(unshare(CLONE_NEWNS));
    MUST(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
}

static void exit_with_child(void) {
    int status;
    MUST(wait(&status));
    exit(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
}

static void new_pid_namespace(void) {
    MUST(unshare(CLONE_NEWPID));
    if (MUST(fork())) exit_with_child();
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    private_mounts();
    MUST(mount("proc", "/proc", "proc", 0, NULL));
}

// Standard error becomes the controlling terminal; what it shows is copied to the old one.
static void new_terminal(void) {
    int master = MUST(posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC));
    MUST(unlockpt(master));
    MUST(ioctl(master, TIOCSWINSZ, &(struct winsize){.ws_row = 24, .ws_col = 120}));
    int terminal = MUST(open(ptsname(master), O_RDWR | O_NOCTTY | O_CLOEXEC));
    if (MUST(fork())) {
        close(terminal);
        char text[4096];
        for (long size; (size = read(master, text, sizeof text)) > 0;) MUST(write(2, text, size));
        exit_with_child();
    }
    MUST(setsid());
    MUST(ioctl(terminal, TIOCSCTTY, 0));
    MUST(dup2(terminal, 2));
}

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        const char *how = argv[i];
        unsigned long files;
        if (IS(how, "--")) {
            MUST(execvp(argv[i + 1], argv + i + 1));
        } else if (IS(how, "nobody") || IS(how, "capabilities")) {
            become_nobody(IS(how, "capabilities"));
        } else if (IS(how, "pid-namespace")) {
            new_pid_namespace();
        } else if (IS(how, "terminal")) {
            new_terminal();
        } else if (IS(how, "no-btf")) {
            private_mounts();
            MUST(mount("none", "/sys/kernel/btf", "tmpfs", 0, NULL));
        } else if (strncmp(how, "btf=", 4) == 0) {
            private_mounts();
            MUST(mount(how + 4, "/sys/kernel/btf/vmlinux", NULL, MS_BIND, NULL));
        } else if (sscanf(how, "files=%lu", &files) == 1) {
            MUST(setrlimit(RLIMIT_NOFILE, &(struct rlimit){files, files}));
        } else {
            break;
        }
    }
    return 2;
}
