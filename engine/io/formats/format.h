// The one interface to every kind of file. A format says what array a file holds and, unless its
// elements lie plainly in the file, decodes a block of it. Results are first written plainly, by
// all ranks, and then encoded if the format needs that.
#pragma once

#include <stdio.h>

#include "engine/io/cache.h"

typedef struct cd_format cd_format;

typedef struct {
    const char *path;
    int part;            // from 1, in a set that `pack` divided by size; otherwise 0
    const char *dataset; // in HDF5; NULL for the only one, or else `fallback`
    const char *fallback;
    const char *key; // of the job, that names the dataset
    bool labels;     // a palette's indices are wanted, not its colours
} cd_address;

typedef struct {
    const cd_format *format; // NULL once it is closed
    cd_address address;
    cd_array array;
    void *handle;
} cd_reader;

typedef struct {
    cd_array array;     // `create` sets its offset
    const char *source; // the input that it is made from, if that is one file
    const char *name;   // for messages
} cd_writing;

struct cd_format {
    const char *name;
    const char *const *extensions; // ends with NULL; the first is written
    const char *magic;             // first bytes that overrule the extension, or NULL
    int64_t library_bytes;         // resident once it is in use

    cd_status (*open)(cd_reader *reader);
    cd_status (*decode)(const cd_reader *reader, const cd_box *block, cd_sink *sink);
    void (*close)(void *handle);

    const char *axes;    // of what it writes; NULL for any
    bool picture;        // results from a bare ONNX model are taken as 0 to 1
    int integer_bytes;   // the widest unsigned integer that it writes, or 0 if it takes any number
    int most_channels;   // 0 for any number
    int64_t most_length; // of an axis; 0 for any
    // Makes a file with its header, in which the elements then lie plainly. NULL for no header.
    cd_status (*create)(cd_writing *writing, const char *path);
    // Makes the result from that file. NULL if that file is the result.
    cd_status (*encode)(const cd_writing *writing, FILE *plain, const char *path);
};

extern const cd_format cd_format_hdf5, cd_format_npy, cd_format_npy_gzip, cd_format_idx,
    cd_format_png, cd_format_jpeg, cd_format_tiff, cd_format_nifti, cd_format_nifti_gzip;

// By extension, or NULL. `stem`, unless it is NULL, is set to the length of the rest of the path.
const cd_format *cd_format_find(const char *path, int *stem);

// By its first bytes, else by its extension, else HDF5.
cd_status cd_format_detect(const char *path, const cd_format **format);

cd_status cd_reader_open(const cd_address *address, cd_reader *reader);
void cd_reader_close(cd_reader *reader);

// ---- For formats.

// A library that is loaded when a file first needs it, so that other runs do not pay for it.
typedef struct {
    const char *soname;
    void *handle;
} cd_library;

typedef void (*cd_function)(void);

cd_status cd_library_load(cd_library *library, const char *path); // the file that needs it
cd_function cd_library_function(const cd_library *library, const char *name);

// A function of a loaded library, with the type that its header declares.
#define CD_CALL(library, function)                                                                 \
    ((__typeof__(function) *)cd_library_function(&(library), #function))

// The smallest power of two that is at least `bytes`, so that like files have equal descriptions.
int64_t cd_rough_bytes(int64_t bytes);

// The next bytes of the plain file, in `encode`.
cd_status cd_plain_read(const cd_writing *writing, FILE *plain, void *data, int64_t bytes);

// Closes a stream that was written, and gives `status` unless that fails.
cd_status cd_written_close(FILE *file, const char *name, cd_status status);
