// cmocka with the headers that it needs first, and assertions on our own types.
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/status.h"

#define assert_ok(call)                                                                            \
    do {                                                                                           \
        if ((call) != CD_OK)                                                                       \
            fail_msg("%s: %s", #call, cd_error_message());                                         \
    } while (0)
