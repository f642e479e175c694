#include <math.h>
#include <string.h>

#include "base/units.h"
#include "launch/curves.h"
#include "launch/progress.h"
#include "launch/text.h"
#include "tests/support/folder.h"

static FILE *start_output(void) {
    FILE *file = fopen("output", "w");
    CD_REQUIRE(file);
    return file;
}

// Inlined, it draws a false warning of a use after fclose from GCC 12.
__attribute__((noinline)) static const char *end_output(FILE *file) {
    fclose(file);
    return test_read_file("output", NULL);
}

static void sizes_are_never_understated(void **state) {
    (void)state;
    assert_string_equal(cd_bytes_text(96 * CD_MIB).text, "96 MiB");
    assert_string_equal(cd_bytes_text(96 * CD_MIB + 1).text, "96.1 MiB");
    assert_string_equal(cd_bytes_text(1536 * CD_MIB).text, "1.5 GiB");
    assert_string_equal(cd_seconds_text(0.0125).text, "12.5 ms");
    assert_string_equal(cd_seconds_text(119.7).text, "2m00s");
    assert_string_equal(cd_seconds_text(7500).text, "2h05m");
}

// Ten steps a second, with a short validation after every hundred.
static const char *training(int columns, int64_t steps) {
    cd_meter meter = {.file = start_output(), .columns = columns};
    for (int64_t step = 1; step <= steps; step++) {
        cd_progress train = {"train", step, steps, 1, 0.25, 640, 50 * CD_MIB, 96 * CD_MIB};
        cd_progress validate = {"validate", 10, 10, 1, NAN, 0, 50 * CD_MIB, 96 * CD_MIB};
        cd_meter_show(&meter, &train, (double)step / 10);
        if (step % 100 == 0)
            cd_meter_show(&meter, &validate, (double)step / 10);
    }
    return end_output(meter.file);
}

static void a_log_gets_few_plain_lines(void **state) {
    (void)state;
    const char *log = training(0, 36000);
    assert_null(strpbrk(log, "\033\r"));
    assert_in_range(test_occurrences(log, "\n"), 60, 100);
    assert_contains(log,
                    "train 51/36000  epoch 1  loss 0.25  640 samples/s  59m55s left  50 MiB of "
                    "96 MiB\n");
    assert_contains(log, "train 36000/36000");
}

static void a_bar_replaces_itself_and_fits_the_terminal(void **state) {
    (void)state;
    for (int columns = 20; columns <= 140; columns += 60) {
        const char *text = training(columns, 150);
        assert_int_equal(test_occurrences(text, "\033[A") + 1, test_occurrences(text, "\n"));
        assert_true(columns == 20 || strstr(text, "====] 150/150"));
        for (const char *line = strstr(text, "train"); line; line = strstr(line + 1, "train"))
            assert_in_range(strcspn(line, "\n"), 1, columns - 1);
    }
}

static void tables_align_and_keep_text_as_text(void **state) {
    (void)state;
    static const char *const cells[] = {"layer", "unused", "n", "é<i>\033", "", "100", "b", "", ""};
    cd_table table = {.columns = 3, .text_columns = 2};
    for (int i = 0; i < CD_COUNT(cells); i++)
        cd_table_add(test_pool(), &table, "%s", cells[i]);
    FILE *file = start_output();
    cd_table_put_plain(file, &table);
    assert_string_equal(end_output(file), "layer    n\né<i>?  100\nb\n");
    file = start_output();
    cd_table_put_html(file, &table);
    assert_contains(end_output(file), "<tr><td>é&#60;i&#62;?</td><td class=\"n\">100</td></tr>");
}

static void long_curves_are_averaged(void **state) {
    (void)state;
    FILE *file = start_output();
    for (int step = 1; step <= 5000; step++)
        fprintf(file, "{\"step\": %d, \"loss\": %d, \"lr\": 0.1}\n", step, 2 * step);
    fputs("{\"step\": 5000, \"val_dice\": [0.25, null, 0.75]}\n{\"step\": 50", file);
    end_output(file);

    cd_chart *charts = NULL;
    int count = 0;
    assert_ok(cd_curves_read(test_pool(), "output", &charts, &count));
    const cd_series *loss = &charts[0].series[0];
    assert_int_equal(loss->count, 313);
    for (int i = 0; i < loss->count; i++) {
        assert_true(fabs(loss->points[i].x - (i < 312 ? 16 * i + 8.5 : 4996.5)) < 1e-6);
        assert_true(fabs(loss->points[i].y - 2 * loss->points[i].x) < 1e-6);
    }
    assert_true(charts[2].series[1].count == 1 && charts[2].series[1].points[0].y == 0.5);

    file = start_output();
    for (int i = 0; i < count; i++)
        cd_chart_put(file, &charts[i]);
    const char *page = end_output(file);
    assert_int_equal(test_occurrences(page, "<svg"), 3);
    assert_int_equal(test_occurrences(page, "nan") + test_occurrences(page, "inf"), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_are_never_understated),
        cmocka_unit_test(a_log_gets_few_plain_lines),
        cmocka_unit_test(a_bar_replaces_itself_and_fits_the_terminal),
        cmocka_unit_test(tables_align_and_keep_text_as_text),
        cmocka_unit_test(long_curves_are_averaged),
    };
    return cmocka_run_group_tests(tests, test_folder_enter, test_folder_leave);
}
