#include "base/status.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static _Thread_local char message[CD_MESSAGE_BYTES];

void cd_error_set(const char *format, ...) {
    char text[CD_MESSAGE_BYTES] = "";
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    memcpy(message, text, sizeof text);
}

const char *cd_error_message(void) {
    return message;
}

void cd_require_failed(const char *condition, const char *file, int line) {
    fprintf(stderr, "convdist: internal error at %s:%d: %s\n", file, line, condition);
    abort();
}
