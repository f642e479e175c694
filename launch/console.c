#include "launch/console.h"

#include "base/clock.h"
#include "engine/store/replace.h"
#include "launch/pages.h"
#include "launch/plan_view.h"

static void put_line(FILE *file, const char *line) {
    cd_put_plain(file, line);
    fputc('\n', file);
    fflush(file);
}

static void say(void *context, const char *line) {
    cd_console *console = context;
    cd_meter_clear(&console->meter);
    put_line(stderr, line);
}

static void write_plan_page(cd_console *console, cd_pool *pool, const cd_request *request,
                            const cd_plan *plan, const cd_plan *ample) {
    const cd_arguments *arguments = console->arguments;
    cd_replacement page = {0};
    cd_status status = cd_replacement_begin(pool, arguments->html, &page);
    if (status == CD_OK)
        cd_plan_page(page.file, arguments->operands[0], request, plan, ample);
    console->status = cd_replacement_end(&page, NULL, status);
    snprintf(console->message, sizeof console->message, "%s", cd_error_message());
}

static void planned(void *context, const cd_request *request, const cd_plan *plan) {
    cd_console *console = context;
    const cd_arguments *arguments = console->arguments;
    bool asked = arguments->action == CD_DO_PLAN, shown = asked && !arguments->json;
    cd_pool pool = {0};
    const cd_plan *ample = NULL;
    if (shown || arguments->html)
        ample = cd_plan_vary(&pool, request, request->machine.ranks, CD_UNLIMITED);
    cd_meter_clear(&console->meter);
    if (shown) {
        cd_table table = cd_plan_table(&pool, request, plan);
        cd_table_put_plain(stdout, &table);
        fputc('\n', stdout);
    }
    if (plan->fits || asked)
        for (const char **line = cd_plan_sentences(&pool, request, plan, ample); *line; line++)
            put_line(shown ? stdout : stderr, *line);
    if (arguments->html)
        write_plan_page(console, &pool, request, plan, ample);
    cd_pool_free(&pool);
}

static void progress(void *context, const cd_progress *figures) {
    cd_console *console = context;
    cd_meter_show(&console->meter, figures, cd_clock_seconds());
}

static void profiled(void *context, const cd_request *request, const cd_plan *plan,
                     const cd_layer_times *layers) {
    cd_console *console = context;
    cd_pool pool = {0};
    cd_table table = cd_profile_table(&pool, request, plan, layers);
    cd_meter_clear(&console->meter);
    cd_table_put_plain(stderr, &table);
    fflush(stderr);
    cd_pool_free(&pool);
}

static cd_status report(void *context, const cd_report *run, FILE *page) {
    (void)context;
    return cd_report_page(page, run);
}

cd_reporter cd_console_open(cd_console *console, const cd_arguments *arguments) {
    *console = (cd_console){.arguments = arguments,
                            .meter = {.file = stderr, .columns = cd_terminal_columns()}};
    return (cd_reporter){.context = console,
                         .say = say,
                         .planned = planned,
                         .progress = progress,
                         .profiled = profiled,
                         .report = report};
}

cd_status cd_console_close(cd_console *console, cd_status status) {
    cd_meter_clear(&console->meter);
    if (status == CD_OK && console->status != CD_OK)
        return CD_FAIL(console->status, "%s", console->message);
    return status;
}
