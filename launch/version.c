#include "launch/version.h"

#include <hdf5.h>
#include <mpi.h>
#include <sched.h>
#include <string.h>
#include <yaml.h>

#include "kernels/devices.h"
#include "launch/values.h"

static void add(json_t *summary, FILE *file, const char *name, const char *text) {
    json_object_set_new(summary, name, cd_json_text(text));
    if (file)
        fprintf(file, "%-8s %s\n", name, text);
}

static void add_libraries(json_t *summary, FILE *file) {
    char text[MPI_MAX_LIBRARY_VERSION_STRING] = "";
    int length = 0;
    MPI_Get_library_version(text, &length);
    text[strcspn(text, ",\n")] = '\0';
    add(summary, file, "mpi", text);

    unsigned major = 0, minor = 0, release = 0;
    H5get_libversion(&major, &minor, &release);
    snprintf(text, sizeof text, "%u.%u.%u", major, minor, release);
    add(summary, file, "hdf5", text);
    add(summary, file, "libyaml", yaml_get_version_string());
    add(summary, file, "jansson", jansson_version_str());
}

static void add_devices(json_t *summary, FILE *file) {
    cpu_set_t usable;
    int threads = sched_getaffinity(0, sizeof usable, &usable) == 0 ? CPU_COUNT(&usable) : 1;
    cd_device *cpu = NULL;
    bool opened = cd_cpu_open(&(cd_device_options){.threads = threads}, &cpu) == CD_OK;
    add(summary, file, "cpu", opened ? cpu->description : cd_error_message());
    if (opened)
        cpu->close(cpu);

    cd_gpu gpu = {0};
    bool found = cd_cuda_probe(0, &gpu) == CD_OK;
    if (!found)
        cd_error_set("none usable: %s", cd_error_message());
    add(summary, file, "gpu", found ? gpu.description : cd_error_message());
}

void cd_version_describe(json_t *summary, FILE *file) {
    json_object_set_new(summary, "version", json_string(CD_VERSION));
    if (file)
        fputs("convdist " CD_VERSION "\n", file);
    add_libraries(summary, file);
    add_devices(summary, file);
}
