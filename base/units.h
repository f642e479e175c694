// Sizes and times as people read them. The text lasts to the end of the caller's statement, or as
// long as the structure is kept: printf("%s", cd_bytes_text(bytes).text).
#pragma once

#include <stdint.h>

typedef struct {
    char text[32];
} cd_quantity;

// "96 MiB", "1.53 GiB". It is rounded up, so a limit that is copied from a message is enough.
cd_quantity cd_bytes_text(int64_t bytes);

// "1 step", "20 steps", for a short noun whose plural takes an s.
cd_quantity cd_count_text(int64_t count, const char *noun);

// "350 us", "12.5 ms", "4.2 s", "3m07s", "2h05m".
cd_quantity cd_seconds_text(double seconds);
