#include "launch/chart.h"

#include <math.h>

#include "base/units.h"
#include "launch/text.h"

enum { WIDTH = 480, HEIGHT = 270, LEFT = 68, RIGHT = 450, TOP = 10, BOTTOM = 228 };
enum { TICKS = 5, COLOURS = 6 };

// Values are logarithms to `base` if that is not 0. Ticks are the multiples of `step` between the
// ends.
typedef struct {
    double base, least, most, step;
    double from, to; // in the picture
} scale;

static double transform(const scale *s, double value) {
    return s->base != 0 ? log(value) / log(s->base) : value;
}

static double place(const scale *s, double transformed) {
    return s->from + (s->to - s->from) * (transformed - s->least) / (s->most - s->least);
}

static double round_step(double rough, cd_unit unit) {
    if (unit == CD_UNIT_BYTES)
        return exp2(ceil(log2(rough)));
    double power = pow(10, floor(log10(rough)));
    return power * (rough <= power ? 1 : rough <= 2 * power ? 2 : rough <= 5 * power ? 5 : 10);
}

static scale fit(const cd_chart *chart, bool vertical) {
    const cd_chart_axis *axis = vertical ? &chart->y : &chart->x;
    double least = axis->from_zero ? 0 : INFINITY, most = -INFINITY;
    for (int i = 0; i < chart->series_count; i++) {
        for (int k = 0; k < chart->series[i].count; k++) {
            const cd_point *point = &chart->series[i].points[k];
            least = fmin(least, vertical ? point->y : point->x);
            most = fmax(most, vertical ? point->y : point->x);
        }
    }
    scale s = {.from = vertical ? BOTTOM : LEFT, .to = vertical ? TOP : RIGHT};
    if (axis->logarithmic && least > 0 && most > 4 * least)
        s.base = axis->unit == CD_UNIT_BYTES ? 2 : 10;
    s.least = transform(&s, least), s.most = transform(&s, most);
    if (s.most - s.least <= 1e-9 * fabs(s.most))
        s.most += s.most == 0 ? 1 : fabs(s.most) / 2;
    double rough = (s.most - s.least) / TICKS;
    s.step = s.base != 0 ? ceil(rough) : round_step(rough, axis->unit);
    if (vertical || s.base != 0) {
        s.least = s.step * floor(s.least / s.step);
        s.most = s.step * ceil(s.most / s.step);
    }
    return s;
}

static cd_quantity label(double value, cd_unit unit) {
    if (value != 0 && unit == CD_UNIT_BYTES)
        return cd_bytes_text(llround(value));
    if (value != 0 && unit == CD_UNIT_SECONDS)
        return cd_seconds_text(value);
    cd_quantity text;
    snprintf(text.text, sizeof text.text, "%.6g", value + 0.0);
    return text;
}

static void put_ticks(FILE *page, const scale *s, cd_unit unit, bool vertical) {
    double first = ceil(s->least / s->step - 1e-6);
    for (int i = 0; i < 3 * TICKS && first + i <= s->most / s->step + 1e-6; i++) {
        double tick = (first + i) * s->step, at = place(s, tick);
        cd_quantity text = label(s->base != 0 ? pow(s->base, tick) : tick, unit);
        if (vertical)
            fprintf(page,
                    "<path class=\"grid\" d=\"M%d %.1fH%d\"/>"
                    "<text x=\"%d\" y=\"%.1f\" text-anchor=\"end\">%s</text>\n",
                    LEFT, at, RIGHT, LEFT - 6, at + 4, text.text);
        else
            fprintf(page,
                    "<path class=\"grid\" d=\"M%.1f %dV%d\"/>"
                    "<text x=\"%.1f\" y=\"%d\" text-anchor=\"middle\">%s</text>\n",
                    at, TOP, BOTTOM, at, BOTTOM + 16, text.text);
    }
}

static void put_series(FILE *page, const cd_chart *chart, int index, const scale *x,
                       const scale *y) {
    const cd_series *series = &chart->series[index];
    fprintf(page, "<g class=\"c%d\">", index % COLOURS);
    for (int area = series->filled; area >= 0 && series->count > 0; area--) {
        fprintf(page, "<path class=\"%s\" d=\"",
                area             ? "area"
                : series->dashed ? "dashed"
                                 : "line");
        for (int k = 0; k < series->count; k++)
            fprintf(page, "%c%.1f %.1f", k == 0 ? 'M' : 'L',
                    place(x, transform(x, series->points[k].x)),
                    place(y, transform(y, series->points[k].y)));
        if (area)
            fprintf(page, "V%dH%.1fZ", BOTTOM, place(x, transform(x, series->points[0].x)));
        fputs("\"/>", page);
    }
    for (int k = 0; (series->dotted || series->count == 1) && k < series->count; k++) {
        const cd_point *point = &series->points[k];
        fprintf(page, "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"%d\"><title>%s, %s</title></circle>",
                place(x, transform(x, point->x)), place(y, transform(y, point->y)),
                series->count == 1 ? 5 : 3, label(point->x, chart->x.unit).text,
                label(point->y, chart->y.unit).text);
    }
    fputs("</g>\n", page);
}

void cd_chart_put(FILE *page, const cd_chart *chart) {
    bool empty = true;
    for (int i = 0; i < chart->series_count; i++)
        empty &= chart->series[i].count == 0;
    if (empty)
        return;
    fputs("<figure><figcaption><b>", page);
    cd_put_html(page, chart->title);
    fputs("</b>", page);
    for (int i = 0; i < chart->series_count; i++) {
        if (!chart->series[i].name || chart->series[i].count == 0)
            continue;
        fprintf(page, " <span class=\"c%d\">", i % COLOURS);
        cd_put_html(page, chart->series[i].name);
        fputs("</span>", page);
    }
    fprintf(page, "</figcaption>\n<svg viewBox=\"0 0 %d %d\" role=\"img\">\n", WIDTH, HEIGHT);
    scale x = fit(chart, false), y = fit(chart, true);
    put_ticks(page, &x, chart->x.unit, false);
    put_ticks(page, &y, chart->y.unit, true);
    fprintf(page, "<text x=\"%d\" y=\"%d\" text-anchor=\"middle\">%s</text>\n", (LEFT + RIGHT) / 2,
            HEIGHT - 6, chart->x.title);
    for (int i = 0; i < chart->series_count; i++)
        put_series(page, chart, i, &x, &y);
    fputs("</svg></figure>\n", page);
}
