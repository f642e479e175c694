#include "tests/faults/network.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const char *test_shell(const char *script) {
    test_command command = {.program = "sh", .arguments = TEST_WORDS("-ec", script)};
    return test_expect(0, test_run(&command)).out;
}

bool test_become_host(const char *name, const char *const *programs) {
    for (; *programs; programs++) {
        if (!test_has_program(*programs)) {
            print_message("skipped: %s is not installed\n", *programs);
            return false;
        }
    }
    if (unshare(CLONE_NEWNET | CLONE_NEWUTS) != 0 || sethostname(name, strlen(name)) != 0) {
        print_message("skipped: making a network namespace takes root\n");
        return false;
    }
    test_shell("ip link set lo up");
    // Daemons keep sockets in the test's folder, and a socket's path has at most 107 bytes.
    unsetenv("TMPDIR");
    return true;
}
