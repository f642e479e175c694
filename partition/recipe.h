// Between a program and the flat bytes that tell every rank how to build the same one.
#pragma once

#include "partition/program.h"

// The program is the recipe's work number `work`.
void cd_recipe_write(cd_recipe *recipe, int work, const cd_program *program);

// Laid out and ready to run. `leader` is the first work's program, for the second.
cd_program *cd_recipe_read(cd_pool *pool, const cd_request *request, const cd_recipe *recipe,
                           int work, const cd_program *leader);

// A limit under which the job runs, or 0 if it runs under those of the request.
int64_t *cd_recipe_minimum_bytes(const cd_recipe *recipe);
