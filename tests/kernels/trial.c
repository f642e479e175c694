#include "tests/kernels/trial.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/random.h"
#include "kernels/devices.h"
#include "tests/testing.h"

enum { GUARD_BYTES = 256, GUARD = 0xff }; // as a number, a guard is NaN: a stray read shows too

uint64_t test_seed(void) {
    static uint64_t seed;
    if (seed == 0) {
        const char *text = getenv("CONVDIST_TEST_SEED");
        seed = text ? strtoull(text, NULL, 10) : 0;
        seed = seed ? seed : 1;
        print_message("CONVDIST_TEST_SEED=%" PRIu64 "\n", seed);
    }
    return seed;
}

test_dice test_dice_for(const char *purpose, int number) {
    uint64_t key = cd_random_mix(test_seed(), (uint64_t)number);
    for (const char *letter = purpose; *letter; letter++)
        key = cd_random_mix(key, (uint64_t)*letter);
    return (test_dice){.key = key};
}

cd_box test_draw_box(test_dice *dice, const int64_t extent[CD_AXES]) {
    cd_box box;
    for (int axis = 0; axis < CD_AXES; axis++) {
        box.begin[axis] = TEST_PICK(dice, 0, 0, 1, 4, 7);
        box.end[axis] = box.begin[axis] + extent[axis];
    }
    return box;
}

cd_type test_draw_type(test_dice *dice) {
    return (cd_type)TEST_PICK(dice, CD_F32, CD_F32, CD_F32, CD_BF16, CD_BF16, CD_F64);
}

// Where everything lies in one block of memory. The workspace comes last, before a guard.
typedef struct {
    int count;
    cd_view view[CD_OPERANDS];
    int64_t offset[CD_OPERANDS], workspace_offset, bytes;
} layout;

static layout lay_out(const test_trial *trial) {
    layout all = {.bytes = cd_round_up(sizeof(cd_scalars), GUARD_BYTES)};
    all.count = trial->operation == TEST_CALL   ? cd_kernel_operands(&trial->kernel)
                : trial->operation == TEST_COPY ? 2
                                                : 1;
    test_dice dice = test_dice_for("margins", trial->number);
    for (int i = 0; i < all.count; i++) {
        const test_operand *operand = &trial->operand[i];
        if (operand->same_as) {
            all.view[i] = all.view[operand->same_as - 1];
            all.offset[i] = all.offset[operand->same_as - 1];
            continue;
        }
        cd_box buffer = operand->box;
        for (int axis = CD_D; operand->strided && axis < CD_AXES; axis++)
            buffer.end[axis] +=
                axis == CD_C ? TEST_PICK(&dice, 0, 0, 1, 8) : test_roll(&dice, 0, 1);
        all.view[i] = cd_view_packed(NULL, operand->type, &buffer);
        all.view[i].box = operand->box;
        int64_t element_bytes = cd_type_bytes(operand->type);
        all.offset[i] = all.bytes + GUARD_BYTES + (operand->misaligned ? element_bytes : 0);
        all.bytes =
            cd_round_up(all.offset[i] + cd_view_span(&all.view[i]) * element_bytes, GUARD_BYTES);
    }
    all.workspace_offset = all.bytes + GUARD_BYTES;
    all.bytes = all.workspace_offset + trial->workspace_bytes + GUARD_BYTES;
    return all;
}

static cd_view view_in(const layout *all, int i, char *memory) {
    cd_view view = all->view[i];
    view.data = memory + all->offset[i];
    return view;
}

static int64_t offset_of(const cd_view *view, int64_t index) {
    int64_t position[CD_AXES];
    cd_box_position(&view->box, index, position);
    return cd_view_offset(view, position);
}

static double draw_value(test_dice *dice, const test_operand *operand) {
    static const double special[] = {-2, -1, 0, 0, 1, 1, 2, INFINITY, -INFINITY, NAN};
    if (operand->values == TEST_INTEGERS)
        return (double)test_roll(dice, 0, operand->count - 1);
    if (operand->values == TEST_SPECIAL)
        return special[test_roll(dice, 0, CD_COUNT(special) - 1)];
    double uniform = cd_random_uniform(dice->key, dice->count++);
    return operand->values == TEST_POSITIVE ? uniform + 0.5 : 2 * uniform - 1;
}

static void set_up(const test_trial *trial, const layout *all, char *memory) {
    test_dice dice = test_dice_for(trial->name, trial->number);
    memset(memory, GUARD, (size_t)all->bytes);
    cd_scalars scalars = {.random_key = dice.key, .first_sample = 5, .value = {24, 0.125, 3}};
    memcpy(memory, &scalars, sizeof scalars);
    for (int i = 0; i < all->count; i++) {
        cd_view view = view_in(all, i, memory);
        for (int64_t k = cd_box_volume(&view.box); trial->operand[i].values && k-- > 0;)
            cd_number_store(view.data, view.type, offset_of(&view, k),
                            draw_value(&dice, &trial->operand[i]));
    }
}

static cd_status perform(cd_device *device, const test_trial *trial, const layout *all,
                         char *memory) {
    cd_call call = {.kernel = &trial->kernel,
                    .domain = trial->domain,
                    .scalars = (const cd_scalars *)memory,
                    .workspace = trial->workspace_bytes ? memory + all->workspace_offset : NULL,
                    .workspace_bytes = trial->workspace_bytes};
    for (int i = 0; i < all->count; i++)
        call.operand[i] = cd_box_empty(&all->view[i].box) ? all->view[i] : view_in(all, i, memory);
    if (trial->operation == TEST_COPY)
        return device->copy(device, CD_QUEUE_COMPUTE, &call.operand[0], &call.operand[1],
                            trial->combine);
    if (trial->operation == TEST_FILL)
        return device->fill(device, CD_QUEUE_COMPUTE, &call.operand[0], trial->value);
    // Binding is optional. It refuses a precision that a card would run too slowly.
    if (trial->number % 2 == 0 && device->bind(device, &call) == CD_FAILED)
        return CD_FAILED;
    return device->run(device, CD_QUEUE_COMPUTE, &call);
}

// `host` is CD_MEMORY_HOST, and is given the result.
static cd_status perform_on(cd_device *device, const test_trial *trial, const layout *all,
                            char *host) {
    if (device->host_memory)
        return perform(device, trial, all, host);
    void *memory = NULL;
    CD_TRY(device->allocate(device, CD_MEMORY_DEVICE, all->bytes, &memory));
    CD_TRY(device->upload(device, CD_QUEUE_COMPUTE, memory, host, all->bytes));
    CD_TRY(perform(device, trial, all, memory));
    CD_TRY(device->download(device, CD_QUEUE_COMPUTE, host, memory, all->bytes));
    CD_TRY(device->mark(device, CD_QUEUE_COMPUTE, 0));
    CD_TRY(device->finish(device, 0));
    device->release(device, CD_MEMORY_DEVICE, memory, all->bytes);
    return CD_OK;
}

static bool agrees(const test_trial *trial, cd_type type, double got, double expected) {
    if (!isfinite(expected))
        return isnan(expected) ? isnan(got) : got == expected;
    double rounding = trial->tolerance == 0 ? 0
                      : type == CD_BF16     ? 0x1p-7
                      : type == CD_F32      ? 0x1p-23
                                            : 0;
    return fabs(got - expected) <=
           trial->tolerance * (fabs(expected) + trial->scale) + rounding * fabs(expected);
}

// Each element that agrees is made the same in both, so that the whole can be compared as bytes.
static void compare_output(const test_trial *trial, const layout *all, int i, char *got,
                           char *expected) {
    cd_view ours = view_in(all, i, got), theirs = view_in(all, i, expected);
    for (int64_t k = 0; k < cd_box_volume(&ours.box); k++) {
        int64_t offset = offset_of(&ours, k), at[CD_AXES];
        double a = cd_number_load(ours.data, ours.type, offset);
        double b = cd_number_load(theirs.data, theirs.type, offset);
        if (!agrees(trial, ours.type, a, b)) {
            cd_box_position(&ours.box, k, at);
            fail_msg("%s #%d: operand %d at [%" PRId64 ", %" PRId64 ", %" PRId64 ", %" PRId64
                     ", %" PRId64 "] is %.9g, and the reference gives %.9g",
                     trial->name, trial->number, i, at[0], at[1], at[2], at[3], at[4], a, b);
        }
        cd_number_store(ours.data, ours.type, offset, 0);
        cd_number_store(theirs.data, theirs.type, offset, 0);
    }
}

void test_try(cd_device *device, const test_trial *trial) {
    layout all = lay_out(trial);
    cd_device *reference = NULL;
    void *got = NULL, *expected = NULL;
    assert_ok(cd_reference_open(&(cd_device_options){0}, &reference));
    assert_ok(reference->allocate(reference, CD_MEMORY_HOST, all.bytes, &expected));
    assert_ok(device->allocate(device, CD_MEMORY_HOST, all.bytes, &got));
    set_up(trial, &all, expected);
    memcpy(got, expected, (size_t)all.bytes);
    assert_ok(perform_on(reference, trial, &all, expected));
    if (perform_on(device, trial, &all, got) != CD_OK)
        fail_msg("%s #%d: %s", trial->name, trial->number, cd_error_message());
    for (int i = 0; i < all.count; i++)
        if (trial->operand[i].values == TEST_OUTPUT || trial->operand[i].updated)
            compare_output(trial, &all, i, got, expected);
    memset((char *)got + all.workspace_offset, GUARD, (size_t)trial->workspace_bytes);
    for (int64_t byte = memcmp(got, expected, (size_t)all.bytes) ? 0 : all.bytes; byte < all.bytes;
         byte++)
        if (((char *)got)[byte] != ((char *)expected)[byte])
            fail_msg("%s #%d: byte %" PRId64 " of %" PRId64 " changed, and is in no output",
                     trial->name, trial->number, byte, all.bytes);
    device->release(device, CD_MEMORY_HOST, got, all.bytes);
    reference->release(reference, CD_MEMORY_HOST, expected, all.bytes);
    reference->close(reference);
}
