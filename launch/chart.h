// Line charts as inline SVG.
#pragma once

#include <stdbool.h>
#include <stdio.h>

typedef enum { CD_UNIT_NUMBER, CD_UNIT_BYTES, CD_UNIT_SECONDS } cd_unit;

typedef struct {
    const char *title;
    cd_unit unit;
    bool logarithmic; // it is linear all the same where a value is not positive
    bool from_zero;
} cd_chart_axis;

typedef struct {
    double x, y; // finite
} cd_point;

typedef struct {
    const char *name; // NULL leaves it out of the legend
    bool dashed, dotted, filled;
    int count;
    cd_point *points;
} cd_series;

typedef struct {
    const char *title;
    cd_chart_axis x, y;
    int series_count;
    cd_series *series;
} cd_chart;

// A <figure>, or nothing if there are no points. The page's style sheet colours the classes c0 to
// c5.
void cd_chart_put(FILE *page, const cd_chart *chart);
