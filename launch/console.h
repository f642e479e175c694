// The reporter of the command line: results on standard output, all else on standard error.
#pragma once

#include "launch/arguments.h"
#include "launch/progress.h"

typedef struct {
    const cd_arguments *arguments;
    cd_meter meter;
    cd_status status; // of writing --html, which `planned` cannot give back
    char message[CD_MESSAGE_BYTES];
} cd_console;

// `arguments` outlives the console, and the console its reporter.
cd_reporter cd_console_open(cd_console *console, const cd_arguments *arguments);

// Gives `status`, or if that is CD_OK, the console's own with its message.
cd_status cd_console_close(cd_console *console, cd_status status);
