// Reads all targets once, to tell labels from values and to count the classes.
#pragma once

#include "engine/io/pack/pack.h"
#include "engine/io/set.h"

cd_status cd_survey_targets(cd_dataset *set, cd_target_choice choice, cd_packed_targets *targets);
