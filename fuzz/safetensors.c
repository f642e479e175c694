#include "fuzz/harness.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    fuzz_tensors(fuzz_file(data, bytes));
    return 0;
}
