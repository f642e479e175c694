#include "model/onnx/skeleton.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/random.h"

enum {
    MOST_DEPTH = 16,
    MOST_FIELDS = 1 << 20,
    MOST_MIB = 64,
    MOST_NAME_BYTES = 4096,
    MOST_KEPT_TENSOR_BYTES = 256,
    LENGTH_BYTES = 4, // a message's length is padded to this, so that it can be filled in later
};

typedef struct {
    FILE *file;
    int64_t position, fields;
    uint8_t *copy;
    int64_t used_bytes, capacity_bytes;
} reader;

static cd_status damaged(const reader *in) {
    return CD_FAIL(CD_BAD_INPUT,
                   "it is cut short, damaged or not an ONNX model (at byte %" PRId64 ")",
                   in->position);
}

int cd_varint_write(uint64_t value, uint8_t bytes[CD_VARINT_BYTES]) {
    int count = 0;
    for (; value >= 0x80; value >>= 7)
        bytes[count++] = (uint8_t)(value | 0x80);
    bytes[count] = (uint8_t)value;
    return count + 1;
}

static cd_status read_varint(reader *in, int64_t end, uint64_t *value) {
    *value = 0;
    for (int i = 0; i < CD_VARINT_BYTES && in->position < end; i++) {
        int byte = getc(in->file);
        if (byte == EOF)
            break;
        in->position++;
        *value |= (uint64_t)(byte & 0x7f) << (7 * i);
        if (byte < 0x80)
            return CD_OK;
    }
    return damaged(in);
}

static cd_status make_room(reader *in, int64_t bytes) {
    if (bytes > MOST_MIB * CD_MIB - in->used_bytes)
        return CD_FAIL(CD_BAD_INPUT, "its structure, weights aside, is over the limit of %d MiB",
                       MOST_MIB);
    if (in->used_bytes + bytes <= in->capacity_bytes)
        return CD_OK;
    in->capacity_bytes = 2 * (in->used_bytes + bytes);
    uint8_t *grown = realloc(in->copy, (size_t)in->capacity_bytes);
    if (!grown)
        return CD_FAIL(CD_FAILED, "there is no memory to read it");
    in->copy = grown;
    return CD_OK;
}

static cd_status put_varint(reader *in, uint64_t value) {
    CD_TRY(make_room(in, CD_VARINT_BYTES));
    in->used_bytes += cd_varint_write(value, in->copy + in->used_bytes);
    return CD_OK;
}

static cd_status copy_bytes(reader *in, int64_t count) {
    CD_TRY(make_room(in, count));
    if (fread(in->copy + in->used_bytes, 1, (size_t)count, in->file) != (size_t)count)
        return damaged(in);
    in->used_bytes += count;
    in->position += count;
    return CD_OK;
}

static cd_status skip_bytes(reader *in, int64_t count) {
    in->position += count;
    return count == 0 || fseeko(in->file, in->position, SEEK_SET) == 0 ? CD_OK : damaged(in);
}

// Well-formed UTF-8 with no control characters: names go into messages, tables and JSON.
static bool is_name(const uint8_t *text, int64_t count) {
    static const uint32_t least[] = {0x20, 0xa0, 0x800, 0x10000};
    for (int64_t i = 0; i < count;) {
        int more = (text[i] >= 0xc0) + (text[i] >= 0xe0) + (text[i] >= 0xf0);
        uint32_t code = text[i++] & (more ? 0x7fU >> more : 0xffU);
        for (int k = 0; k < more; k++, i++) {
            if (i == count || (text[i] & 0xc0) != 0x80)
                return false;
            code = code << 6 | (text[i] & 0x3fU);
        }
        if (code < least[more] || code > (more ? 0x10ffff : 0x7e) || code >> 11 == 0xd800 >> 11)
            return false;
    }
    return count <= MOST_NAME_BYTES;
}

static bool is_among(const ProtobufCFieldDescriptor *field, const char *const *names) {
    while (*names && strcmp(field->name, *names) != 0)
        names++;
    return *names;
}

static bool is_dropped(const ProtobufCFieldDescriptor *field) {
    static const char *const names[] = {
        "doc_string", "metadata_props", "value_info",  "training_info",           "functions",
        "g",          "graphs",         "string_data", "quantization_annotation", NULL};
    return !field || is_among(field, names);
}

// Fields that hold the same little-endian bytes as raw_data would.
static bool is_bulk(const ProtobufCFieldDescriptor *field, int64_t bytes) {
    static const char *const names[] = {"raw_data", "float_data", "double_data", NULL};
    return bytes > MOST_KEPT_TENSOR_BYTES && is_among(field, names);
}

static cd_status put_segment(reader *in, int64_t bytes) {
    enum { SEGMENT_FIELD = 3 };
    Onnx__TensorProto__Segment segment = ONNX__TENSOR_PROTO__SEGMENT__INIT;
    segment.has_begin = segment.has_end = true;
    segment.begin = in->position;
    segment.end = in->position + bytes;
    size_t size = protobuf_c_message_get_packed_size(&segment.base);
    CD_TRY(put_varint(in, SEGMENT_FIELD << 3 | CD_WIRE_LENGTH));
    CD_TRY(put_varint(in, size));
    CD_TRY(make_room(in, (int64_t)size));
    in->used_bytes += (int64_t)protobuf_c_message_pack(&segment.base, in->copy + in->used_bytes);
    return skip_bytes(in, bytes);
}

static cd_status copy_message(reader *in, const ProtobufCMessageDescriptor *type, int64_t end,
                              int depth);

static cd_status copy_nested(reader *in, const ProtobufCMessageDescriptor *type, int64_t bytes,
                             int depth) {
    if (depth == MOST_DEPTH)
        return CD_FAIL(CD_BAD_INPUT, "its messages nest more than %d deep", MOST_DEPTH);
    if (type == &onnx__tensor_proto__segment__descriptor)
        return CD_FAIL(CD_BAD_INPUT, "it stores a tensor in segments, which is not supported");
    CD_TRY(make_room(in, LENGTH_BYTES));
    int64_t start = in->used_bytes += LENGTH_BYTES;
    CD_TRY(copy_message(in, type, in->position + bytes, depth + 1));
    for (int i = 0; i < LENGTH_BYTES; i++)
        in->copy[start - LENGTH_BYTES + i] =
            (uint8_t)(((in->used_bytes - start) >> (7 * i) & 0x7f) |
                      (i < LENGTH_BYTES - 1 ? 0x80 : 0));
    return CD_OK;
}

// `number` is the field's value or length, where its wire type has one.
static cd_status copy_field(reader *in, const ProtobufCFieldDescriptor *field, uint64_t tag,
                            uint64_t number, int64_t bytes, int depth) {
    bool sized = (tag & 7) == CD_WIRE_LENGTH;
    CD_TRY(put_varint(in, tag));
    if (field->type == PROTOBUF_C_TYPE_MESSAGE)
        return sized ? copy_nested(in, field->descriptor, bytes, depth) : damaged(in);
    if (sized || (tag & 7) == CD_WIRE_VARINT)
        CD_TRY(put_varint(in, number));
    CD_TRY(copy_bytes(in, bytes));
    if (field->type == PROTOBUF_C_TYPE_STRING && !is_name(in->copy + in->used_bytes - bytes, bytes))
        return CD_FAIL(CD_BAD_INPUT,
                       "a name in it is not printable UTF-8 of at most %d bytes (at byte %" PRId64
                       ")",
                       MOST_NAME_BYTES, in->position);
    return CD_OK;
}

static cd_status copy_message(reader *in, const ProtobufCMessageDescriptor *type, int64_t end,
                              int depth) {
    uint64_t seen = 0; // a bit for each field that may not come twice; bit 0 is the bulk
    while (in->position < end) {
        uint64_t tag = 0, number = 0;
        CD_TRY(read_varint(in, end, &tag));
        uint64_t wire = tag & 7, id = tag >> 3;
        if (wire == CD_WIRE_VARINT || wire == CD_WIRE_LENGTH)
            CD_TRY(read_varint(in, end, &number));
        else if (wire != CD_WIRE_32 && wire != CD_WIRE_64)
            return damaged(in);
        const uint64_t sizes[] = {[CD_WIRE_64] = 8, [CD_WIRE_LENGTH] = number, [CD_WIRE_32] = 4};
        if (id == 0 || id > INT32_MAX || sizes[wire] > (uint64_t)(end - in->position))
            return damaged(in);
        if (++in->fields > MOST_FIELDS)
            return CD_FAIL(CD_BAD_INPUT, "it has more than the limit of %d fields", MOST_FIELDS);
        int64_t bytes = (int64_t)sizes[wire];
        const ProtobufCFieldDescriptor *field =
            protobuf_c_message_descriptor_get_field(type, (unsigned)id);
        if (is_dropped(field)) {
            CD_TRY(skip_bytes(in, bytes));
            continue;
        }
        bool bulk = is_bulk(field, bytes);
        uint64_t bit = bulk ? 1 : (uint64_t)(field->label != PROTOBUF_C_LABEL_REPEATED) << id % 64;
        if (seen & bit)
            return damaged(in);
        seen |= bit;
        CD_TRY(bulk ? put_segment(in, bytes) : copy_field(in, field, tag, number, bytes, depth));
    }
    return CD_OK;
}

typedef struct {
    cd_pool *pool;
    int64_t bytes;
} counted_pool;

static void *allocate(void *context, size_t bytes) {
    counted_pool *from = context;
    from->bytes += cd_round_up((int64_t)bytes, sizeof(max_align_t));
    return cd_pool_allocate(from->pool, bytes, 1);
}

static void leave_to_pool(void *context, void *data) {
    (void)context;
    (void)data;
}

cd_status cd_skeleton_read(cd_pool *pool, FILE *file, int64_t file_bytes, cd_skeleton *skeleton) {
    reader in = {.file = file};
    cd_status status = copy_message(&in, &onnx__model_proto__descriptor, file_bytes, 0);
    if (status == CD_OK) {
        counted_pool memory = {.pool = pool};
        ProtobufCAllocator allocator = {allocate, leave_to_pool, &memory};
        skeleton->proto = onnx__model_proto__unpack(&allocator, (size_t)in.used_bytes, in.copy);
        skeleton->bytes = memory.bytes;
        skeleton->hash = cd_hash_bytes(0, in.copy, in.used_bytes);
        if (!skeleton->proto || !skeleton->proto->graph)
            status = damaged(&in);
    }
    free(in.copy);
    return status;
}
