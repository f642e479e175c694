// Every layer, loss, optimiser and schedule against PyTorch. The cases are the rows of
// layer_cases.py and learning_cases.py.
#include "launch/job_file.h"
#include "tests/model/fixture.h"

static void check_set(const char *set, int ranks, const char *setting) {
    int count = 0;
    const test_case *cases = test_cases_write(set, &count);
    test_attempt *attempts = CD_NEW(test_pool(), test_attempt, count);
    test_batch batch = {0};
    for (int i = 0; i < count; i++)
        attempts[i] = test_attempt_add(&batch, &cases[i], NULL, setting);
    test_batch_run(&batch, ranks);
    for (int i = 0; i < count; i++)
        test_attempt_check(&batch, &attempts[i]);
    test_batch_conclude(&batch);
}

static void layers_give_pytorchs_values_and_gradients(void **state) {
    (void)state;
    check_set("layers", 0, NULL);
}

static void so_they_do_on_the_reference_kernels(void **state) {
    (void)state;
    check_set("layers", 0, "device=strict");
}

static void losses_optimisers_and_schedules_are_pytorchs(void **state) {
    (void)state;
    check_set("settings", 0, NULL);
}

static void so_they_are_when_split(void **state) {
    (void)state;
    check_set("settings", 4, "partition.default={sample: 2, filter: 2}");
}

// Whether a layer of this type gives the option, and if `word` is not negative, that word.
static bool covers(const cd_layer *layers, int count, const cd_layer_type *type, int option,
                   int word) {
    for (int i = 0; i < count; i++)
        if (layers[i].type == type &&
            (option < 0 ||
             (word < 0 ? layers[i].options[option].given : layers[i].options[option].word == word)))
            return true;
    return false;
}

static void assert_covered(const cd_layer *layers, int count, const cd_layer_type *type) {
    if (!covers(layers, count, type, -1, -1))
        fail_msg("%s has no case", type->name);
    for (int i = 0; type->options[i].name; i++) {
        const cd_option *option = &type->options[i];
        if (!covers(layers, count, type, i, -1))
            fail_msg("no case of %s gives %s", type->name, option->name);
        for (int word = 0; option->words && option->words[word]; word++)
            if (!covers(layers, count, type, i, word))
                fail_msg("no case of %s has %s: %s", type->name, option->name, option->words[word]);
    }
}

static void every_type_and_option_has_a_case(void **state) {
    (void)state;
    static const char *const sets[] = {"layers", "settings"};
    cd_layer *layers = NULL;
    int layer_count = 0;
    for (int set = 0, count = 0; set < CD_COUNT(sets); set++) {
        const test_case *cases = test_cases_write(sets[set], &count);
        for (int i = 0; i < count; i++) {
            cd_job job;
            assert_ok(cd_job_load(test_pool(), cases[i].job, NULL, &job));
            for (int k = 0; k < job.network.layer_count; k++)
                *CD_PUSH(test_pool(), layers, layer_count) = job.network.layers[k];
            for (int k = 0; k < job.network.loss_count; k++)
                *CD_PUSH(test_pool(), layers, layer_count) = job.network.losses[k];
        }
    }
    for (const cd_layer_type *const *type = cd_layer_types; *type; type++)
        assert_covered(layers, layer_count, *type);
    for (const cd_layer_type *const *type = cd_loss_types; *type; type++)
        assert_covered(layers, layer_count, *type);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        test_in_folder(layers_give_pytorchs_values_and_gradients),
        test_in_folder(so_they_do_on_the_reference_kernels),
        test_in_folder(losses_optimisers_and_schedules_are_pytorchs),
        test_in_folder(so_they_are_when_split),
        test_in_folder(every_type_and_option_has_a_case),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
