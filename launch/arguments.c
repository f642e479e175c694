#include "launch/arguments.h"

#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "launch/values.h"

enum { MOST_RANKS = 1 << 16 };

const cd_action_entry cd_actions[CD_ACTIONS] = {
    [CD_DO_TRAIN] = {"train", "JOB.yaml", 1, 1, "train a network, or go on training it",
                     "Weights, a checkpoint, metrics and a report go to the job's output folder.\n"
                     "Running the job again resumes it, on any number of ranks. The word train\n"
                     "may be left out.",
                     "mpirun -np 8 convdist train train.yaml memory.host=256MiB"},
    [CD_DO_EVAL] = {"eval", "JOB.yaml [IN...]", 1, INT_MAX, "give the loss and metrics over a set",
                    "The set is data.val, or IN. The weights are those trained in the job's\n"
                    "output folder, unless there are none or model.weights is an argument.",
                    "convdist eval train.yaml test.h5 --json"},
    [CD_DO_PREDICT] =
        {"predict", "JOB.yaml|MODEL.onnx [IN... [OUT]]", 1, INT_MAX,
         "write the network's output for each input",
         "Files are HDF5, PNG, JPEG, TIFF, NIfTI or NPY, by their extension; OUT may\n"
         "also be CSV. Several inputs give a folder. Of two or more paths after the\n"
         "job, the last is OUT.",
         "convdist predict model.onnx in.png out.png memory.host=96MiB"},
    [CD_DO_PLAN] = {"plan", "JOB.yaml|MODEL.onnx", 1, 1,
                    "show splits, memory and time, and run nothing",
                    "It needs no launcher and no GPU, and takes shapes from the data or --shape.",
                    "convdist plan train.yaml --ranks 64 memory.host=1GiB --html plan.html"},
    [CD_DO_VERIFY] = {"verify", "JOB.yaml", 1, 1, "compare this plan with a differently split run",
                      "It trains a few steps under each, and gives the largest difference in\n"
                      "each layer.",
                      "mpirun -np 4 convdist verify train.yaml"},
    [CD_DO_EXPORT] = {"export", "JOB.yaml OUT.onnx", 2, 2, "write the trained network as ONNX",
                      "The input scaling is built into the model.",
                      "convdist export train.yaml model.onnx"},
    [CD_DO_PACK] = {"pack", "OUT.h5 ...", 0, INT_MAX, "make a training set of images or volumes",
                    "convdist pack --help lists its arguments.",
                    "convdist pack train.h5 --classes photos > train.yaml"},
    [CD_DO_HELP] = {"help", "[COMMAND|TOPIC]", 0, 1, "explain a command or a topic",
                    "The topics are keys, layers, schema (JSON Schema of job files), completion\n"
                    "(for bash) and manual (roff).",
                    "convdist help layers"},
};

static const cd_range counting = {.least = 1, .most = INT32_MAX, .integer = true};

static cd_status read_ranks(const cd_yaml *value, const char *name, cd_arguments *arguments) {
    double ranks = 0;
    cd_range range = counting;
    range.most = MOST_RANKS;
    CD_TRY(cd_read_number(value, name, &range, &ranks));
    arguments->command.ranks = (int)ranks;
    return CD_OK;
}

static cd_status read_purpose(const cd_yaml *value, const char *name, cd_arguments *arguments) {
    static const char *const purposes[] = {"train", "eval", "predict", NULL};
    int purpose = 0;
    CD_TRY(cd_read_word(value, name, purposes, &purpose));
    arguments->command.purpose = (cd_purpose)purpose;
    arguments->purpose_given = true;
    return CD_OK;
}

static cd_status read_shape(const cd_yaml *value, const char *name, cd_arguments *arguments) {
    cd_command *command = &arguments->command;
    command->shape_count = 0;
    for (const char *at = value->text; at;) {
        char digits[32];
        size_t length = strcspn(at, ",x");
        snprintf(digits, sizeof digits, "%.*s", (int)length, at);
        cd_yaml part = *value;
        part.text = digits;
        double size = 0;
        if (command->shape_count == CD_COUNT(command->shape))
            return CD_REFUSE(value, "%s is the channels and one to three sizes, no more", name);
        CD_TRY(cd_read_number(&part, "each size of --shape", &counting, &size));
        command->shape[command->shape_count++] = (int64_t)size;
        at = at[length] ? at + length + 1 : NULL;
    }
    if (command->shape_count < 2)
        return CD_REFUSE(value, "%s is the channels and one to three sizes, as in 3,224,224", name);
    return CD_OK;
}

static cd_status read_html(const cd_yaml *value, const char *name, cd_arguments *arguments) {
    arguments->html = value->text;
    return cd_read_text(value, name);
}

#define FOR(action) (1U << (action))
#define SETS(field) .at = offsetof(cd_arguments, field)

const cd_flag cd_flags[] = {
    {"--resume", NULL, FOR(CD_DO_TRAIN), "go on from the checkpoint though the job has changed",
     SETS(command.resume)},
    {"--restart", NULL, FOR(CD_DO_TRAIN), "move the old run aside and start afresh",
     SETS(command.restart)},
    {"--force", NULL, FOR(CD_DO_PREDICT) | FOR(CD_DO_EXPORT), "replace results that exist",
     SETS(command.force)},
    {"--profile", NULL, FOR(CD_DO_TRAIN) | FOR(CD_DO_EVAL) | FOR(CD_DO_PREDICT),
     "measure each layer's time and traffic", SETS(command.profile)},
    {"--ranks", "N", FOR(CD_DO_PLAN), "plan for this many ranks", .read = read_ranks},
    {"--for", "train|eval|predict", FOR(CD_DO_PLAN), "the command to plan", .read = read_purpose},
    {"--shape", "C,H,W", FOR(CD_DO_PLAN) | FOR(CD_DO_EXPORT),
     "one sample's shape, in place of the data's", .read = read_shape},
    {"--html", "FILE", FOR(CD_DO_PLAN), "also write the plan as a page with charts",
     .read = read_html},
    {"--json", NULL, ~0U, "print one JSON object on standard output", SETS(json)},
    {"--help", NULL, ~0U, "explain the command", SETS(help)},
    {"--version", NULL, ~0U, "show the version, the libraries and the devices", SETS(version)},
    {0},
};

static const cd_flag *find_flag(const char *word) {
    word = strcmp(word, "-h") == 0 ? "--help" : word;
    size_t length = strcspn(word, "=");
    for (const cd_flag *flag = cd_flags; flag->name; flag++)
        if (strlen(flag->name) == length && strncmp(flag->name, word, length) == 0)
            return flag;
    return NULL;
}

static cd_status refuse_flag(cd_pool *pool, const char *word, cd_action action) {
    const char **names = CD_NEW(pool, const char *, CD_COUNT(cd_flags));
    int count = 0;
    for (const cd_flag *flag = cd_flags; flag->name; flag++)
        if (flag->actions & FOR(action))
            names[count++] = flag->name;
    return CD_FAIL(CD_BAD_INPUT,
                   "%s has no option %.80s; the nearest is %s. Keys of the job are set without "
                   "dashes, as in train.lr=0.01",
                   cd_actions[action].name, word, cd_nearest_word(word, names));
}

// Moves `at` past a value that is a word of its own.
static cd_status read_flag(cd_pool *pool, int count, char **words, int *at, cd_arguments *result) {
    const cd_flag *flag = find_flag(words[*at]);
    if (!flag || !(flag->actions & FOR(result->action)))
        return refuse_flag(pool, words[*at], result->action);
    const char *equals = strchr(words[*at], '=');
    if (!flag->value && equals)
        return CD_FAIL(CD_BAD_INPUT, "%s takes no value", flag->name);
    if (!flag->value) {
        *(bool *)((char *)result + flag->at) = true;
        return CD_OK;
    }
    if (!equals && (*at + 1 == count || find_flag(words[*at + 1])))
        return CD_FAIL(CD_BAD_INPUT, "%s needs a value: %s", flag->name, flag->value);
    cd_yaml value = {.kind = CD_NODE_TEXT, .source = cd_actions[result->action].name};
    value.text = equals ? equals + 1 : words[++*at];
    return flag->read(&value, flag->name, result);
}

// A path may hold an equals sign too: after a slash, or in the name of a file that exists.
static bool is_override(const char *word) {
    bool names_layer = strncmp(word, "partition.", strlen("partition.")) == 0;
    return word[strcspn(word, names_layer ? "=" : "=/")] == '=' && access(word, F_OK) != 0;
}

// Gives the place of the word that names the command, or -1 where it is left out.
static cd_status find_action(int count, char **words, cd_arguments *result, int *place) {
    const char *names[CD_ACTIONS + 1] = {0};
    for (int action = 0; action < CD_ACTIONS; action++)
        names[action] = cd_actions[action].name;
    int first = 0;
    while (first < count && (words[first][0] == '-' || is_override(words[first])))
        first++;
    int action = first < count ? cd_word_index(words[first], names) : -1;
    result->action_given = action >= 0;
    result->action = action >= 0 ? (cd_action)action : CD_DO_TRAIN;
    *place = action >= 0 ? first : -1;
    if (first < count && action < 0 && !strpbrk(words[first], "./") &&
        access(words[first], F_OK) != 0)
        return CD_FAIL(CD_BAD_INPUT, "'%.80s' is no command and no file; the nearest command is %s",
                       words[first], cd_nearest_word(words[first], names));
    return CD_OK;
}

static cd_status check_operands(cd_arguments *result) {
    const cd_action_entry *action = &cd_actions[result->action];
    int count = result->operand_count;
    if (count < action->least_operands)
        return CD_FAIL(CD_BAD_INPUT, "usage: convdist %s %s; convdist --help says more",
                       action->name, action->operands);
    if (count > action->most_operands)
        return CD_FAIL(CD_BAD_INPUT, "'%.200s' is one argument too many for convdist %s %s",
                       result->operands[action->most_operands], action->name, action->operands);
    if (result->command.resume && result->command.restart)
        return CD_FAIL(CD_BAD_INPUT, "give --resume or --restart, not both");
    if (result->action != CD_DO_EVAL && result->action != CD_DO_PREDICT)
        return CD_OK;
    cd_overrides *overrides = &result->overrides;
    overrides->purpose = result->action == CD_DO_EVAL ? CD_PURPOSE_EVAL : CD_PURPOSE_PREDICT;
    if (result->action == CD_DO_PREDICT && count > 2)
        overrides->output = result->operands[--count];
    overrides->inputs = (const char *const *)result->operands + 1;
    overrides->input_count = count - 1;
    return CD_OK;
}

bool cd_arguments_ask_for_json(int count, char **words) {
    for (int i = 0; i < count; i++)
        if (strcmp(words[i], "--json") == 0)
            return true;
    return false;
}

cd_status cd_arguments_parse(cd_pool *pool, int count, char **words, cd_arguments *arguments) {
    const char **overrides = CD_NEW(pool, const char *, count);
    *arguments =
        (cd_arguments){.operands = CD_NEW(pool, char *, count + 1), .overrides.items = overrides};
    arguments->json = cd_arguments_ask_for_json(count, words);
    int action_place = 0;
    CD_TRY(find_action(count, words, arguments, &action_place));
    bool packs = arguments->action == CD_DO_PACK, only_operands = false;
    for (int i = 0; i < count; i++) {
        const cd_flag *flag = find_flag(words[i]);
        bool own = !only_operands && (!packs || (flag && flag->actions == ~0U));
        if (i == action_place)
            continue;
        if (own && strcmp(words[i], "--") == 0)
            only_operands = true;
        else if (own && words[i][0] == '-')
            CD_TRY(read_flag(pool, count, words, &i, arguments));
        else if (own && is_override(words[i]))
            overrides[arguments->overrides.count++] = words[i];
        else
            arguments->operands[arguments->operand_count++] = words[i];
    }
    return arguments->help || arguments->version ? CD_OK : check_operands(arguments);
}
