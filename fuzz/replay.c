// Stands in for libFuzzer in other builds: gives the target each file that is named.
#include <stdio.h>

#include "fuzz/harness.h"

int main(int count, char **paths) {
    static uint8_t data[1 << 20];
    CD_REQUIRE(count > 1);
    for (int i = 1; i < count; i++) {
        FILE *file = fopen(paths[i], "rb");
        CD_REQUIRE(file);
        size_t bytes = fread(data, 1, sizeof data, file);
        fclose(file);
        LLVMFuzzerTestOneInput(data, bytes);
    }
    return 0;
}
