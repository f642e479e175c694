// What an HDF5 file says about its arrays: which there are, their axes, their codes, their names.
#include <math.h>
#include <stdlib.h>
#include <strings.h>

#include "engine/io/file.h"
#include "engine/io/formats/hdf5.h"

enum { TEXT_BYTES = 64, LISTED = 12 };

static hid_t text_type(void) {
    hid_t type = H5Tcopy(H5T_C_S1);
    H5Tset_size(type, H5T_VARIABLE);
    H5Tset_cset(type, H5T_CSET_UTF8);
    return type;
}

// An attribute that has exactly `count` elements, or a negative number.
static hid_t open_attribute(hid_t object, const char *name, int count) {
    if (H5Aexists(object, name) <= 0)
        return -1;
    hid_t attribute = H5Aopen(object, name, H5P_DEFAULT);
    hid_t space = H5Aget_space(attribute);
    bool fits = H5Sget_simple_extent_npoints(space) == count;
    cd_hdf5_release(space);
    if (!fits)
        cd_hdf5_release(attribute);
    return fits ? attribute : -1;
}

static bool read_numbers(hid_t object, const char *name, int count, double *numbers) {
    hid_t attribute = open_attribute(object, name, count);
    bool found = attribute >= 0 && H5Aread(attribute, H5T_NATIVE_DOUBLE, numbers) >= 0;
    cd_hdf5_release(attribute);
    return found;
}

static bool read_texts(hid_t object, const char *name, int count, char texts[][TEXT_BYTES]) {
    hid_t attribute = open_attribute(object, name, count);
    if (attribute < 0)
        return false;
    hid_t type = H5Aget_type(attribute);
    bool found = H5Tget_class(type) == H5T_STRING;
    if (found && H5Tis_variable_str(type) > 0) {
        char *held[CD_AXES] = {0};
        found = H5Aread(attribute, type, held) >= 0;
        for (int i = 0; i < count; i++) {
            snprintf(texts[i], TEXT_BYTES, "%s", held[i] ? held[i] : "");
            H5free_memory(held[i]);
        }
    } else if (found) {
        H5Tset_size(type, TEXT_BYTES);
        H5Tset_strpad(type, H5T_STR_NULLTERM);
        found = H5Aread(attribute, type, texts) >= 0;
    }
    cd_hdf5_release(type);
    cd_hdf5_release(attribute);
    return found;
}

// netCDF names an axis by a reference to another dataset.
static bool read_dimension_names(hid_t dataset, int rank, char names[][TEXT_BYTES]) {
    hid_t attribute = open_attribute(dataset, "DIMENSION_LIST", rank);
    if (attribute < 0)
        return false;
    hid_t type = H5Tvlen_create(H5T_STD_REF_OBJ);
    hvl_t lists[CD_AXES] = {0};
    bool found = H5Aread(attribute, type, lists) >= 0;
    for (int axis = 0; axis < rank; axis++) {
        char path[1024] = "";
        if (lists[axis].len > 0)
            H5Rget_name(dataset, H5R_OBJECT, lists[axis].p, path, sizeof path);
        snprintf(names[axis], TEXT_BYTES, "%.*s", TEXT_BYTES - 1, cd_path_name(path));
        H5free_memory(lists[axis].p);
    }
    cd_hdf5_release(type);
    cd_hdf5_release(attribute);
    return found;
}

static char letter_of(const char *label) {
    static const char *const words[][10] = {
        {"n", "sample", "samples", "batch", "index", "image", "images", "time"},
        {"c", "channel", "channels", "band", "bands", "class", "classes", "feature", "features"},
        {"d", "z", "depth", "level", "lev", "slice", "slices"},
        {"h", "y", "height", "row", "rows", "lat", "latitude"},
        {"w", "x", "width", "col", "cols", "column", "columns", "lon", "longitude"},
    };
    for (int i = 0; i < CD_COUNT(words); i++)
        for (const char *const *word = words[i]; *word; word++)
            if (strcasecmp(label, *word) == 0)
                return words[i][0][0];
    return '\0';
}

// Labels count only where all of them are understood.
static void read_axes(hid_t dataset, cd_array *array) {
    char labels[CD_AXES][TEXT_BYTES] = {""};
    char axes[CD_AXES + 1] = "";
    char word[1][TEXT_BYTES];
    if (read_texts(dataset, "axes", 1, word) && strlen(word[0]) == (size_t)array->rank) {
        for (int axis = 0; axis < array->rank; axis++)
            labels[axis][0] = word[0][axis];
    } else if (!read_texts(dataset, "DIMENSION_LABELS", array->rank, labels) &&
               !read_dimension_names(dataset, array->rank, labels)) {
        return;
    }
    for (int axis = 0; axis < array->rank; axis++) {
        char letter = letter_of(labels[axis]);
        if (strchr(axes, letter)) // twice, or none
            return;
        axes[axis] = letter;
    }
    memcpy(array->axes, axes, sizeof axes);
}

// With no _FillValue, netCDF takes what a variable was filled with as missing, unless it is a byte.
static bool read_default_fill(hid_t file, hid_t dataset, const cd_array *array, double *fill) {
    if (cd_element_types[array->element].bytes == 1 || H5Aexists(file, "_NCProperties") <= 0)
        return false;
    H5D_fill_value_t kind = H5D_FILL_VALUE_UNDEFINED;
    hid_t creation = H5Dget_create_plist(dataset);
    H5Pfill_value_defined(creation, &kind);
    bool found = kind == H5D_FILL_VALUE_USER_DEFINED &&
                 H5Pget_fill_value(creation, H5T_NATIVE_DOUBLE, fill) >= 0;
    cd_hdf5_release(creation);
    return found;
}

static void read_codes(hid_t file, hid_t dataset, cd_array *array) {
    double range[2] = {array->least, array->most};
    bool coded = read_numbers(dataset, "_FillValue", 1, &array->missing[0]) ||
                 read_default_fill(file, dataset, array, &array->missing[0]);
    coded |= read_numbers(dataset, "missing_value", 1, &array->missing[1]);
    coded |= read_numbers(dataset, "scale_factor", 1, &array->scale);
    coded |= read_numbers(dataset, "add_offset", 1, &array->shift);
    coded |= read_numbers(dataset, "valid_min", 1, &range[0]);
    coded |= read_numbers(dataset, "valid_max", 1, &range[1]);
    coded |= read_numbers(dataset, "valid_range", 2, range);
    array->coded = coded;
    array->least = range[0];
    array->most = range[1];

    char flag[1][TEXT_BYTES];
    const cd_element_type *type = &cd_element_types[array->element];
    double *codes[] = {&array->missing[0], &array->missing[1], &array->least, &array->most};
    bool is_unsigned = type->kind == 'i' && read_texts(dataset, "_Unsigned", 1, flag) &&
                       strcasecmp(flag[0], "true") == 0;
    for (int i = 0; i < CD_COUNT(codes); i++) {
        if (is_unsigned && *codes[i] < 0)
            *codes[i] += ldexp(1, 8 * (int)type->bytes);
        if (array->element == CD_FLOAT32) // a code may be saved more exactly than the values
            *codes[i] = (float)*codes[i];
    }
    if (is_unsigned)
        array->element = cd_element_find('u', type->bytes);
}

void cd_hdf5_annotate(hid_t file, hid_t dataset, cd_array *array) {
    array->matlab = H5Aexists(dataset, "MATLAB_class") > 0;
    read_axes(dataset, array);
    read_codes(file, dataset, array);
}

// ---- Finding a dataset.

typedef struct {
    cd_pool pool;
    int count;
    const char *first, *all;
} inventory;

// Lists the arrays of numbers, but for netCDF's coordinates and MATLAB's inner parts.
static herr_t list_dataset(hid_t group, const char *name, const H5L_info_t *link, void *context) {
    (void)link;
    inventory *found = context;
    hid_t dataset = name[0] == '#' ? -1 : H5Dopen2(group, name, H5P_DEFAULT);
    if (dataset < 0)
        return 0;
    hid_t type = H5Dget_type(dataset);
    char class[1][TEXT_BYTES];
    if (H5Tget_class(type) != H5T_STRING &&
        !(read_texts(dataset, "CLASS", 1, class) && strcmp(class[0], "DIMENSION_SCALE") == 0)) {
        if (found->count++ == 0)
            found->first = found->all = cd_pool_printf(&found->pool, "%s", name);
        else
            found->all = cd_pool_printf(&found->pool, "%s, %s", found->all,
                                        found->count > LISTED ? "and more" : name);
    }
    cd_hdf5_release(type);
    cd_hdf5_release(dataset);
    return found->count > LISTED;
}

static hid_t open_part(hid_t file, int part) {
    char name[32] = "/";
    if (part)
        snprintf(name, sizeof name, CD_HDF5_PART, part);
    return H5Gopen2(file, name, H5P_DEFAULT);
}

cd_status cd_hdf5_find(hid_t file, const cd_address *address, hid_t *dataset) {
    hid_t group = open_part(file, address->part);
    const char *name = address->dataset ? address->dataset : address->fallback;
    inventory found = {.all = "no array of numbers"};
    *dataset = name ? H5Dopen2(group, name + (name[0] == '/'), H5P_DEFAULT) : -1;
    if (*dataset < 0)
        H5Lvisit(group, H5_INDEX_NAME, H5_ITER_INC, list_dataset, &found);
    if (*dataset < 0 && !address->dataset && found.count == 1)
        *dataset = H5Dopen2(group, found.first, H5P_DEFAULT);
    if (*dataset < 0 && address->dataset)
        cd_error_set("%s has no dataset \"%s\" (%s); it holds %s", address->path, address->dataset,
                     address->key, found.all);
    else if (*dataset < 0)
        cd_error_set("%s holds %s; name the one to read with %s", address->path, found.all,
                     address->key);
    cd_pool_free(&found.pool);
    cd_hdf5_release(group);
    return *dataset < 0 ? CD_BAD_INPUT : CD_OK;
}

// ---- What `pack` keeps.

cd_status cd_hdf5_count_parts(const char *path, int *parts) {
    hid_t file;
    H5G_info_t root = {0};
    double count = 0;
    CD_TRY(cd_hdf5_open(path, &file));
    H5Gget_info(file, &root);
    bool divided =
        read_numbers(file, CD_HDF5_PARTS, 1, &count) && count >= 1 && count <= (double)root.nlinks;
    *parts = divided ? (int)count : 0;
    cd_hdf5_release(file);
    return CD_OK;
}

static int64_t read_list(cd_pool *pool, hid_t dataset, hsize_t first, int64_t most,
                         const char ***names) {
    hid_t type = H5Dget_type(dataset);
    hid_t space = H5Dget_space(dataset);
    int64_t count = cd_min(H5Sget_simple_extent_npoints(space) - (int64_t)first, most);
    if (H5Tis_variable_str(type) <= 0 || H5Sget_simple_extent_ndims(space) != 1 || count < 0)
        count = 0;
    char **held = CD_NEW(pool, char *, count);
    hid_t memory = cd_hdf5_space(1, &count);
    H5Sselect_hyperslab(space, H5S_SELECT_SET, &first, NULL, &(hsize_t){(hsize_t)count}, NULL);
    if (count && H5Dread(dataset, type, memory, space, H5P_DEFAULT, held) < 0)
        count = 0;
    *names = CD_NEW(pool, const char *, count);
    for (int64_t i = 0; i < count; i++) {
        (*names)[i] = cd_pool_printf(pool, "%s", held[i] ? held[i] : "");
        H5free_memory(held[i]);
    }
    cd_hdf5_release(memory);
    cd_hdf5_release(space);
    cd_hdf5_release(type);
    return count;
}

cd_status cd_hdf5_read_names(cd_pool *pool, const char *path, int part, const char *list,
                             int64_t first, int64_t most, const char ***names, int64_t *count) {
    hid_t file;
    CD_TRY(cd_hdf5_open(path, &file));
    hid_t group = open_part(file, part);
    hid_t dataset =
        H5Lexists(group, list, H5P_DEFAULT) > 0 ? H5Dopen2(group, list, H5P_DEFAULT) : -1;
    *count = dataset < 0 ? 0 : read_list(pool, dataset, (hsize_t)first, most, names);
    cd_hdf5_release(dataset);
    cd_hdf5_release(group);
    cd_hdf5_release(file);
    return CD_OK;
}

bool cd_hdf5_write_names(hid_t group, const char *list, const char *const *names, int64_t count) {
    hid_t type = text_type();
    hid_t space = cd_hdf5_space(1, &count);
    hid_t dataset = H5Dcreate2(group, list, type, space, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
    bool written = H5Dwrite(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, names) >= 0;
    cd_hdf5_release(dataset);
    cd_hdf5_release(space);
    cd_hdf5_release(type);
    return written;
}

// Releases `space`.
static bool write_attribute(hid_t object, const char *name, hid_t type, hid_t space,
                            const void *data) {
    hid_t attribute = H5Acreate2(object, name, type, space, H5P_DEFAULT, H5P_DEFAULT);
    bool written = H5Awrite(attribute, type, data) >= 0;
    cd_hdf5_release(attribute);
    cd_hdf5_release(space);
    return written;
}

bool cd_hdf5_write_part_count(hid_t file, int count) {
    return write_attribute(file, CD_HDF5_PARTS, H5T_NATIVE_INT, H5Screate(H5S_SCALAR), &count);
}

bool cd_hdf5_label_axes(hid_t dataset, const char *axes) {
    int64_t rank = (int64_t)strlen(axes);
    char letters[CD_AXES][2] = {""};
    const char *labels[CD_AXES];
    if (rank == 0)
        return true;
    for (int axis = 0; axis < rank; axis++) {
        letters[axis][0] = axes[axis];
        labels[axis] = letters[axis];
    }
    hid_t type = text_type();
    bool written =
        write_attribute(dataset, "DIMENSION_LABELS", type, cd_hdf5_space(1, &rank), labels);
    cd_hdf5_release(type);
    return written;
}
