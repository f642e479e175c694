// The two pages, each one file that opens offline and runs no script. The caller checks the stream.
#pragma once

#include "engine/commands.h"

// Also plans for other limits and rank counts. `ample` is the plan with no limits, or NULL.
void cd_plan_page(FILE *page, const char *job_path, const cd_request *request, const cd_plan *plan,
                  const cd_plan *ample);

cd_status cd_report_page(FILE *page, const cd_report *report);
