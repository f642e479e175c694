#include "launch/curves.h"

#include <errno.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_POINTS = 512, MOST_DOTS = 40 };

static const struct {
    const char *title, *key, *val_key;
    bool logarithmic;
} figures[] = {
    {"Loss", "loss", "val_loss", true},
    {"Accuracy", NULL, "val_accuracy", false},
    {"Dice, mean over classes", NULL, "val_dice", false},
    {"PSNR in dB", NULL, "val_psnr", false},
    {"Learning rate", "lr", NULL, false},
};

// Each point is the mean of `span` lines, but the last, of `lines`.
typedef struct {
    cd_series *series;
    int64_t span, lines;
} curve;

static void add_point(curve *c, cd_point point) {
    cd_series *series = c->series;
    if (c->lines == c->span && series->count == MOST_POINTS) {
        for (size_t i = 0; i < MOST_POINTS / 2; i++) {
            const cd_point *pair = &series->points[2 * i];
            series->points[i] =
                (cd_point){(pair[0].x + pair[1].x) / 2, (pair[0].y + pair[1].y) / 2};
        }
        series->count /= 2;
        c->lines = c->span *= 2;
    }
    if (c->lines == c->span)
        series->points[series->count++] = point, c->lines = 0;
    cd_point *last = &series->points[series->count - 1];
    c->lines++;
    last->x += (point.x - last->x) / (double)c->lines;
    last->y += (point.y - last->y) / (double)c->lines;
}

// A list counts as the mean of its numbers.
static void add_value(curve *c, const json_t *line, const char *key) {
    const json_t *step = json_object_get(line, "step");
    const json_t *value = key ? json_object_get(line, key) : NULL;
    double sum = json_number_value(value), count = json_is_number(value);
    for (size_t i = 0; i < json_array_size(value); i++) {
        sum += json_number_value(json_array_get(value, i));
        count += json_is_number(json_array_get(value, i));
    }
    if (json_is_number(step) && count > 0)
        add_point(c, (cd_point){json_number_value(step), sum / count});
}

cd_status cd_curves_read(cd_pool *pool, const char *path, cd_chart **charts, int *count) {
    FILE *file = fopen(path, "r");
    if (!file)
        return CD_FAIL(CD_FAILED, "cannot read %s: %s", path, strerror(errno));
    *count = CD_COUNT(figures);
    *charts = CD_NEW(pool, cd_chart, *count);
    curve curves[CD_COUNT(figures)][2];
    for (int i = 0; i < CD_COUNT(figures); i++) {
        cd_series *series = CD_NEW(pool, cd_series, 2);
        (*charts)[i] = (cd_chart){figures[i].title,
                                  {.title = "step", .from_zero = true},
                                  {.logarithmic = figures[i].logarithmic},
                                  2,
                                  series};
        for (int k = 0; k < 2; k++) {
            series[k] = (cd_series){.points = CD_NEW(pool, cd_point, MOST_POINTS)};
            series[k].name = k == 1 ? "validation" : figures[i].val_key ? "training" : NULL;
            curves[i][k] = (curve){&series[k], 1, 1};
        }
    }
    char *text = NULL;
    size_t capacity = 0;
    while (getline(&text, &capacity, file) >= 0) {
        json_t *line = json_loads(text, 0, NULL);
        for (int i = 0; i < CD_COUNT(figures); i++) {
            add_value(&curves[i][0], line, figures[i].key);
            add_value(&curves[i][1], line, figures[i].val_key);
            curves[i][1].series->dotted = curves[i][1].series->count <= MOST_DOTS;
        }
        json_decref(line);
    }
    free(text);
    fclose(file);
    return CD_OK;
}
