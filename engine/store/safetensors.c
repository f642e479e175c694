#include "engine/store/safetensors.h"

#include <stdlib.h>

#include "engine/io/file.h"

enum { LENGTH_BYTES = 8, RECORD_VERSION = 1 };

static const char *const type_names[CD_STORED_OTHER] = {
    [CD_STORED_F32] = "F32",   [CD_STORED_F64] = "F64", [CD_STORED_F16] = "F16",
    [CD_STORED_BF16] = "BF16", [CD_STORED_I64] = "I64",
};

static bool parse_entry(json_t *entry, int64_t data_offset, cd_entry *tensor, int64_t *bytes) {
    const char *type = NULL;
    json_t *shape = NULL;
    json_int_t begin = 0, end = 0;
    if (json_unpack(entry, "{ss so s[II!]}", "dtype", &type, "shape", &shape, "data_offsets",
                    &begin, &end) != 0 ||
        !json_is_array(shape) || json_array_size(shape) > CD_ENTRY_RANK || begin < 0 ||
        end < begin || end > INT64_MAX - data_offset)
        return false;
    while (tensor->type < CD_STORED_OTHER && strcmp(type, type_names[tensor->type]) != 0)
        tensor->type++;
    for (; tensor->rank < (int)json_array_size(shape); tensor->rank++) {
        const json_t *extent = json_array_get(shape, (size_t)tensor->rank);
        tensor->dims[tensor->rank] = json_is_integer(extent) ? json_integer_value(extent) : -1;
    }
    tensor->offset = data_offset + begin;
    *bytes = end - begin;
    return tensor->type == CD_STORED_OTHER || cd_entry_bytes(tensor) == *bytes;
}

static cd_status parse_record(cd_tensors *file, const json_t *metadata) {
    const char *text = json_string_value(json_object_get(metadata, "convdist"));
    if (!text)
        return CD_OK;
    file->record = json_loads(text, 0, NULL);
    json_int_t version = json_integer_value(json_object_get(file->record, "version"));
    if (version < 1)
        return CD_FAIL(CD_BAD_INPUT, "%s is damaged: its metadata is not readable", file->path);
    if (version > RECORD_VERSION)
        return CD_FAIL(CD_BAD_INPUT,
                       "%s has metadata of version %lld, from a later convdist; this one reads "
                       "up to version %d",
                       file->path, version, RECORD_VERSION);
    return CD_OK;
}

typedef struct {
    int64_t offset, bytes;
    const char *name;
} span;

static int by_offset(const void *a, const void *b) {
    const span *first = a, *second = b;
    if (first->offset != second->offset)
        return first->offset < second->offset ? -1 : 1;
    return (first->bytes > second->bytes) - (first->bytes < second->bytes);
}

// The format has the tensors follow one another, with no gap or overlap, to the end of the file.
static cd_status check_spans(const cd_tensors *file, span *spans, int64_t end, int64_t file_bytes) {
    qsort(spans, (size_t)file->count, sizeof *spans, by_offset);
    for (int i = 0; i < file->count; i++) {
        if (spans[i].offset != end)
            return CD_FAIL(CD_BAD_INPUT,
                           "%s is damaged: %s does not start where the tensor before it ends",
                           file->path, spans[i].name);
        end += spans[i].bytes;
    }
    if (end != file_bytes)
        return CD_FAIL(CD_BAD_INPUT, "%s is %s: its header describes %lld bytes, and it has %lld",
                       file->path, end > file_bytes ? "cut short" : "damaged", (long long)end,
                       (long long)file_bytes);
    return CD_OK;
}

static cd_status parse_header(cd_tensors *file, json_t *header, int64_t data_offset,
                              int64_t file_bytes) {
    file->tensors = CD_NEW(&file->pool, cd_entry, json_object_size(header));
    span *spans = CD_NEW(&file->pool, span, json_object_size(header));
    const char *name = NULL;
    json_t *entry = NULL;
    json_object_foreach(header, name, entry) {
        if (strcmp(name, "__metadata__") == 0) {
            CD_TRY(parse_record(file, entry));
            continue;
        }
        cd_entry *tensor = &file->tensors[file->count];
        span *place = &spans[file->count++];
        place->name = tensor->name = cd_pool_printf(&file->pool, "%s", name);
        if (!parse_entry(entry, data_offset, tensor, &place->bytes))
            return CD_FAIL(CD_BAD_INPUT,
                           "%s is damaged: the type, shape and offsets of %s do not agree",
                           file->path, name);
        place->offset = tensor->offset;
    }
    return check_spans(file, spans, data_offset, file_bytes);
}

cd_status cd_safetensors_list(cd_tensors *file, int64_t file_bytes) {
    struct {
        uint64_t length;
        char brace;
    } start;
    CD_TRY(cd_file_read(file->descriptor, &start, LENGTH_BYTES + 1, 0, file->path));
    if (start.brace != '{' || start.length > CD_TENSORS_LIST_BYTES)
        return CD_FAIL(CD_BAD_INPUT,
                       "%s is neither a checkpoint nor a safetensors file with a header of at "
                       "most %d MiB",
                       file->path, CD_TENSORS_LIST_BYTES >> 20);
    int64_t length = (int64_t)start.length;
    if (LENGTH_BYTES + length > file_bytes)
        return CD_FAIL(CD_BAD_INPUT, "%s is cut short: it ends inside its header", file->path);
    char *text = CD_NEW(&file->pool, char, length);
    CD_TRY(cd_file_read(file->descriptor, text, length, LENGTH_BYTES, file->path));
    json_error_t error;
    json_t *header = json_loadb(text, (size_t)length, JSON_REJECT_DUPLICATES, &error);
    if (!header)
        return CD_FAIL(CD_BAD_INPUT, "%s has a damaged header: %s", file->path, error.text);
    cd_status status = parse_header(file, header, LENGTH_BYTES + length, file_bytes);
    json_decref(header);
    return status;
}

static json_t *metadata_of(const cd_tensors *file) {
    json_t *record = json_pack("{si}", "version", RECORD_VERSION);
    json_object_update_missing(record, file->record);
    char *text = json_dumps(record, JSON_COMPACT);
    json_t *metadata = json_pack("{ss ss}", "format", "pt", "convdist", text);
    free(text);
    json_decref(record);
    return metadata;
}

// Lists the tensors of one type, which start at `*end`.
static bool list_type(cd_tensors *file, cd_stored_type type, json_t *header, json_int_t *end) {
    for (cd_entry *tensor = file->tensors; tensor < file->tensors + file->count; tensor++) {
        if (tensor->type != type)
            continue;
        json_t *shape = json_array();
        for (int axis = 0; axis < tensor->rank; axis++)
            json_array_append_new(shape, json_integer(tensor->dims[axis]));
        tensor->offset = *end;
        *end += cd_entry_bytes(tensor);
        json_t *entry = json_pack("{ss so s[II]}", "dtype", type_names[type], "shape", shape,
                                  "data_offsets", (json_int_t)tensor->offset, *end);
        if (json_object_set_new(header, tensor->name, entry) != 0)
            return false;
    }
    return true;
}

cd_status cd_safetensors_begin(cd_tensors *file) {
    json_t *header = json_pack("{so}", "__metadata__", metadata_of(file));
    json_int_t end = 0;
    // Wider types come first, so that every tensor is aligned for readers that map the file.
    bool listed = list_type(file, CD_STORED_I64, header, &end) &&
                  list_type(file, CD_STORED_F32, header, &end);
    int64_t length = cd_round_up((int64_t)json_dumpb(header, NULL, 0, JSON_COMPACT), 8);
    char *start = CD_NEW(&file->pool, char, LENGTH_BYTES + length);
    memcpy(start, &length, LENGTH_BYTES);
    memset(start + LENGTH_BYTES, ' ', (size_t)length);
    json_dumpb(header, start + LENGTH_BYTES, (size_t)length, JSON_COMPACT);
    json_decref(header);
    if (!listed)
        return CD_FAIL(CD_BAD_INPUT, "cannot write %s: a tensor's name is not UTF-8", file->path);
    for (int i = 0; i < file->count; i++)
        file->tensors[i].offset += LENGTH_BYTES + length;
    return cd_file_write(file->descriptor, start, LENGTH_BYTES + length, 0, file->path);
}
