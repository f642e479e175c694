// The keys of a job file, as tables that both the parser and the JSON Schema are made from. A new
// key is a field of cd_job and a row in job_keys.c.
#pragma once

#include "engine/job.h"
#include "launch/values.h"

typedef struct cd_key cd_key;

// One job, while it is read.
typedef struct {
    cd_pool *pool;       // of the job
    cd_pool *temporary;  // of the tree
    const char *folder;  // of the job file: empty, or ending with a slash
    const cd_yaml *root; // with the overrides in it
    cd_job *job;
    json_t *layer_index; // from a name to a layer, once the layers are read
} cd_reading;

// One key with its value.
typedef struct {
    cd_reading *reading;
    const cd_key *key;
    const char *name; // dotted
    const cd_yaml *node;
    void *field;      // of the job
    json_t *resolved; // set by `read`, also where it fails: the value in one canonical form
} cd_job_entry;

typedef struct {
    cd_status (*read)(cd_job_entry *entry);
    const char *schema; // JSON, to which the key's own range, words and keys are added
} cd_key_kind;

struct cd_key {
    const char *name; // NULL ends a table
    const cd_key_kind *kind;
    size_t at; // the field's offset in cd_job
    const char *help;
    const char *fallback; // the default, as YAML
    bool required;
    const cd_range *range;
    const char *const *words;
    const cd_key *keys; // of a section; of a choice, its types as sections
    size_t count_at;    // of the int that counts a list
    size_t given_at;    // 0, or of a bool that says the key was given
};

extern const cd_key cd_job_keys;

// The kinds, with the type of field that each fills. Keys are read in the order of their table.
extern const cd_key_kind cd_kind_section,   // none; its keys are read even if it is absent
    cd_kind_optional_section,               // none
    cd_kind_choice,                         // an enumeration; written like a layer
    cd_kind_word,                           // an enumeration
    cd_kind_integer,                        // int64_t
    cd_kind_number,                         // double
    cd_kind_boolean,                        // bool
    cd_kind_text,                           // const char *
    cd_kind_names,                          // const char **
    cd_kind_bytes,                          // int64_t
    cd_kind_seconds,                        // double
    cd_kind_pair,                           // double[2]
    cd_kind_dims,                           // int
    cd_kind_spatial,                        // int64_t[CD_SPATIAL]
    cd_kind_flips,                          // bool[CD_SPATIAL]
    cd_kind_axes,                           // const char *
    cd_kind_shape,                          // int64_t[1 + CD_SPATIAL]
    cd_kind_scaling,                        // cd_scaling
    cd_kind_pins,                           // const cd_pin *
    cd_kind_path,                           // const char *
    cd_kind_scratch,                        // const char *, NULL for `none`
    cd_kind_files, cd_kind_files_alongside, // const char **; the second as many as the first
    cd_kind_layers, cd_kind_losses;         // cd_network

// The int at the key's `count_at`.
int *cd_job_entry_count(const cd_job_entry *entry);

// A copy that lasts as long as the job.
const char *cd_job_entry_keep(const cd_job_entry *entry, const char *text);

// The names of a table, ending with NULL.
const char **cd_key_names(cd_pool *pool, const cd_key *keys);

// The names of the axes that `partition` pins, in cd_cut's order and ending with NULL.
const char **cd_split_names(cd_pool *pool);
