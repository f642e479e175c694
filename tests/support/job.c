#include "tests/support/job.h"

void test_write_pairs(test_array inputs, test_array targets) {
    test_hdf5_write("set.h5", inputs, H5T_NATIVE_FLOAT);
    test_hdf5_write("set.h5", targets, H5T_NATIVE_FLOAT);
}

void test_write_job(const char *layers, const char *rest) {
    test_write_text("job.yaml",
                    "model: {layers: [%s]}\n"
                    "data: {train: {file: set.h5, input: x, target: y}, axes: nchw}\n"
                    "predict: {input: x}\n%s\n",
                    layers, rest);
}
