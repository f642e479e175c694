// Help, the manual page and shell completion, all made from the tables that the program runs on.
#pragma once

#include "launch/arguments.h"

// Answers --help or `help`.
cd_status cd_help(FILE *file, const cd_arguments *arguments);
