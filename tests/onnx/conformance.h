// A case of ONNX's conformance data as a model that convdist can be given. A case has several
// inputs and outputs, of any rank; convdist feeds one input, whose first axis is the samples'.
#pragma once

#include "tests/onnx/models.h"

typedef enum {
    TEST_AS_SAMPLES,  // the first input is a batch, and the others are constants
    TEST_IN_A_SAMPLE, // all inputs that may be tensors are cut from one sample
    TEST_AS_CONSTANTS,
    TEST_FORMS,
} test_form;

typedef struct {
    const char *name, *folder;
    Onnx__ModelProto *model;
    int input_count, output_count;
    Onnx__TensorProto **inputs, **outputs; // named as in the model
} test_conformance;

// False unless convdist has all of the case's operators, and its outputs are float32, or else
// comparisons or shapes of float32 inputs.
bool test_conformance_read(const char *folder, test_conformance *read);

// Writes PATH.onnx and PATH.h5, and gives the prediction to expect: the output's values and, but
// for a batch, its shape after them. It has no name where the case does not suit the form.
test_array test_conformance_write(const test_conformance *of, int output, test_form form,
                                  const char *path);
