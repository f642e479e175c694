// Reads the command line and the job on every rank, runs the command, and has one rank say how it
// went.
#include <errno.h>
#include <hdf5.h>
#include <string.h>

#include "launch/console.h"
#include "launch/help.h"
#include "launch/job_file.h"
#include "launch/pack_command.h"
#include "launch/text.h"
#include "launch/values.h"
#include "launch/version.h"

static cd_status pack(const cd_arguments *arguments, json_t *summary) {
    CD_TRY(cd_pack_command(arguments->operand_count, arguments->operands, summary));
    cd_put_plain(stderr, json_string_value(json_object_get(summary, "text")));
    fputc('\n', stderr);
    if (!arguments->json)
        fputs(json_string_value(json_object_get(summary, "job")), stdout);
    return CD_OK;
}

// Ranks that read different jobs would wait for each other for ever.
static cd_status check_same_job(const cd_world *world, const cd_job *job) {
    uint32_t hash = (uint32_t)(job->data.train.file_count + job->data.val.file_count +
                               job->predict.from.file_count);
    for (const char *at = job->resolved; *at; at++)
        hash = hash * 16777619U + (unsigned char)*at;
    int64_t bounds[] = {hash, -(int64_t)hash};
    CD_TRY(cd_world_max(world, bounds, CD_COUNT(bounds)));
    if (bounds[0] != -bounds[1])
        return CD_FAIL(CD_BAD_INPUT,
                       "%s, or the files that it names, differ between ranks; all nodes must see "
                       "the same folders",
                       job->path);
    return CD_OK;
}

static cd_status dispatch(const cd_arguments *arguments, const cd_job *job,
                          const cd_command *command, json_t *summary) {
    switch (arguments->action) {
    case CD_DO_EVAL:
        return cd_eval(job, command, summary);
    case CD_DO_PREDICT:
        return cd_predict(job, command, summary);
    case CD_DO_PLAN:
        return cd_foresee(job, command, summary);
    case CD_DO_VERIFY:
        return cd_verify(job, command, summary);
    case CD_DO_EXPORT:
        return cd_export(job, command, arguments->operands[1], summary);
    default:
        return cd_train(job, command, summary);
    }
}

static cd_status run_without_job(const cd_arguments *arguments, json_t *summary) {
    if (arguments->version) {
        cd_version_describe(summary, arguments->json ? NULL : stdout);
        return CD_OK;
    }
    bool helps = arguments->help || arguments->action == CD_DO_HELP;
    return helps ? cd_help(arguments->json ? stderr : stdout, arguments) : pack(arguments, summary);
}

static cd_status run(cd_pool *pool, const cd_world *world, const cd_arguments *arguments,
                     json_t *summary) {
    if (arguments->help || arguments->version || arguments->action >= CD_DO_PACK)
        return cd_world_agree(world, world->rank ? CD_OK : run_without_job(arguments, summary));
    cd_job job;
    CD_TRY(cd_world_agree(world,
                          cd_job_load(pool, arguments->operands[0], &arguments->overrides, &job)));
    CD_TRY(check_same_job(world, &job));

    cd_console console;
    cd_command command = arguments->command;
    command.world = world;
    command.reporter = cd_console_open(&console, arguments);
    // A model with no loss can only predict.
    if (arguments->action == CD_DO_PLAN && !arguments->purpose_given && job.network.loss_count == 0)
        command.purpose = CD_PURPOSE_PREDICT;
    cd_status status = dispatch(arguments, &job, &command, summary);
    return cd_world_agree(world, cd_console_close(&console, status));
}

// This comes before MPI ends, because a launcher kills all ranks once one has failed.
static cd_status conclude(const cd_arguments *arguments, json_t *summary, cd_status status) {
    if (status != CD_OK && status != CD_STOPPED)
        json_object_set_new(summary, "error", cd_json_text(cd_error_message()));
    if (arguments->json) {
        json_dumpf(summary, stdout, 0);
        fputc('\n', stdout);
    }
    if ((fflush(stdout) != 0 || ferror(stdout)) && status == CD_OK)
        status = CD_FAIL(CD_FAILED, "cannot write to standard output: %s", strerror(errno));
    if (status != CD_OK) {
        fputs("convdist: ", stderr);
        cd_put_plain(stderr, cd_error_message());
        fputc('\n', stderr);
    }
    fflush(stderr);
    return status;
}

int main(int count, char **words) {
    static char buffer[BUFSIZ];
    setvbuf(stderr, buffer, _IOLBF, sizeof buffer);
    // After a failed write the library keeps a file that it cannot close, and would crash on it.
    H5dont_atexit();
    cd_pool pool = {0};
    json_t *summary = json_object();
    cd_world world = {0};
    cd_arguments arguments = {.json = cd_arguments_ask_for_json(count - 1, words + 1)};
    cd_status status = cd_world_start(&world);
    if (status == CD_OK)
        status =
            cd_world_agree(&world, cd_arguments_parse(&pool, count - 1, words + 1, &arguments));
    if (status == CD_OK)
        status = run(&pool, &world, &arguments, summary);
    if (cd_world_speaks(&world))
        status = conclude(&arguments, summary, status);
    cd_world_finish(&world);
    json_decref(summary);
    cd_pool_free(&pool);
    return (int)status;
}
