// The kinds of key that hold paths. Those in the job file are relative to it; those from the
// command line, to the working folder.
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "launch/job_keys.h"

enum { MOST_FILES = 1000000, MOST_PATH_BYTES = 4096 };

typedef struct {
    const char *folder, *rest; // the folder is never a pattern
} path_parts;

static cd_status split_path(const cd_job_entry *entry, const cd_yaml *node, path_parts *path) {
    CD_TRY(cd_read_text(node, entry->name));
    if (strlen(node->text) > MOST_PATH_BYTES)
        return CD_REFUSE(node, "%s is longer than a path can be", entry->name);
    const char *home = getenv("HOME");
    if (home && strncmp(node->text, "~/", 2) == 0)
        *path = (path_parts){home, node->text + 1};
    else if (node->text[0] == '/' || node->line == 0)
        *path = (path_parts){"", node->text};
    else
        *path = (path_parts){entry->reading->folder, node->text};
    return CD_OK;
}

static cd_status read_path(cd_job_entry *entry) {
    path_parts path = {0};
    CD_TRY(split_path(entry, entry->node, &path));
    *(const char **)entry->field =
        cd_pool_printf(entry->reading->pool, "%s%s", path.folder, path.rest);
    entry->resolved = cd_json_text(entry->node->text);
    return CD_OK;
}

static cd_status read_scratch(cd_job_entry *entry) {
    if (strcasecmp(entry->node->text, "none") != 0)
        return read_path(entry);
    entry->resolved = json_string("none");
    return CD_OK;
}

static const char *escape_pattern(cd_pool *pool, const char *text) {
    char *escaped = CD_NEW(pool, char, 2 * strlen(text) + 1);
    for (char *to = escaped; *text; *to++ = *text++)
        if (strchr("*?[\\", *text))
            *to++ = '\\';
    return escaped;
}

// A pattern that matches nothing is kept, for the command that needs its files to report: a job
// may name training data that is not where it predicts.
static cd_status add_matches(cd_job_entry *entry, const cd_yaml *node, int *count) {
    cd_reading *reading = entry->reading;
    const char ***files = entry->field;
    path_parts path = {0};
    CD_TRY(split_path(entry, node, &path));
    const char *literal = cd_pool_printf(reading->pool, "%s%s", path.folder, path.rest);
    glob_t found = {0};
    if (strpbrk(path.rest, "*?[") && access(literal, F_OK) != 0) {
        const char *folder = escape_pattern(reading->temporary, path.folder);
        glob(cd_pool_printf(reading->temporary, "%s%s", folder, path.rest), 0, NULL, &found);
    }
    if (found.gl_pathc == 0)
        *CD_PUSH(reading->pool, *files, *count) = literal;
    for (size_t i = 0; i < found.gl_pathc && *count <= MOST_FILES; i++)
        *CD_PUSH(reading->pool, *files, *count) = cd_job_entry_keep(entry, found.gl_pathv[i]);
    globfree(&found);
    if (*count > MOST_FILES)
        return CD_REFUSE(node, "%s is past the limit of %d files", entry->name, MOST_FILES);
    return CD_OK;
}

static cd_status add_files(cd_job_entry *entry, int *file_count) {
    int count = 0;
    const cd_yaml *const *items = cd_yaml_items(&entry->node, &count);
    if (count == 0)
        return CD_REFUSE(entry->node, "%s lists no file", entry->name);
    entry->resolved = json_array();
    for (int i = 0; i < count; i++) {
        CD_TRY(add_matches(entry, items[i], file_count));
        json_array_append_new(entry->resolved, cd_json_text(items[i]->text));
    }
    return CD_OK;
}

static cd_status read_files(cd_job_entry *entry) {
    return add_files(entry, cd_job_entry_count(entry));
}

static cd_status read_files_alongside(cd_job_entry *entry) {
    int count = 0;
    CD_TRY(add_files(entry, &count));
    if (count != *cd_job_entry_count(entry))
        return CD_REFUSE(entry->node, "%s must give one file for each of the %d of inputs, not %d",
                         entry->name, *cd_job_entry_count(entry), count);
    return CD_OK;
}

static const char files_schema[] =
    "{\"type\": [\"string\", \"array\"], \"items\": {\"type\": \"string\"}}";

const cd_key_kind cd_kind_path = {read_path, "{\"type\": \"string\"}"};
const cd_key_kind cd_kind_scratch = {read_scratch, "{\"type\": \"string\"}"};
const cd_key_kind cd_kind_files = {read_files, files_schema};
const cd_key_kind cd_kind_files_alongside = {read_files_alongside, files_schema};
