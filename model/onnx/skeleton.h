// The structure of an ONNX file, without its large tensors. protobuf-c parses only from memory,
// copies every field, and recurses as deep as a file says. So the file is first copied without its
// bulk and within limits, and that copy is what it parses.
#pragma once

#include <stdio.h>

#include <onnx.pb-c.h>

#include "base/number.h"
#include "base/pool.h"

typedef struct {
    // A tensor whose values were left behind has their range of the file as its `segment`.
    // Documentation, annotations, subgraphs and fields newer than the schema are gone.
    Onnx__ModelProto *proto;
    int64_t bytes; // that it takes of the pool
    uint64_t hash;
} cd_skeleton;

cd_status cd_skeleton_read(cd_pool *pool, FILE *file, int64_t file_bytes, cd_skeleton *skeleton);

enum { CD_WIRE_VARINT, CD_WIRE_64, CD_WIRE_LENGTH, CD_WIRE_32 = 5, CD_VARINT_BYTES = 10 };

// Gives the bytes written.
int cd_varint_write(uint64_t value, uint8_t bytes[CD_VARINT_BYTES]);
