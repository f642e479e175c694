#include "launch/text.h"

#include <ctype.h>
#include <stdarg.h>
#include <string.h>

static char printable(char letter) {
    return iscntrl((unsigned char)letter) && letter != '\n' && letter != '\t' ? '?' : letter;
}

void cd_put_plain(FILE *file, const char *text) {
    for (; *text; text++)
        fputc(printable(*text), file);
}

void cd_put_html(FILE *file, const char *text) {
    for (; *text; text++)
        if (strchr("<>&\"'", *text))
            fprintf(file, "&#%d;", *text);
        else
            fputc(printable(*text), file);
}

void cd_table_add(cd_pool *pool, cd_table *table, const char *format, ...) {
    char text[CD_MESSAGE_BYTES] = "";
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    *CD_PUSH(pool, table->cells, table->cell_count) = cd_pool_printf(pool, "%s", text);
}

// In characters of UTF-8.
static int text_width(const char *text) {
    int width = 0;
    for (; *text; text++)
        width += (*text & 0xc0) != 0x80;
    return width;
}

// 0 for a column that is not shown.
static void measure(const cd_table *table, int widths[CD_TABLE_COLUMNS]) {
    CD_REQUIRE(table->columns <= CD_TABLE_COLUMNS && table->cell_count % table->columns == 0);
    for (int i = table->cell_count - 1; i >= 0; i--) {
        int *width = &widths[i % table->columns];
        if (*width < text_width(table->cells[i]) && (*width > 0 || i >= table->columns))
            *width = text_width(table->cells[i]);
    }
}

void cd_table_put_plain(FILE *file, const cd_table *table) {
    int widths[CD_TABLE_COLUMNS] = {0}, spaces = 0;
    measure(table, widths);
    for (int i = 0; i < table->cell_count; i++) {
        int column = i % table->columns, padding = widths[column] - text_width(table->cells[i]);
        bool left = column < table->text_columns;
        if (widths[column] > 0) {
            spaces += left ? 0 : padding;
            if (*table->cells[i]) {
                fprintf(file, "%*s", spaces, "");
                cd_put_plain(file, table->cells[i]);
                spaces = 0;
            }
            spaces += 2 + (left ? padding : 0);
        }
        if (column + 1 == table->columns)
            fputc('\n', file), spaces = 0;
    }
}

void cd_table_put_html(FILE *file, const cd_table *table) {
    int widths[CD_TABLE_COLUMNS] = {0};
    measure(table, widths);
    fputs("<div class=\"wide\"><table>\n", file);
    for (int i = 0; i < table->cell_count; i++) {
        int column = i % table->columns;
        const char *element = i < table->columns ? "th" : "td";
        if (column == 0)
            fputs("<tr>", file);
        if (widths[column] > 0) {
            fprintf(file, "<%s%s>", element, column < table->text_columns ? "" : " class=\"n\"");
            cd_put_html(file, table->cells[i]);
            fprintf(file, "</%s>", element);
        }
        if (column + 1 == table->columns)
            fputs("</tr>\n", file);
    }
    fputs("</table></div>\n", file);
}
