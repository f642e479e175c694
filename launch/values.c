#include "launch/values.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/number.h"

// Past this, a double no longer holds every integer.
static const double most_exact = 9007199254740992.0;

enum { WORD_BYTES = 80 };

static cd_status refuse(const cd_yaml *node, const char *name, const char *rule) {
    static const char *const others[] = {
        [CD_NODE_NULL] = "empty", [CD_NODE_LIST] = "a list", [CD_NODE_MAP] = "a map"};
    if (node->kind != CD_NODE_TEXT)
        return CD_REFUSE(node, "%s must be %s, not %s", name, rule, others[node->kind]);
    return CD_REFUSE(node, "%s must be %s, not '%.80s'", name, rule, node->text);
}

// Takes a decimal number, which may have underscores between its digits, off the front of `text`.
static bool take_number(const char **text, double *number) {
    char digits[WORD_BYTES] = "";
    size_t length = 0;
    const char *at = *text;
    for (; *at && strchr("+-.0123456789eE_", *at) && length + 1 < sizeof digits; at++)
        if (*at != '_' || length == 0 || !isdigit((unsigned char)at[1]))
            digits[length++] = *at;
    char *end = NULL;
    *number = strtod(digits, &end);
    *text = at;
    return length > 0 && *end == '\0' && isfinite(*number);
}

static cd_status refuse_range(const cd_yaml *node, const char *name, const cd_range *range) {
    char least[WORD_BYTES] = "", most[WORD_BYTES] = "", rule[3 * WORD_BYTES];
    if (isfinite(range->least))
        snprintf(least, sizeof least, " %s %.16g", range->above ? "above" : "of at least",
                 range->least);
    if (isfinite(range->most))
        snprintf(most, sizeof most, " %s%s %.16g", *least ? "and " : "",
                 range->below ? "below" : "at most", range->most);
    snprintf(rule, sizeof rule, "%s%s%s", range->integer ? "a whole number" : "a number", least,
             most);
    return refuse(node, name, rule);
}

cd_status cd_read_number(const cd_yaml *node, const char *name, const cd_range *range,
                         double *number) {
    const char *text = node->text;
    double x = 0;
    if (!take_number(&text, &x) || *text || x < range->least || x > range->most ||
        (range->above && x == range->least) || (range->below && x == range->most) ||
        (range->integer && x != floor(x)))
        return refuse_range(node, name, range);
    *number = x;
    return CD_OK;
}

cd_status cd_read_boolean(const cd_yaml *node, const char *name, bool *boolean) {
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on", NULL};
    int word = cd_word_index(node->text, words);
    if (word < 0)
        return refuse(node, name, "true or false");
    *boolean = word % 2;
    return CD_OK;
}

cd_status cd_read_text(const cd_yaml *node, const char *name) {
    return node->kind == CD_NODE_TEXT && *node->text ? CD_OK : refuse(node, name, "a name");
}

static const char *skip_spaces(const char *text) {
    return text + strspn(text, " ");
}

// 0 for an unknown unit.
static double unit_bytes(const char *unit) {
    static const char prefixes[] = "kmgt";
    if (!*unit || strcasecmp(unit, "b") == 0)
        return 1;
    const char *prefix = strchr(prefixes, tolower((unsigned char)*unit));
    bool binary = !unit[1] || strcasecmp(unit + 1, "ib") == 0;
    if (!prefix || !(binary || strcasecmp(unit + 1, "b") == 0))
        return 0;
    return pow(binary ? 1024 : 1000, (double)(prefix - prefixes + 1));
}

cd_status cd_read_bytes(const cd_yaml *node, const char *name, int64_t *bytes) {
    const char *text = node->text;
    double number = 0;
    bool taken = take_number(&text, &number);
    double size = number * unit_bytes(skip_spaces(text));
    if (!taken || size < 1 || size > most_exact || (!*text && size != floor(size)))
        return refuse(node, name, "a size such as 512MiB, 2GB or 4G");
    *bytes = llround(size);
    return CD_OK;
}

// Slurm's HOURS:MINUTES:SECONDS, with or without DAYS- before it. 0 for any other text.
static double clock_seconds(const char *text) {
    const char *dash = strchr(text, '-');
    const char *ends = dash ? "-::" : "::";
    double seconds = 0;
    for (size_t i = 0; i <= strlen(ends); i++) {
        char *end = NULL;
        double part = (double)strtol(text, &end, 10);
        if (!isdigit((unsigned char)*text) || *end != ends[i])
            return 0;
        seconds = seconds * (dash && i == 1 ? 24 : 60) + part;
        text = end + 1;
    }
    return seconds;
}

// A number of seconds, or parts such as 1h30m. 0 for any other text.
static double unit_seconds(const char *text) {
    static const struct {
        const char *name;
        double seconds;
    } units[] = {{"seconds", 1}, {"minutes", 60}, {"hours", 3600}, {"days", 86400}};
    double seconds = 0, part = 0;
    while (*text) {
        if (!take_number(&text, &part) || part < 0)
            return 0;
        text = skip_spaces(text);
        size_t letters = strcspn(text, " 0123456789");
        int unit = 0;
        while (unit < CD_COUNT(units) && strncasecmp(text, units[unit].name, letters) != 0)
            unit++;
        if (unit == CD_COUNT(units) || (letters == 0 && (seconds > 0 || *text)))
            return 0;
        seconds += part * units[unit].seconds;
        text = skip_spaces(text + letters);
    }
    return seconds;
}

cd_status cd_read_seconds(const cd_yaml *node, const char *name, double *seconds) {
    *seconds = strchr(node->text, ':') ? clock_seconds(node->text) : unit_seconds(node->text);
    if (*seconds <= 0 || *seconds > most_exact)
        return refuse(node, name, "a time such as 90s, 45m, 1h30m, 11:50:00 or 2-00:00:00");
    return CD_OK;
}

int cd_word_index(const char *word, const char *const *words) {
    for (int i = 0; words[i]; i++)
        if (strcasecmp(word, words[i]) == 0)
            return i;
    return -1;
}

// Edits that turn one word into the other. A word that holds the other whole counts as near.
static int64_t distance(const char *a, const char *b) {
    int64_t row[WORD_BYTES + 1] = {0};
    size_t a_length = strnlen(a, WORD_BYTES), b_length = strnlen(b, WORD_BYTES);
    for (size_t j = 0; j <= b_length; j++)
        row[j] = (int64_t)j;
    for (size_t i = 0; i < a_length; i++) {
        int64_t diagonal = row[0]++;
        for (size_t j = 0; j < b_length; j++) {
            int64_t changed =
                diagonal + (tolower((unsigned char)a[i]) != tolower((unsigned char)b[j]));
            diagonal = row[j + 1];
            row[j + 1] = cd_min(changed, cd_min(row[j], row[j + 1]) + 1);
        }
    }
    bool held = a_length > 2 && b_length > 2 && (strcasestr(a, b) || strcasestr(b, a));
    return held ? row[b_length] : 4 * row[b_length];
}

const char *cd_nearest_word(const char *word, const char *const *words) {
    const char *nearest = "";
    int64_t least = INT64_MAX;
    for (int i = 0; words[i]; i++) {
        int64_t edits = distance(word, words[i]);
        if (edits < least)
            least = edits, nearest = words[i];
    }
    return nearest;
}

static const char *join(const char *const *words, const char *last, char text[CD_MESSAGE_BYTES]) {
    size_t length = 0;
    for (int i = 0; words[i] && length < CD_MESSAGE_BYTES; i++) {
        const char *before = i == 0 ? "" : words[i + 1] ? ", " : last;
        length +=
            (size_t)snprintf(text + length, CD_MESSAGE_BYTES - length, "%s%s", before, words[i]);
    }
    return length ? text : "none";
}

cd_status cd_read_word(const cd_yaml *node, const char *name, const char *const *words, int *word) {
    char all[CD_MESSAGE_BYTES];
    *word = cd_word_index(node->text, words);
    return *word >= 0 ? CD_OK : refuse(node, name, join(words, " or ", all));
}

const cd_yaml *const *cd_yaml_items(const cd_yaml *const *node, int *count) {
    bool list = (*node)->kind == CD_NODE_LIST;
    *count = list ? (*node)->count : 1;
    return list ? (*node)->items : node;
}

cd_status cd_read_each(const cd_yaml *node, const char *name, const cd_range *range, int count,
                       double *numbers) {
    bool list = node->kind == CD_NODE_LIST;
    if (list && node->count != count)
        return CD_REFUSE(node, "%s must be one number or a list of %d, not of %d", name, count,
                         node->count);
    for (int i = 0; i < count; i++)
        CD_TRY(cd_read_number(list ? node->items[i] : node, name, range, &numbers[i]));
    return CD_OK;
}

static const char *colon_advice(const char *word) {
    return strpbrk(word, ":=") ? " (write KEY: VALUE, with a space after the colon)" : "";
}

cd_status cd_read_typed(const cd_yaml *node, const char *name, const char *const *types, int *type,
                        const cd_yaml **options) {
    bool map = node->kind == CD_NODE_MAP && node->count > 0;
    if (!map && node->kind != CD_NODE_TEXT)
        return refuse(node, name, "a type alone, or TYPE: {options}");
    const cd_yaml *word = map ? node->keys[0] : node;
    if (map && node->count > 1)
        return CD_REFUSE(node->keys[1],
                         "%s has one type, but here are '%.80s' and '%.80s'; indent options "
                         "under their type, and start each item of a list with a dash",
                         name, word->text, node->keys[1]->text);
    *type = cd_word_index(word->text, types);
    if (*type < 0)
        return CD_REFUSE(word, "unknown type '%.80s' for %s; the nearest is '%s'%s", word->text,
                         name, cd_nearest_word(word->text, types), colon_advice(word->text));
    *options = cd_yaml_find(node, word->text);
    if (*options && (*options)->kind != CD_NODE_MAP)
        return refuse(*options, types[*type], "followed by a map of options");
    return CD_OK;
}

cd_status cd_check_keys(const cd_yaml *map, const char *name, const char *const *words) {
    char all[CD_MESSAGE_BYTES];
    if (!map || map->kind == CD_NODE_NULL)
        return CD_OK;
    if (map->kind != CD_NODE_MAP)
        return refuse(map, name, "a map of keys and values");
    for (int i = 0; i < map->count; i++) {
        const char *key = map->keys[i]->text;
        int word = cd_word_index(key, words);
        if (!words[0])
            return CD_REFUSE(map->keys[i], "unknown key '%.80s': %s takes none", key, name);
        if (word < 0 || strcmp(key, words[word]) != 0)
            return CD_REFUSE(map->keys[i],
                             "unknown key '%.80s' in %s; the nearest is '%s'%s. Its keys are %s",
                             key, name, cd_nearest_word(key, words), colon_advice(key),
                             join(words, " and ", all));
    }
    return CD_OK;
}

json_t *cd_json_number(double number) {
    if (!isfinite(number))
        return json_null();
    bool whole = number == floor(number) && fabs(number) <= most_exact;
    return whole ? json_integer((json_int_t)number) : json_real(number);
}

json_t *cd_json_numbers(const double *numbers, int count) {
    json_t *list = json_array();
    for (int i = 0; i < count; i++)
        json_array_append_new(list, cd_json_number(numbers[i]));
    return list;
}

json_t *cd_json_text(const char *text) {
    json_t *value = json_string(text);
    if (value)
        return value;
    cd_pool pool = {0};
    char *plain = cd_pool_printf(&pool, "%s", text);
    for (char *at = plain; *at; at++)
        if (!isascii((unsigned char)*at))
            *at = '?';
    value = json_string(plain);
    cd_pool_free(&pool);
    return value;
}
