// Writing text that may come from users, so that it stays text on a terminal and in a page.
#pragma once

#include <stdbool.h>
#include <stdio.h>

#include "base/pool.h"

// Control characters, but for line ends and tabs, become question marks.
void cd_put_plain(FILE *file, const char *text);

// For the content of an element, or an attribute in double quotes.
void cd_put_html(FILE *file, const char *text);

enum { CD_TABLE_COLUMNS = 12 };

// Cells row by row, the headings first. A column with nothing under its heading is not shown.
typedef struct {
    int columns;
    int text_columns; // the first ones; the others hold figures, and are aligned right
    int cell_count;
    const char **cells;
} cd_table;

void cd_table_add(cd_pool *pool, cd_table *table, const char *format, ...) CD_PRINTF(3);
void cd_table_put_plain(FILE *file, const cd_table *table);
void cd_table_put_html(FILE *file, const cd_table *table);
