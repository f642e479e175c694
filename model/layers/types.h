// Shorthand for the tables of layers and losses, and the types that other files name.
#pragma once

#include "model/lowering.h"

// Of any size or step that a job gives.
#define CD_MOST_SIZE 16777216

#define CD_REQUIRED_SIZE .required = true, .least = 1, .most = CD_MOST_SIZE
#define CD_SIZE_OR(size) .fallback = (size), .least = 1, .most = CD_MOST_SIZE
#define CD_WORDS(...)                                                                              \
    .words = (const char *const[]) {                                                               \
        __VA_ARGS__, NULL                                                                          \
    }
#define CD_ONE_INPUT .least_inputs = 1, .most_inputs = 1
#define CD_POINTWISE(function) CD_ONE_INPUT, .lower = cd_lower_pointwise, .pointwise = (function)

extern const cd_option cd_no_options[];

extern const cd_layer_type cd_cross_entropy_loss, cd_bce_loss;
