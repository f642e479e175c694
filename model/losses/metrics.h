// What evaluation reports beside the loss, and class numbers for prediction.
#pragma once

#include "model/lowering.h"

// Adds the ratios that suit the losses' target: accuracy, dice, psnr.
void cd_metrics_add(cd_lowering *lowering, cd_layer_value output);

// The class numbers of the output, as the network's losses read it. Sets lowering->target.
cd_status cd_metrics_classify(cd_lowering *lowering, cd_layer_value output, cd_value *classes);
