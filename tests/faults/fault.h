// The environment under which a program meets one fault of faulty.c.
#pragma once

#include "tests/support/folder.h"

static inline const char *const *fault(const char *call, int error, int count, int rank,
                                       const char *part) {
    const char **words = CD_NEW(test_pool(), const char *, 4);
    words[0] = test_format("FAULT=%s %d %d %d %s", call, error, count, rank, part);
    words[1] = "LD_PRELOAD=" CD_BINARY_DIR "/tests/libfaulty.so";
    words[2] = "ASAN_OPTIONS=verify_asan_link_order=0:intercept_tls_get_addr=0";
    return words;
}
