#include "launch/help.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

#include "launch/job_keys.h"
#include "launch/job_schema.h"
#include "launch/layer_options.h"
#include "launch/pack_command.h"

static const char purpose[] = "train and run convolutional networks too big for one device";

static const char overrides[] =
    "An argument dotted.key=value replaces a key of the job; the value is YAML, and\n"
    "null unsets. Each command runs alone, under mpirun and under srun.";

static const char statuses[] =
    "0 done; 1 failed while running; 2 bad job or input; 3 does not fit;\n"
    "75 stopped early, with a checkpoint saved.";

// Help and the manual say the same things, laid out for a terminal or in roff.
typedef struct {
    FILE *file;
    cd_pool *pool;
    bool roff;
} writer;

static void put_text(const writer *w, const char *text) {
    if (w->roff)
        fputs("\\&", w->file);
    for (; *text; text++) {
        if (w->roff && (*text == '-' || *text == '\\'))
            fputc('\\', w->file);
        fputc(*text, w->file);
        if (w->roff && *text == '\n')
            fputs("\\&", w->file);
    }
    fputc('\n', w->file);
}

static void put_paragraph(const writer *w, const char *text) {
    fputs(w->roff ? ".PP\n" : "\n", w->file);
    put_text(w, text);
}

static void put_term(const writer *w, int indent, const char *term, const char *meaning) {
    enum { TERM_COLUMNS = 30 };
    if (w->roff) {
        fputs(".TP\n.B ", w->file);
        put_text(w, term);
    } else {
        fprintf(w->file, "%*s%-*s ", indent, "", TERM_COLUMNS - indent, term);
    }
    put_text(w, meaning);
}

static void put_flags(const writer *w, unsigned actions, bool common) {
    for (const cd_flag *flag = cd_flags; flag->name; flag++) {
        const char *value = flag->value ? flag->value : "";
        if ((flag->actions & actions) && (common || flag->actions != ~0U))
            put_term(w, 2, cd_pool_printf(w->pool, "%s %s", flag->name, value), flag->help);
    }
}

static void put_action(const writer *w, cd_action action) {
    const cd_action_entry *entry = &cd_actions[action];
    fputs(w->roff ? ".SS " : "usage: ", w->file);
    put_text(w, cd_pool_printf(w->pool, "convdist %s %s", entry->name, entry->operands));
    put_paragraph(w,
                  cd_pool_printf(w->pool, "%c%s.", toupper(*entry->summary), entry->summary + 1));
    put_text(w, entry->details);
    if (!w->roff)
        fputc('\n', w->file);
    put_flags(w, 1U << action, !w->roff);
    if (!w->roff && action != CD_DO_HELP)
        put_paragraph(w, overrides);
    put_paragraph(w, cd_pool_printf(w->pool, "Example: %s", entry->example));
}

static void put_overview(const writer *w) {
    fprintf(w->file, "convdist: %s\n\nusage: convdist [COMMAND] JOB.yaml [dotted.key=value...]\n\n",
            purpose);
    for (int action = 0; action < CD_ACTIONS; action++)
        fprintf(w->file, "  %-9s %s\n", cd_actions[action].name, cd_actions[action].summary);
    put_paragraph(w, overrides);
    put_paragraph(w,
                  "convdist help COMMAND gives a command's options and an example; help keys and\n"
                  "help layers give what a job may hold; --version gives libraries and devices.");
    put_paragraph(w, "Example: mpirun -np 8 convdist train.yaml");
    put_paragraph(w, cd_pool_printf(w->pool, "Exit status: %s", statuses));
}

static const char *with_words(const writer *w, const char *help, const char *const *words) {
    for (int i = 0; words && words[i]; i++)
        help = cd_pool_printf(w->pool, "%s%s%s", help, i == 0 ? ": " : ", ", words[i]);
    return help;
}

static const char *with_default(const writer *w, const char *help, const char *fallback) {
    return fallback ? cd_pool_printf(w->pool, "%s (%s)", help, fallback) : help;
}

// Shows each key under `keys` with its dotted name.
static void visit_keys(const writer *w, const cd_key *keys, const char *prefix,
                       void (*visit)(const writer *w, const cd_key *key, const char *name)) {
    for (const cd_key *key = keys; key && key->name; key++) {
        const char *name = cd_pool_printf(w->pool, "%s%s", prefix, key->name);
        visit(w, key, name);
        visit_keys(w, key->keys, cd_pool_printf(w->pool, "%s.", name), visit);
    }
}

static void put_key(const writer *w, const cd_key *key, const char *name) {
    const char *help = with_words(w, key->help, key->words);
    put_term(w, 0, name, with_default(w, help, key->required ? "required" : key->fallback));
}

static void put_keys(const writer *w) {
    visit_keys(w, cd_job_keys.keys, "", put_key);
}

static const char *option_default(const writer *w, const cd_option *option) {
    if (option->required)
        return "required";
    if (option->words)
        return option->words[0];
    if (option->kind == CD_OPTION_BOOLEAN)
        return option->fallback != 0 ? "true" : "false";
    // A default outside the range stands for one that the option's help explains.
    cd_range range = cd_option_range(option);
    if (option->kind == CD_OPTION_LAYER || option->kind == CD_OPTION_NUMBERS ||
        !isfinite(option->fallback) || option->fallback < range.least)
        return NULL;
    return cd_pool_printf(w->pool, "%g", option->fallback);
}

static void put_types(const writer *w, const cd_layer_type *const *types) {
    for (; *types; types++) {
        put_term(w, 0, (*types)->name, (*types)->help);
        fputs(w->roff ? ".RS\n" : "", w->file);
        for (const cd_option *option = (*types)->options; option && option->name; option++) {
            const char *const *words = option->kind == CD_OPTION_WORD ? option->words : NULL;
            put_term(
                w, 4, option->name,
                with_default(w, with_words(w, option->help, words), option_default(w, option)));
        }
        fputs(w->roff ? ".RE\n" : "", w->file);
    }
}

static void put_layers(const writer *w) {
    put_text(w, "A layer is its type alone, or TYPE: {options}. All take name and from.");
    put_types(w, cd_layer_types);
    put_term(w, 0, "repeat", "a list of layers, a number of times");
    put_paragraph(w, "Losses are written in the same way.");
    put_types(w, cd_loss_types);
}

static void put_manual(const writer *terminal) {
    const writer *w = &(writer){terminal->file, terminal->pool, true};
    fprintf(w->file,
            ".TH CONVDIST 1 \"\" \"convdist " CD_VERSION "\"\n.SH NAME\nconvdist \\- %s\n"
            ".SH SYNOPSIS\n.B convdist\n[COMMAND] JOB.yaml [dotted.key=value...]\n"
            ".SH DESCRIPTION\n",
            purpose);
    put_text(w, overrides);
    for (const cd_flag *flag = cd_flags; flag->name; flag++)
        if (flag->actions == ~0U)
            put_term(w, 0, flag->name, flag->help);
    fputs(".SH COMMANDS\n", w->file);
    for (int action = 0; action < CD_ACTIONS; action++)
        put_action(w, (cd_action)action);
    fputs(".SH KEYS OF A JOB\n", w->file);
    put_keys(w);
    fputs(".SH LAYERS AND LOSSES\n", w->file);
    put_layers(w);
    fputs(".SH EXIT STATUS\n", w->file);
    put_text(w, statuses);
    fputs(".SH SEE ALSO\n.BR mpirun (1)\n", w->file);
}

static void put_key_word(const writer *w, const cd_key *key, const char *name) {
    if (key->kind != &cd_kind_section && key->kind != &cd_kind_optional_section)
        fprintf(w->file, " %s=", name);
}

static void put_completion(const writer *w) {
    FILE *file = w->file;
    fputs("# bash completion for convdist\n_convdist() {\n"
          "    local word=${COMP_WORDS[COMP_CWORD]} words=''\n    local keys='",
          file);
    visit_keys(w, cd_job_keys.keys, "", put_key_word);
    fputs("'\n    case $COMP_CWORD:${COMP_WORDS[1]} in\n    1:*) words='--help --version", file);
    for (int action = 0; action < CD_ACTIONS; action++)
        fprintf(file, " %s", cd_actions[action].name);
    fputs("' keys='' ;;\n", file);
    for (int action = CD_ACTIONS - 1; action >= 0; action--) {
        fprintf(file, "    *:%s) words='", action == CD_DO_TRAIN ? "*" : cd_actions[action].name);
        for (const cd_flag *flag = cd_flags; flag->name; flag++)
            if (flag->actions & (1U << action))
                fprintf(file, " %s", flag->name);
        fputs(action >= CD_DO_PACK ? "' keys='' ;;\n" : "' ;;\n", file);
    }
    fputs("    esac\n"
          "    [[ ${COMP_WORDS[COMP_CWORD - 1]} == = || $word == = ]] && words='' keys=''\n"
          "    [[ -z $word ]] && ((COMP_CWORD > 1)) && words='' keys=''\n"
          "    mapfile -t COMPREPLY < <(compgen -W \"$words $keys\" -- \"$word\"\n"
          "        compgen -f -- \"${word#=}\")\n"
          "    [[ ${COMPREPLY[0]:-} == *= ]] && compopt -o nospace +o filenames 2>/dev/null\n"
          "    return 0\n}\ncomplete -o filenames -F _convdist convdist\n",
          file);
}

static void put_schema(const writer *w) {
    json_t *schema = cd_job_schema();
    json_dumpf(schema, w->file, JSON_INDENT(1) | JSON_REAL_PRECISION(15));
    fputc('\n', w->file);
    json_decref(schema);
}

static const struct {
    const char *name;
    void (*put)(const writer *w);
} topics[] = {{"keys", put_keys},
              {"layers", put_layers},
              {"schema", put_schema},
              {"manual", put_manual},
              {"completion", put_completion}};

static cd_status put_topic(const writer *w, const char *word) {
    const char *names[CD_ACTIONS + CD_COUNT(topics) + 1] = {0};
    for (int i = 0; i + 1 < CD_COUNT(names); i++)
        names[i] = i < CD_ACTIONS ? cd_actions[i].name : topics[i - CD_ACTIONS].name;
    int topic = cd_word_index(word, names);
    if (topic < 0)
        return CD_FAIL(CD_BAD_INPUT, "there is no help on '%.80s'; the nearest is %s", word,
                       cd_nearest_word(word, names));
    if (topic == CD_DO_PACK)
        fprintf(w->file, "%s\nExample: %s\n", cd_pack_help, cd_actions[topic].example);
    else if (topic < CD_ACTIONS)
        put_action(w, (cd_action)topic);
    else
        topics[topic - CD_ACTIONS].put(w);
    return CD_OK;
}

cd_status cd_help(FILE *file, const cd_arguments *arguments) {
    cd_pool pool = {0};
    writer w = {file, &pool, false};
    cd_status status = CD_OK;
    bool is_help = arguments->action == CD_DO_HELP;
    if (is_help && arguments->operand_count > 0)
        status = put_topic(&w, arguments->operands[0]);
    else if (arguments->action_given && arguments->help)
        status = put_topic(&w, cd_actions[arguments->action].name);
    else
        put_overview(&w);
    cd_pool_free(&pool);
    return status;
}
