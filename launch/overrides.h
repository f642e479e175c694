// What the command line changes in a job, done to its tree before any key is read.
#pragma once

#include "launch/document.h"
#include "model/step.h"

typedef struct {
    int count;
    const char *const *items; // each is "dotted.key=value"

    // IN and OUT of `eval` and `predict`, as `purpose` says.
    cd_purpose purpose;
    int input_count;
    const char *const *inputs;
    const char *output; // or NULL
} cd_overrides;

// Two keys of a section, of which a job gives one at most.
typedef struct {
    const char *section, *keys[2];
    bool yields; // to an override of the other key
} cd_rivals;

enum { CD_RIVALS = 3 };
extern const cd_rivals cd_job_rivals[CD_RIVALS];

cd_status cd_overrides_apply(cd_pool *pool, const cd_overrides *overrides, const cd_yaml **root);

// A tree with the value at a dotted key replaced by text that is taken as it is.
cd_status cd_override_text(cd_pool *pool, const char *key, const char *text, const cd_yaml **root);
