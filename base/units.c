#include "base/units.h"

#include <math.h>
#include <stdio.h>

#include "base/pool.h"

cd_quantity cd_bytes_text(int64_t bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double size = (double)bytes;
    int unit = 0;
    for (; size >= 1024 && unit + 1 < CD_COUNT(units); unit++)
        size /= 1024;
    double steps = size < 10 ? 100 : size < 100 ? 10 : 1;
    cd_quantity quantity;
    snprintf(quantity.text, sizeof quantity.text, "%g %s", ceil(size * steps) / steps, units[unit]);
    return quantity;
}

cd_quantity cd_seconds_text(double seconds) {
    cd_quantity quantity;
    char *text = quantity.text;
    double whole = round(seconds), minutes = round(seconds / 60);
    if (seconds < 0.9995e-3)
        snprintf(text, sizeof quantity.text, "%.0f us", seconds * 1e6);
    else if (seconds < 0.9995)
        snprintf(text, sizeof quantity.text, "%.3g ms", seconds * 1e3);
    else if (whole < 60)
        snprintf(text, sizeof quantity.text, "%.*f s", seconds < 10, seconds);
    else if (whole < 3600)
        snprintf(text, sizeof quantity.text, "%.0fm%02.0fs", floor(whole / 60), fmod(whole, 60));
    else
        snprintf(text, sizeof quantity.text, "%.0fh%02.0fm", floor(minutes / 60),
                 fmod(minutes, 60));
    return quantity;
}

cd_quantity cd_count_text(int64_t count, const char *noun) {
    cd_quantity quantity;
    snprintf(quantity.text, sizeof quantity.text, "%lld %s%s", (long long)count, noun,
             count == 1 ? "" : "s");
    return quantity;
}
