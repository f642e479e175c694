#include "engine/store/metrics.h"

#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static cd_status outcome(const cd_metrics *metrics, bool good) {
    return good ? CD_OK : CD_FAIL(CD_FAILED, "cannot write %s: %s", metrics->path, strerror(errno));
}

static off_t bytes_up_to(FILE *file, int64_t step) {
    off_t kept = 0;
    char *text = NULL;
    size_t room = 0;
    for (ssize_t length; (length = getline(&text, &room, file)) > 0; kept += length) {
        json_t *line = json_loadb(text, (size_t)length, 0, NULL);
        json_int_t logged = json_integer_value(json_object_get(line, "step"));
        json_decref(line);
        if (logged > step || text[length - 1] != '\n')
            break;
    }
    free(text);
    return kept;
}

cd_status cd_metrics_open(const char *path, int64_t step, cd_metrics *metrics) {
    *metrics = (cd_metrics){.path = path, .file = fopen(path, "a+e")};
    FILE *file = metrics->file;
    return outcome(metrics, file && ftruncate(fileno(file), bytes_up_to(file, step)) == 0 &&
                                fseek(file, 0, SEEK_END) == 0);
}

void cd_metrics_close(cd_metrics *metrics) {
    if (metrics->file)
        fclose(metrics->file);
    metrics->file = NULL;
}

cd_status cd_metrics_write(const cd_metrics *metrics, const json_t *line) {
    return outcome(metrics, json_dumpf(line, metrics->file, JSON_REAL_PRECISION(12)) == 0 &&
                                fputc('\n', metrics->file) != EOF && fflush(metrics->file) == 0);
}

cd_status cd_metrics_sync(const cd_metrics *metrics) {
    return outcome(metrics, fsync(fileno(metrics->file)) == 0);
}
