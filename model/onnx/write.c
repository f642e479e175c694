// Writing a model without holding its weights. protobuf-c packs each message but for the field
// that leads to them, which is then appended: fields may come in any order.
#include <errno.h>
#include <inttypes.h>

#include "model/onnx/builder.h"
#include "model/onnx/skeleton.h"

enum { GRAPH_FIELD = 7, INITIALIZER_FIELD = 5, RAW_DATA_FIELD = 9 };
enum { PIECE_BYTES = 1 << 20, LEAST_EXTERNAL_BYTES = 1024 };

static cd_status put(FILE *file, const void *data, int64_t bytes) {
    if (bytes > 0 && fwrite(data, (size_t)bytes, 1, file) != 1)
        return CD_FAIL(CD_FAILED, "cannot write the ONNX model: %s", strerror(errno));
    return CD_OK;
}

static int64_t message_bytes(const ProtobufCMessage *message) {
    return (int64_t)protobuf_c_message_get_packed_size(message);
}

static cd_status put_message(cd_onnx_builder *builder, const ProtobufCMessage *message) {
    uint8_t *packed = CD_NEW(builder->pool, uint8_t, message_bytes(message));
    return put(builder->options->file, packed, (int64_t)protobuf_c_message_pack(message, packed));
}

// Of a field with a one-byte tag that holds this many bytes.
static int64_t field_bytes(int64_t bytes) {
    uint8_t length[CD_VARINT_BYTES];
    return 1 + cd_varint_write((uint64_t)bytes, length) + bytes;
}

static cd_status begin_field(FILE *file, int field, int64_t bytes) {
    uint8_t start[1 + CD_VARINT_BYTES] = {(uint8_t)(field << 3 | CD_WIRE_LENGTH)};
    return put(file, start, 1 + cd_varint_write((uint64_t)bytes, start + 1));
}

static int64_t value_bytes(const cd_onnx_bulk *bulk) {
    return bulk->state ? cd_shape_volume(&bulk->state->shape) * (int64_t)sizeof(float)
                       : cd_dims_volume(&bulk->stored->dims) * bulk->stored->element_bytes;
}

static int64_t tensor_bytes(const cd_onnx_bulk *bulk) {
    return message_bytes(&bulk->head.base) +
           (bulk->head.has_data_location ? 0 : field_bytes(value_bytes(bulk)));
}

static void point_outside(cd_onnx_builder *builder, cd_onnx_bulk *bulk, int64_t offset) {
    cd_pool *pool = builder->pool;
    const char *entries[][2] = {{"location", builder->options->data_name},
                                {"offset", cd_pool_printf(pool, "%" PRId64, offset)},
                                {"length", cd_pool_printf(pool, "%" PRId64, value_bytes(bulk))}};
    for (int i = 0; i < CD_COUNT(entries); i++) {
        Onnx__StringStringEntryProto *entry = CD_NEW(pool, Onnx__StringStringEntryProto, 1);
        onnx__string_string_entry_proto__init(entry);
        entry->key = (char *)entries[i][0];
        entry->value = (char *)entries[i][1];
        *CD_PUSH(pool, bulk->head.external_data, bulk->head.n_external_data) = entry;
    }
    bulk->head.has_data_location = true;
    bulk->head.data_location = ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL;
}

static cd_status put_tensor(cd_onnx_builder *builder, const cd_onnx_bulk *bulk, float *piece) {
    const cd_onnx_export_options *options = builder->options;
    int64_t total = value_bytes(bulk), each = sizeof *piece;
    CD_TRY(begin_field(options->file, INITIALIZER_FIELD, tensor_bytes(bulk)));
    CD_TRY(put_message(builder, &bulk->head.base));
    if (!bulk->head.has_data_location)
        CD_TRY(begin_field(options->file, RAW_DATA_FIELD, total));
    for (int64_t done = 0; done < total; done += PIECE_BYTES) {
        int64_t bytes = cd_min(PIECE_BYTES, total - done);
        CD_TRY(bulk->state
                   ? options->read(options->context, bulk->state, done / each, bytes / each, piece)
                   : cd_stored_read_bytes(bulk->stored, done, bytes, piece));
        CD_TRY(
            put(bulk->head.has_data_location ? options->data_file : options->file, piece, bytes));
    }
    return CD_OK;
}

cd_status cd_onnx_write(cd_onnx_builder *builder) {
    Onnx__OperatorSetIdProto opset = ONNX__OPERATOR_SET_ID_PROTO__INIT;
    opset.domain = "";
    opset.has_version = true;
    opset.version = builder->opset;
    Onnx__ModelProto model = ONNX__MODEL_PROTO__INIT;
    model.has_ir_version = true;
    model.ir_version = builder->opset < 19 ? 8 : 9;
    if (builder->imported)
        model.ir_version = cd_max(builder->imported->proto->ir_version, 4);
    // The producer decides a few meanings, so a model that was imported keeps its own.
    model.producer_name = builder->imported ? builder->imported->proto->producer_name : "convdist";
    model.domain = "convdist";
    model.n_opset_import = 1;
    model.opset_import = (Onnx__OperatorSetIdProto *[]){&opset};

    int64_t graph_bytes = message_bytes(&builder->graph.base), outside_bytes = 0;
    for (int i = 0; i < builder->bulk_count; i++) {
        cd_onnx_bulk *bulk = &builder->bulk[i];
        if (builder->options->data_file && value_bytes(bulk) >= LEAST_EXTERNAL_BYTES) {
            point_outside(builder, bulk, outside_bytes);
            outside_bytes += value_bytes(bulk);
        }
        graph_bytes += field_bytes(tensor_bytes(bulk));
    }
    if (message_bytes(&model.base) + field_bytes(graph_bytes) > CD_ONNX_MOST_BYTES)
        return CD_REFUSE("the model takes %" PRId64 " bytes, and one ONNX file holds 2 GiB at most",
                         graph_bytes);
    CD_TRY(put_message(builder, &model.base));
    CD_TRY(begin_field(builder->options->file, GRAPH_FIELD, graph_bytes));
    CD_TRY(put_message(builder, &builder->graph.base));
    float *piece = CD_NEW(builder->pool, float, PIECE_BYTES / sizeof *piece);
    for (int i = 0; i < builder->bulk_count; i++)
        CD_TRY(put_tensor(builder, &builder->bulk[i], piece));
    return CD_OK;
}
