// Every layer and loss that a job can name.
#include "model/layers/types.h"

const cd_option cd_no_options[] = {{0}};

#define LAYERS(X)                                                                                  \
    X(cd_conv_layer)                                                                               \
    X(cd_conv_transpose_layer)                                                                     \
    X(cd_dense_layer)                                                                              \
    X(cd_max_pool_layer)                                                                           \
    X(cd_avg_pool_layer)                                                                           \
    X(cd_global_avg_pool_layer)                                                                    \
    X(cd_global_max_pool_layer)                                                                    \
    X(cd_batch_norm_layer)                                                                         \
    X(cd_instance_norm_layer)                                                                      \
    X(cd_group_norm_layer)                                                                         \
    X(cd_relu_layer)                                                                               \
    X(cd_leaky_relu_layer)                                                                         \
    X(cd_prelu_layer)                                                                              \
    X(cd_elu_layer)                                                                                \
    X(cd_silu_layer)                                                                               \
    X(cd_gelu_layer)                                                                               \
    X(cd_sigmoid_layer)                                                                            \
    X(cd_tanh_layer)                                                                               \
    X(cd_hard_sigmoid_layer)                                                                       \
    X(cd_hard_swish_layer)                                                                         \
    X(cd_softplus_layer)                                                                           \
    X(cd_softmax_layer)                                                                            \
    X(cd_scale_layer)                                                                              \
    X(cd_clamp_layer)                                                                              \
    X(cd_dropout_layer)                                                                            \
    X(cd_add_layer)                                                                                \
    X(cd_mul_layer)                                                                                \
    X(cd_concat_layer)                                                                             \
    X(cd_flatten_layer)                                                                            \
    X(cd_upsample_layer)                                                                           \
    X(cd_pixel_shuffle_layer)                                                                      \
    X(cd_pixel_unshuffle_layer)                                                                    \
    X(cd_pad_layer)

#define LOSSES(X)                                                                                  \
    X(cd_cross_entropy_loss) X(cd_bce_loss) X(cd_mse_loss) X(cd_l1_loss) X(cd_dice_loss)

#define DECLARE(type) extern const cd_layer_type type;
#define ADDRESS(type) &(type),

// NOLINTBEGIN(readability-redundant-declaration)
LAYERS(DECLARE)
LOSSES(DECLARE)
// NOLINTEND(readability-redundant-declaration)

const cd_layer_type *const cd_layer_types[] = {LAYERS(ADDRESS) NULL};
const cd_layer_type *const cd_loss_types[] = {LOSSES(ADDRESS) NULL};
