// Scores and labels of classes. Channels hold `groups` softmaxes, one after another.
#pragma once

#include "model/losses/objective.h"

// 1 in the channel of each label and 0 elsewhere; all 0 for an ignored label.
cd_value cd_one_hot(cd_graph *graph, cd_value labels, int64_t classes);

// 1 where a label is not ignored.
cd_value cd_labelled(cd_graph *graph, cd_value labels);

// The first highest class of each softmax.
cd_value cd_argmax(cd_graph *graph, cd_value scores, int64_t groups);

// Twice the overlap of each class, over the sizes of its prediction and its truth together.
cd_ratio cd_dice_ratio(cd_graph *graph, cd_value predicted, cd_value labels);
