// A table with a row for each sample: its file, its class, and the network's values.
#include <inttypes.h>

#include "engine/io/formats/hdf5.h"
#include "engine/io/outputs.h"

enum { NAMES_AT_ONCE = 4096 };

// A spreadsheet runs a cell that starts like a formula, unless an apostrophe stands before it.
static void write_text(FILE *file, const char *text) {
    const char *start = text + strspn(text, " \n");
    bool formula = *start && strchr("=+-@\t\r", *start);
    bool quoted = formula || strpbrk(text, "\",;\t\r\n");
    fprintf(file, "%s%s", quoted ? "\"" : "", formula ? "'" : "");
    for (; *text; text++) {
        if (*text == '"')
            fputc('"', file);
        fputc(*text, file);
    }
    if (quoted)
        fputc('"', file);
}

typedef struct {
    const cd_results_options *options;
    const cd_writing *writing;
    FILE *plain, *file;
    int64_t columns;
    bool numbered; // some file has several samples, and no names for them
    bool named;    // each of the network's channels has a class's name
    float *row;
} table;

static void write_header(const table *self) {
    const cd_results_options *options = self->options;
    fprintf(self->file, "file%s%s", self->numbered ? ",sample" : "",
            self->named && !options->argmax ? ",class" : "");
    for (int64_t column = 0; column < self->columns; column++) {
        fputc(',', self->file);
        if (self->named && !options->argmax)
            write_text(self->file, options->class_names[column]);
        else if (self->columns > 1)
            fprintf(self->file, "%s%" PRId64, options->argmax ? "class" : "value", column);
        else
            fputs(options->argmax ? "class" : "value", self->file);
    }
    fputc('\n', self->file);
}

static cd_status write_row(const table *self, const char *name, int64_t sample) {
    const cd_results_options *options = self->options;
    CD_TRY(cd_plain_read(self->writing, self->plain, self->row,
                         self->columns * (int64_t)sizeof(float)));
    write_text(self->file, name);
    if (self->numbered)
        fprintf(self->file, ",%" PRId64, sample);
    if (self->named) {
        int64_t best = 0;
        for (int64_t column = 1; column < self->columns; column++)
            best = self->row[column] > self->row[best] ? column : best;
        if (options->argmax)
            best = (int64_t)(self->row[0] - options->set->options.data->label_base);
        CD_REQUIRE(best >= 0 && best < options->class_count);
        fputc(',', self->file);
        write_text(self->file, options->class_names[best]);
    }
    for (int64_t column = 0; !(self->named && options->argmax) && column < self->columns; column++)
        fprintf(self->file, ",%.9g", (double)self->row[column]);
    fputc('\n', self->file);
    return CD_OK;
}

static const cd_source_file *input_of(const table *self, int file) {
    return &self->options->set->fields[CD_SOURCE_INPUT].store.sources.files[file];
}

// A sample of a packed set goes by the name of the file that it was packed from. Sets `names` to
// those of samples [first, end), or to NULL.
static cd_status read_names(cd_pool *pool, const cd_source_file *input, int64_t first, int64_t end,
                            const char ***names) {
    const cd_format *format;
    int64_t count = 0;
    CD_TRY(cd_format_detect(input->path, &format));
    if (format == &cd_format_hdf5)
        CD_TRY(cd_hdf5_read_names(pool, input->path, input->part, CD_HDF5_NAMES, first, end - first,
                                  names, &count));
    if (count < end - first)
        *names = NULL;
    return CD_OK;
}

static cd_status write_rows(const table *self, int file, int64_t first, int64_t end) {
    cd_pool pool = {0};
    const char **names = NULL;
    cd_status status = read_names(&pool, input_of(self, file), first, end, &names);
    for (int64_t sample = first; status == CD_OK && sample < end; sample++)
        status =
            write_row(self, names ? names[sample - first] : input_of(self, file)->name, sample);
    cd_pool_free(&pool);
    return status;
}

static cd_status write_table(cd_pool *pool, table *self, const cd_result_file *output) {
    const cd_dataset *set = self->options->set;
    for (int file = output->first_file; file < output->end_file && !self->numbered; file++) {
        int64_t samples = cd_set_extent(set, CD_SOURCE_INPUT, file)[CD_N];
        const char **last = NULL;
        if (samples > 1)
            CD_TRY(read_names(pool, input_of(self, file), samples - 1, samples, &last));
        self->numbered = samples > 1 && !last;
    }
    write_header(self);
    for (int file = output->first_file; file < output->end_file; file++) {
        int64_t samples = cd_set_extent(set, CD_SOURCE_INPUT, file)[CD_N];
        for (int64_t first = 0; first < samples; first += NAMES_AT_ONCE)
            CD_TRY(write_rows(self, file, first, cd_min(first + NAMES_AT_ONCE, samples)));
    }
    return CD_OK;
}

cd_status cd_csv_encode(const cd_outputs *outputs, const cd_result_file *output, FILE *plain,
                        const char *path) {
    const cd_results_options *options = &outputs->options;
    int64_t columns = output->layout.extent[CD_C];
    cd_pool pool = {0};
    table self = {
        .options = options,
        .writing = &output->writing,
        .plain = plain,
        .file = fopen(path, "we"),
        .columns = columns,
        .named = options->class_names && options->class_count == options->channels &&
                 (!options->argmax || columns == 1),
        .row = CD_NEW(&pool, float, columns),
    };
    cd_status status = self.file ? write_table(&pool, &self, output) : CD_OK;
    cd_pool_free(&pool);
    return cd_written_close(self.file, output->writing.name, status);
}
