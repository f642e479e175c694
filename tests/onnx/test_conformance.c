// ONNX's own cases for the operators that convdist has, on 1 and 3 ranks. Each is tried in every
// form of conformance.h. None may give a wrong result, and one must run, but for those below.
#include <glob.h>
#include <math.h>
#include <string.h>

#include "model/onnx/operator.h"
#include "tests/onnx/conformance.h"

// By a part of the case's name. docs/onnx.md lists what is refused.
static const struct {
    const char *cases, *message;
} refusals[] = {
    {"STRING", "its number type, 8"},
    {"mask.1", "a further output of the Dropout"},
    {"mask_ratio.1", "a further output of the Dropout"},
    {"argmax_2d_precomputed_pads.1", "a further output of the MaxPool"},
    {"argmax_2d_precomputed_strides.1", "a further output of the MaxPool"},
    {"matmul_3d", "must be a matrix"},
    {"matmul_4d", "must be a matrix"},
    {"operator_addmm", "must be a constant"},
    {"exclude_outside", "exclude_outside"},
    {"_tf_", "coordinate_transformation_mode = 'tf_"},
};

static const char *const form_names[TEST_FORMS] = {"samples", "sample", "constants"};

// One output of a case.
typedef struct {
    const char *name;
    test_array expected[TEST_FORMS];
    int command[TEST_FORMS];
    int first_form; // that ran, or TEST_FORMS
} test_output;

static const char *path_of(const test_output *output, int form) {
    return test_format("%s-%s", output->name, form_names[form]);
}

static int add_prediction(test_batch *batch, const test_output *output, int form,
                          const char *setting) {
    const char *path = path_of(output, form), *set = test_format("%s.h5", path);
    int rank = test_hdf5_read(set, "x").rank;
    return TEST_ADD(batch, "predict", test_format("%s.onnx", path), set,
                    test_format("out%d.h5", batch->count), "--force",
                    test_format("data.axes=nc%s", &"dhw"[5 - rank]), setting);
}

// ONNX's own rule is 1e-7 plus 1e-3 of each value; this is tighter for values above 1e-3.
static void check_values(test_batch *batch, int command, test_array expected) {
    test_array actual = test_hdf5_read(test_format("out%d.h5", command), "prediction");
    if (actual.count != expected.count) {
        test_batch_fault(batch, command, "the prediction has another size");
        return;
    }
    for (int64_t i = 0; i < expected.count; i++) {
        float ours = actual.values[i], theirs = expected.values[i];
        if (ours == theirs || (isnan(ours) && isnan(theirs)) ||
            fabsf(ours - theirs) <= 1e-6 + 1e-4 * fabsf(theirs))
            continue;
        test_batch_fault(batch, command,
                         test_format("value %d is %g, not %g", (int)i, ours, theirs));
        return;
    }
}

static test_output *write_cases(int *count, int *case_count) {
    glob_t found;
    if (glob(ONNX_TEST_DATA "/*/test_*/test_data_set_0", 0, NULL, &found) != 0)
        return NULL;
    test_output *outputs = NULL;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        char *folder = test_format("%s", found.gl_pathv[i]);
        *strrchr(folder, '/') = '\0';
        test_conformance read;
        // The command decides whether a model trains, whatever its nodes say.
        if (strstr(strrchr(folder, '/'), "training") || !test_conformance_read(folder, &read))
            continue;
        ++*case_count;
        for (int k = 0; k < read.output_count; k++) {
            test_output *output = CD_PUSH(test_pool(), outputs, *count);
            output->name = test_format("%s.%d", read.name, k);
            for (int form = 0; form < TEST_FORMS; form++)
                output->expected[form] =
                    test_conformance_write(&read, k, form, path_of(output, form));
        }
    }
    globfree(&found);
    return outputs;
}

static const char *refusal_of(const test_output *output) {
    for (int i = 0; i < CD_COUNT(refusals); i++)
        if (strstr(output->name, refusals[i].cases))
            return refusals[i].message;
    return NULL;
}

// Gives whether any form ran.
static bool check_alone(test_batch *batch, test_output *output) {
    const char *refusal = refusal_of(output);
    int first = -1;
    bool ran = false, explained = false;
    output->first_form = TEST_FORMS;
    for (int form = 0; form < TEST_FORMS; form++) {
        if (!output->expected[form].name)
            continue;
        int command = output->command[form];
        first = first < 0 || form == TEST_IN_A_SAMPLE ? command : first;
        if (test_batch_status(batch, command) == 0) {
            check_values(batch, command, output->expected[form]);
            output->first_form = ran ? output->first_form : form;
            ran = true;
            continue;
        }
        test_batch_refused(batch, command, ".onnx");
        explained |= refusal && strstr(test_batch_error(batch, command), refusal);
    }
    if (refusal ? ran || !explained : !ran)
        test_batch_fault(batch, first, ran ? "it ran" : test_batch_error(batch, first));
    return ran;
}

// The first form that ran. Cases take turns at the axes, and every layer that has one is split.
static void check_split(const test_output *outputs, int count) {
    static const char *const axes[] = {"width", "filter", "height", "channel", "sample"};
    test_batch batch = {0};
    test_array *expected = CD_NEW(test_pool(), test_array, count);
    for (int i = 0; i < count; i++) {
        int form = outputs[i].first_form;
        if (form == TEST_FORMS)
            continue;
        const char *axis = axes[form == TEST_AS_SAMPLES ? i % CD_COUNT(axes) : i % 2];
        const char *pin = test_format("partition.default.%s=3", axis);
        expected[add_prediction(&batch, &outputs[i], form, pin)] = outputs[i].expected[form];
    }
    test_batch_run(&batch, 3);
    for (int i = 0; i < batch.count; i++)
        if (test_batch_succeeded(&batch, i))
            check_values(&batch, i, expected[i]);
    test_batch_conclude(&batch);
}

static void every_float_case_passes_or_is_refused_as_listed(void **state) {
    (void)state;
    int count = 0, case_count = 0, ran = 0;
    test_output *outputs = write_cases(&count, &case_count);
    test_batch batch = {0};
    for (int i = 0; i < count; i++)
        for (int form = 0; form < TEST_FORMS; form++)
            if (outputs[i].expected[form].name)
                outputs[i].command[form] = add_prediction(&batch, &outputs[i], form, NULL);
    test_batch_run(&batch, 0);
    for (int i = 0; i < count; i++)
        ran += check_alone(&batch, &outputs[i]);
    print_message("%d cases with %d outputs, of which %d were refused\n", case_count, count,
                  count - ran);
    test_batch_conclude(&batch);
    check_split(outputs, count);
}

int main(void) {
    if (!test_exists(ONNX_TEST_DATA))
        return 77;
    const struct CMUnitTest tests[] = {
        test_in_folder(every_float_case_passes_or_is_refused_as_listed)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
