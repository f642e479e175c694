// The one error convention: a function returns a status, and the place that fails says why.
#pragma once

// The values are the program's exit statuses.
typedef enum {
    CD_OK = 0,
    CD_FAILED = 1,
    CD_BAD_INPUT = 2,
    CD_NO_FIT = 3,
    CD_STOPPED = 75,
} cd_status;

enum { CD_MESSAGE_BYTES = 2048 };

#define CD_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

// Sets this thread's message, which names the object, the value and the rule. An argument may be
// cd_error_message() itself, to put context around it.
void cd_error_set(const char *format, ...) CD_PRINTF(1);
const char *cd_error_message(void);

#define CD_FAIL(status, ...) (cd_error_set(__VA_ARGS__), (status))

#define CD_TRY(call)                                                                               \
    do {                                                                                           \
        cd_status tried = (call);                                                                  \
        if (tried != CD_OK)                                                                        \
            return tried;                                                                          \
    } while (0)

// For our own invariants, never for input. It stays in release builds.
__attribute__((noreturn)) void cd_require_failed(const char *condition, const char *file, int line);
#define CD_REQUIRE(condition)                                                                      \
    ((condition) ? (void)0 : cd_require_failed(#condition, __FILE__, __LINE__))
