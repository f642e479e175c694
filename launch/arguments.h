// The command line, and the tables of commands and flags that help and completion are made from.
#pragma once

#include "engine/commands.h"
#include "launch/overrides.h"

typedef enum {
    CD_DO_TRAIN,
    CD_DO_EVAL,
    CD_DO_PREDICT,
    CD_DO_PLAN,
    CD_DO_VERIFY,
    CD_DO_EXPORT,
    CD_DO_PACK, // from here on there is no job
    CD_DO_HELP,
    CD_ACTIONS,
} cd_action;

typedef struct {
    const char *name, *operands;
    int least_operands, most_operands;
    const char *summary; // one line
    const char *details, *example;
} cd_action_entry;

extern const cd_action_entry cd_actions[CD_ACTIONS];

typedef struct {
    cd_action action;
    bool action_given, purpose_given, json, help, version;
    int operand_count;
    char **operands; // the job first; for `pack`, all of its own arguments
    cd_overrides overrides;
    cd_command command;
    const char *html;
} cd_arguments;

typedef struct {
    const char *name;  // NULL ends the table
    const char *value; // its placeholder, or NULL if it takes none
    unsigned actions;  // a bit for each that takes it
    const char *help;
    size_t at; // in cd_arguments: of the bool that it sets, or of what `read` fills
    cd_status (*read)(const cd_yaml *value, const char *name, cd_arguments *arguments);
} cd_flag;

extern const cd_flag cd_flags[];

// `words` leaves out the program's name. The first holds even where the words are faulty.
bool cd_arguments_ask_for_json(int count, char **words);
cd_status cd_arguments_parse(cd_pool *pool, int count, char **words, cd_arguments *arguments);
