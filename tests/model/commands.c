// commands LIST RESULTS: runs each of a JSON list of command lines on the ranks of this launch,
// and writes a line for each: what --json would print, and its `status`.
#include <unistd.h>

#include "launch/console.h"
#include "launch/job_file.h"

// Waiting for the disk would take most of the time, and tests/faults checks that runs do.
int fsync(int fd) {
    (void)fd;
    return 0;
}

int fdatasync(int fildes) {
    return fsync(fildes);
}

static cd_status run(cd_pool *pool, const cd_world *world, const json_t *line, json_t *summary) {
    int count = (int)json_array_size(line);
    char **words = CD_NEW(pool, char *, count + 1);
    for (int i = 0; i < count; i++)
        words[i] = cd_pool_printf(pool, "%s", json_string_value(json_array_get(line, (size_t)i)));
    cd_arguments arguments = {0};
    cd_job job;
    cd_console console;
    CD_TRY(cd_arguments_parse(pool, count, words, &arguments));
    CD_TRY(cd_job_load(pool, arguments.operands[0], &arguments.overrides, &job));
    cd_command command = arguments.command;
    command.world = world;
    command.reporter = cd_console_open(&console, &arguments);
    command.reporter.say = NULL;
    command.reporter.planned = NULL;
    command.reporter.progress = NULL;
    switch (arguments.action) {
    case CD_DO_TRAIN:
        return cd_train(&job, &command, summary);
    case CD_DO_EVAL:
        return cd_eval(&job, &command, summary);
    case CD_DO_PREDICT:
        return cd_predict(&job, &command, summary);
    case CD_DO_EXPORT:
        return cd_export(&job, &command, arguments.operands[1], summary);
    default:
        return cd_foresee(&job, &command, summary);
    }
}

int main(int count, char **words) {
    cd_world world;
    CD_REQUIRE(count == 3 && cd_world_start(&world) == CD_OK);
    json_t *lines = json_load_file(words[1], 0, NULL);
    FILE *results = fopen(world.rank == 0 ? words[2] : "/dev/null", "we");
    CD_REQUIRE(lines && results);
    for (size_t i = 0; i < json_array_size(lines); i++) {
        cd_pool pool = {0};
        json_t *summary = json_object();
        cd_status status =
            cd_world_agree(&world, run(&pool, &world, json_array_get(lines, i), summary));
        json_object_set_new(summary, "status", json_integer(status));
        json_object_set_new(summary, "error", json_string(status ? cd_error_message() : ""));
        json_dumpf(summary, results, 0);
        fputc('\n', results);
        fflush(results);
        json_decref(summary);
        cd_pool_free(&pool);
    }
    fclose(results);
    json_decref(lines);
    cd_world_finish(&world);
    return 0;
}
