#include "launch/pages.h"

#include <inttypes.h>
#include <math.h>

#include "base/units.h"
#include "launch/curves.h"
#include "launch/plan_view.h"

static const char style[] =
    ":root{color-scheme:light dark;--faint:#8883}"
    "body{font:15px/1.45 system-ui,sans-serif;max-width:1000px;margin:1.2em auto;padding:0 1em}"
    "h1{font-size:1.4em;margin:0;overflow-wrap:anywhere}p{margin:.5em 0}"
    ".charts{display:grid;gap:0 24px;grid-template-columns:repeat(auto-fill,minmax(340px,1fr))}"
    "figure{margin:.8em 0 0}figcaption span{margin-left:.7em;white-space:nowrap;font-size:.9em}"
    "figcaption span:before{content:'\\25cf\\a0'}svg{width:100%;display:block}"
    "text{font-size:12px;fill:currentColor}circle,rect,.area{fill:currentColor}"
    ".area{opacity:.18}rect{opacity:.3}.grid{stroke:var(--faint)}"
    ".line,.dashed{fill:none;stroke:currentColor;stroke-width:2;stroke-linejoin:round}"
    ".dashed{stroke-dasharray:6 4}.c0{color:#2b7bd1}.c1{color:#d9560f}.c2{color:#1b9468}"
    ".c3{color:#a055c4}.c4{color:#a98200}.c5{color:#7b8794}.wide{overflow-x:auto;margin-top:1em}"
    "table{border-collapse:collapse;width:100%;font-size:.9em;font-variant-numeric:tabular-nums}"
    "th,td{padding:.15em .6em;text-align:left;white-space:nowrap}.n{text-align:right}"
    "tr{border-bottom:1px solid var(--faint)}";

static void put_head(FILE *page, const char *title, const char *job_path) {
    fprintf(page,
            "<!DOCTYPE html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\n"
            "<meta name=\"viewport\" content=\"width=device-width\">\n"
            "<meta http-equiv=\"Content-Security-Policy\" "
            "content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
            "<style>%s</style>\n<title>%s ",
            style, title);
    cd_put_html(page, job_path);
    fprintf(page, "</title></head>\n<body><h1>%s ", title);
    cd_put_html(page, job_path);
    fputs("</h1>\n", page);
}

static void put_sentences(FILE *page, const char *const *sentences) {
    fputs("<p>", page);
    for (; *sentences; sentences++) {
        cd_put_html(page, *sentences);
        fputc('\n', page);
    }
    fputs("</p>\n", page);
}

// ---- Splits: layers from left to right, and a row for each axis and one for tiles.

enum { SPLIT_WIDTH = 1000, SPLIT_LEFT = 68, ROW_HEIGHT = 22, NAME_HEIGHT = 88, NAME_WIDTH = 16 };

static int64_t pieces(const cd_layer_plan *layer, int row) {
    return row < CD_CUTS ? layer->split.factor[row] : layer->tiles;
}

static bool row_is_used(const cd_plan *plan, int layer_count, int row) {
    for (int i = 0; i < layer_count; i++)
        if (pieces(&plan->layers[i], row) > 1)
            return true;
    return false;
}

// Neighbours that are cut alike share a bar.
static void put_split_row(FILE *page, const cd_graph *graph, const cd_plan *plan, int row,
                          int top) {
    int count = cd_graph_layer_count(graph);
    double step = (double)(SPLIT_WIDTH - SPLIT_LEFT) / count;
    fprintf(page, "<text x=\"%d\" y=\"%d\" text-anchor=\"end\">%s</text>\n", SPLIT_LEFT - 6,
            top + 15, row < CD_CUTS ? cd_cut_names[row] : "tiles");
    for (int first = 0, end = 0; first < count; first = end) {
        int64_t factor = pieces(&plan->layers[first], row);
        while (end < count && pieces(&plan->layers[end], row) == factor)
            end++;
        if (factor <= 1)
            continue;
        double left = SPLIT_LEFT + first * step, width = (end - first) * step;
        fprintf(page,
                "<rect class=\"c%d\" x=\"%.1f\" y=\"%d\" width=\"%.1f\" height=\"%d\"><title>",
                row < CD_CUTS ? row % 5 : 5, left, top + 1, fmax(width - 1, width * 0.8),
                ROW_HEIGHT - 2);
        cd_put_html(page, cd_graph_layer_at(graph, first)->name);
        fprintf(page, ": %" PRId64 "</title></rect>", factor);
        if (width > 8 * (1.5 + floor(log10((double)factor))))
            fprintf(page, "<text x=\"%.1f\" y=\"%d\" text-anchor=\"middle\">%" PRId64 "</text>\n",
                    left + width / 2, top + 15, factor);
    }
}

static void put_splits(FILE *page, const cd_graph *graph, const cd_plan *plan) {
    int count = cd_graph_layer_count(graph), rows = 0;
    for (int row = 0; row <= CD_CUTS; row++)
        rows += row_is_used(plan, count, row);
    if (rows == 0)
        return;
    fprintf(page,
            "<figure><figcaption><b>How each layer is cut</b></figcaption>\n"
            "<svg viewBox=\"0 0 %d %d\" role=\"img\">\n",
            SPLIT_WIDTH, rows * ROW_HEIGHT + NAME_HEIGHT);
    for (int row = 0, shown = 0; row <= CD_CUTS; row++)
        if (row_is_used(plan, count, row))
            put_split_row(page, graph, plan, row, ROW_HEIGHT * shown++);
    double step = (double)(SPLIT_WIDTH - SPLIT_LEFT) / count;
    for (int i = 0; i < count; i += (int)ceil(2 * NAME_WIDTH / step)) {
        fprintf(page, "<text transform=\"translate(%.1f %d) rotate(-30)\" text-anchor=\"end\">",
                SPLIT_LEFT + (i + 0.5) * step + 4, rows * ROW_HEIGHT + 12);
        cd_put_html(page, cd_graph_layer_at(graph, i)->name);
        fputs("</text>\n", page);
    }
    fputs("</svg></figure>\n", page);
}

// ---- Memory and time.

static void add_point(cd_pool *pool, cd_series *series, double x, double y) {
    *CD_PUSH(pool, series->points, series->count) = (cd_point){x, y};
}

static void add_level(cd_pool *pool, cd_series *series, double seconds, int64_t bytes) {
    add_point(pool, series, 0, (double)bytes);
    add_point(pool, series, seconds, (double)bytes);
}

// `measured_bytes` is 0 where there is no measure.
static void put_memory(FILE *page, cd_pool *pool, const cd_request *request, const cd_plan *plan,
                       int64_t measured_bytes) {
    cd_series series[] = {{.name = "planned", .filled = true},
                          {.name = "limit"},
                          {.name = "planned peak", .dashed = true},
                          {.name = "measured", .dashed = true}};
    enum { MOST_LEVELS = 400 }; // brief moments share one, at their highest
    double seconds = 0, level_seconds = 0, level_bytes = 0;
    for (int i = 0; i < plan->moment_count; i++) {
        double bytes = (double)(plan->allowance_bytes + plan->moments[i].live_bytes);
        level_bytes = fmax(level_bytes, bytes);
        seconds += plan->moments[i].seconds;
        if (seconds - level_seconds < plan->step_seconds / MOST_LEVELS &&
            i + 1 < plan->moment_count)
            continue;
        add_point(pool, &series[0], level_seconds, level_bytes);
        add_point(pool, &series[0], seconds, level_bytes);
        level_seconds = seconds, level_bytes = 0;
    }
    // A limit far above would flatten the rest.
    if (cd_plan_limit_bytes(request) / 8 <= cd_plan_peak_bytes(plan))
        add_level(pool, &series[1], seconds, cd_plan_limit_bytes(request));
    add_level(pool, &series[2], seconds, cd_plan_peak_bytes(plan));
    if (measured_bytes > 0)
        add_level(pool, &series[3], seconds, measured_bytes);
    cd_chart_put(page, &(cd_chart){"Memory a rank",
                                   {"time into a step", CD_UNIT_SECONDS, .from_zero = true},
                                   {.unit = CD_UNIT_BYTES, .from_zero = true},
                                   CD_COUNT(series),
                                   series});
}

// From the fastest plan down, halving the arena each time, until plans are too slow to matter.
static void sweep_limits(cd_pool *pool, const cd_request *request, int ranks, cd_series *series) {
    enum { MOST_PLANS = 7, MOST_SLOWDOWN = 20 };
    int64_t limit_bytes = CD_UNLIMITED;
    for (int i = 0; i < MOST_PLANS && limit_bytes > 0; i++) {
        cd_pool planning = {0};
        const cd_plan *plan = cd_plan_vary(&planning, request, ranks, limit_bytes);
        limit_bytes = 0;
        if (plan && plan->fits &&
            (i == 0 || plan->step_seconds < MOST_SLOWDOWN * series->points[0].y)) {
            add_point(pool, series, (double)cd_plan_peak_bytes(plan), plan->step_seconds);
            limit_bytes = (cd_plan_peak_bytes(plan) + plan->allowance_bytes) / 2 - 1;
        }
        cd_pool_free(&planning);
    }
}

static void put_choices(FILE *page, cd_pool *pool, const cd_request *request, const cd_plan *plan) {
    int ranks = request->machine.ranks;
    const int counts[] = {(ranks + 3) / 4, ranks > 1 ? ranks : 4, ranks > 1 ? 4 * ranks : 16};
    cd_series series[CD_COUNT(counts) + 1] = {0};
    for (int i = 0; i < CD_COUNT(counts); i++) {
        series[i].name = cd_pool_printf(pool, "%s", cd_count_text(counts[i], "rank").text);
        series[i].dotted = true;
        sweep_limits(pool, request, counts[i], &series[i]);
    }
    series[CD_COUNT(counts)].name = "this plan";
    add_point(pool, &series[CD_COUNT(counts)], (double)cd_plan_peak_bytes(plan),
              plan->step_seconds);
    cd_chart_put(page, &(cd_chart){"Time a step",
                                   {"memory a rank", CD_UNIT_BYTES, .logarithmic = true},
                                   {.unit = CD_UNIT_SECONDS, .logarithmic = true},
                                   CD_COUNT(series),
                                   series});
}

static void put_layers(FILE *page, cd_pool *pool, const cd_request *request, const cd_plan *plan) {
    put_splits(page, request->work[0].graph, plan);
    cd_table table = cd_plan_table(pool, request, plan);
    cd_table_put_html(page, &table);
    fputs("</body></html>\n", page);
}

void cd_plan_page(FILE *page, const char *job_path, const cd_request *request, const cd_plan *plan,
                  const cd_plan *ample) {
    cd_pool pool = {0};
    put_head(page, "Plan for", job_path);
    put_sentences(page, cd_plan_sentences(&pool, request, plan, ample));
    fputs("<div class=\"charts\">\n", page);
    put_memory(page, &pool, request, plan, 0);
    put_choices(page, &pool, request, plan);
    fputs("</div>\n", page);
    put_layers(page, &pool, request, plan);
    cd_pool_free(&pool);
}

cd_status cd_report_page(FILE *page, const cd_report *report) {
    cd_pool pool = {0};
    cd_chart *charts = NULL;
    int chart_count = 0;
    cd_status status = cd_curves_read(&pool, report->metrics_path, &charts, &chart_count);
    const char *run = cd_pool_printf(
        &pool, "%" PRId64 " of %" PRId64 " steps, on %s. The largest rank took %s of host memory.",
        report->steps, report->total_steps, report->device,
        cd_bytes_text(report->peak_host_bytes).text);
    put_head(page, "Training", report->job->path);
    put_sentences(page, (const char *[]){run, NULL});
    put_sentences(page, cd_plan_sentences(&pool, report->request, report->plan, NULL));
    fputs("<div class=\"charts\">\n", page);
    for (int i = 0; i < chart_count; i++)
        cd_chart_put(page, &charts[i]);
    put_memory(page, &pool, report->request, report->plan,
               report->plan->machine.host_memory ? report->peak_host_bytes : 0);
    fputs("</div>\n", page);
    put_layers(page, &pool, report->request, report->plan);
    cd_pool_free(&pool);
    return status;
}
