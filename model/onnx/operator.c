// Finding a node's operator, and reading its inputs and attributes.
#include "model/onnx/operator.h"

#include <inttypes.h>
#include <math.h>

const cd_onnx_operator *const cd_onnx_operators[] = {cd_onnx_pointwise_operators,
                                                     cd_onnx_weight_operators,
                                                     cd_onnx_window_operators,
                                                     cd_onnx_reduce_operators,
                                                     cd_onnx_axis_operators,
                                                     cd_onnx_shape_operators,
                                                     NULL};

static cd_status check_attribute(const cd_onnx_operator *op,
                                 const Onnx__AttributeProto *attribute) {
    static const char letters[] = "?fist?FI"; // in the order of ONNX's attribute types
    char key[64];
    int length = snprintf(key, sizeof key, " %s:", attribute->name);
    const char *entry =
        op->attributes && length < (int)sizeof key ? strstr(op->attributes, key) : NULL;
    if (!entry)
        return CD_REFUSE("its attribute '%s' is not supported", attribute->name);
    if ((unsigned)attribute->type >= strlen(letters) || letters[attribute->type] != entry[length])
        return CD_REFUSE("its attribute '%s' has the wrong type", attribute->name);
    return CD_OK;
}

const cd_onnx_operator *cd_onnx_operator_named(const char *name) {
    for (const cd_onnx_operator *const *table = cd_onnx_operators; *table; table++)
        for (const cd_onnx_operator *op = *table; op->name; op++)
            if (strcmp(op->name, name) == 0)
                return op;
    return NULL;
}

cd_status cd_onnx_operator_find(const cd_onnx_node *node, const cd_onnx_operator **found) {
    const Onnx__NodeProto *proto = node->proto;
    if (proto->domain && *proto->domain && strcmp(proto->domain, "ai.onnx") != 0)
        return CD_REFUSE("the operator %s of the domain '%s' is not supported", proto->op_type,
                         proto->domain);
    const cd_onnx_operator *op = *found = cd_onnx_operator_named(proto->op_type);
    if (!op)
        return CD_REFUSE("the operator %s is not supported", proto->op_type);
    if (node->input_count < op->least_inputs || node->input_count > op->most_inputs)
        return CD_REFUSE("it has %d inputs, but takes %d to %d", node->input_count,
                         op->least_inputs, op->most_inputs);
    int required = op->most_inputs == CD_ANY_INPUTS ? node->input_count : op->least_inputs;
    for (int i = 0; i < required; i++)
        if (node->inputs[i] == CD_NO_SLOT)
            return CD_REFUSE("its input number %d is missing", i + 1);
    if (node->output_count == 0 || node->outputs[0] == CD_NO_SLOT)
        return CD_REFUSE("its first output is missing");
    for (size_t i = 0; i < proto->n_attribute; i++)
        CD_TRY(check_attribute(op, proto->attribute[i]));
    return CD_OK;
}

const cd_onnx_value *cd_onnx_input(const cd_onnx_context *context, int index) {
    const cd_onnx_node *node = context->node;
    bool given = index >= 0 && index < node->input_count && node->inputs[index] != CD_NO_SLOT;
    return given ? &context->values[node->inputs[index]] : NULL;
}

cd_status cd_onnx_refuse_batch(void) {
    return CD_REFUSE("it works across the samples of a batch (axis 0), which must stay apart. "
                     "If the module keeps them so, export it for a fixed batch of 1");
}

cd_status cd_onnx_refuse_pair(const cd_onnx_context *context, const cd_dims *a, const cd_dims *b) {
    return CD_REFUSE("its inputs do not match: one is %s and another %s",
                     cd_dims_describe(context->pool, a), cd_dims_describe(context->pool, b));
}

cd_status cd_onnx_refuse_baked(const char *what, const cd_onnx_list *list, cd_pool *pool) {
    cd_dims numbers = {.rank = (int)cd_min(list->count, CD_RANK)};
    for (int i = 0; i < numbers.rank; i++)
        numbers.at[i] = list->integer[i];
    return CD_REFUSE("its %s %s is a constant that was made for the exported size", what,
                     cd_dims_describe(pool, &numbers));
}

cd_status cd_onnx_give(cd_onnx_context *context, int index, const cd_onnx_value *value) {
    if (value->value) {
        if (context->batched && (value->dims.rank == 0 || value->dims.at[0] != context->batch))
            return cd_onnx_refuse_batch();
        cd_shape shape = cd_value_shape(context->graph, value->value);
        CD_TRY(cd_shape_check(&shape, "result"));
    }
    int slot = context->node->outputs[index];
    if (slot != CD_NO_SLOT) {
        context->values[slot] = *value;
        context->values[slot].known = true;
    }
    return CD_OK;
}

cd_status cd_onnx_give_tensor(cd_onnx_context *context, cd_value value, const cd_dims *dims) {
    cd_onnx_value tensor = cd_onnx_tensor(value, dims);
    return cd_onnx_give(context, 0, &tensor);
}

const Onnx__AttributeProto *cd_onnx_attribute(const cd_onnx_context *context, const char *name) {
    const Onnx__NodeProto *proto = context->node->proto;
    for (size_t i = 0; name && i < proto->n_attribute; i++)
        if (strcmp(proto->attribute[i]->name, name) == 0)
            return proto->attribute[i];
    return NULL;
}

int64_t cd_onnx_integer(const cd_onnx_context *context, const char *name, int64_t absent) {
    const Onnx__AttributeProto *attribute = cd_onnx_attribute(context, name);
    return attribute ? attribute->i : absent;
}

double cd_onnx_float(const cd_onnx_context *context, const char *name, double absent) {
    const Onnx__AttributeProto *attribute = cd_onnx_attribute(context, name);
    return attribute ? attribute->f : absent;
}

cd_status cd_onnx_word(const cd_onnx_context *context, const char *name, const char *const *words,
                       int *index) {
    const Onnx__AttributeProto *attribute = cd_onnx_attribute(context, name);
    *index = 0;
    if (!attribute || attribute->s.len == 0)
        return CD_OK;
    char text[48] = "";
    for (size_t i = 0; i < attribute->s.len && i < sizeof text - 1; i++) {
        uint8_t letter = attribute->s.data[i];
        text[i] = (char)(letter >= ' ' && letter <= '~' ? letter : '?');
    }
    for (; words[*index]; ++*index)
        if (strcmp(words[*index], text) == 0)
            return CD_OK;
    return CD_REFUSE("its attribute %s = '%s' is not supported", name, text);
}

static cd_status list_attribute(cd_onnx_context *context, const Onnx__AttributeProto *attribute,
                                cd_onnx_value *list) {
    size_t count =
        attribute->type == ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INTS     ? attribute->n_ints
        : attribute->type == ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOATS ? attribute->n_floats
                                                                           : 1;
    cd_onnx_element *elements = NULL;
    CD_TRY(cd_onnx_constant(context, &(cd_dims){1, {(int64_t)count}}, false, list, &elements));
    for (size_t i = 0; i < count; i++)
        switch (attribute->type) {
        case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INTS:
            elements[i].number = (double)attribute->ints[i];
            break;
        case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__FLOATS:
            elements[i].number = attribute->floats[i];
            break;
        case ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__INT:
            elements[i].number = (double)attribute->i;
            break;
        default:
            elements[i].number = attribute->f;
        }
    return CD_OK;
}

cd_status cd_onnx_list_read(cd_onnx_context *context, const char *attribute, int input,
                            cd_onnx_list *list) {
    const Onnx__AttributeProto *found = cd_onnx_attribute(context, attribute);
    const cd_onnx_value *constant = cd_onnx_input(context, input);
    cd_onnx_value made;
    *list = (cd_onnx_list){.given = found || constant};
    if (!list->given)
        return CD_OK;
    if (!constant) {
        CD_TRY(list_attribute(context, found, &made));
        constant = &made;
    }
    CD_TRY(cd_onnx_load(context, constant, &list->element));
    list->count = (int)cd_dims_volume(&constant->dims);
    CD_TRY(cd_onnx_spend(context, list->count));
    int64_t *integers = CD_NEW(context->pool, int64_t, list->count);
    for (int i = 0; i < list->count; i++)
        integers[i] = (int64_t)fmin(fmax(list->element[i].number, -0x1p61), 0x1p61);
    list->integer = integers;
    return CD_OK;
}

cd_status cd_onnx_number(cd_onnx_context *context, const char *attribute, int input,
                         double *number) {
    cd_onnx_list list;
    CD_TRY(cd_onnx_list_read(context, attribute, input, &list));
    if (list.count > 1)
        return CD_REFUSE("its input number %d must be one number, but has %d", input + 1,
                         list.count);
    if (list.count == 1)
        *number = list.element[0].number;
    return CD_OK;
}

cd_status cd_onnx_axis(int64_t given, int rank, int *axis) {
    if (given < -rank || given >= rank)
        return CD_REFUSE("it names axis %" PRId64 " of a tensor that has %d", given, rank);
    *axis = (int)(given < 0 ? given + rank : given);
    return CD_OK;
}

cd_status cd_onnx_axes(const cd_onnx_list *list, int rank, unsigned *mask) {
    *mask = 0;
    for (int i = 0, axis = 0; i < list->count; i++) {
        CD_TRY(cd_onnx_axis(list->integer[i], rank, &axis));
        if (*mask >> axis & 1)
            return CD_REFUSE("it names axis %d twice", axis);
        *mask |= 1U << axis;
    }
    return CD_OK;
}
