// What an ONNX operator sees while it is lowered. Nodes are evaluated in order, for one size of
// input: those on constants and shapes to numbers, and the others to expressions of the step graph.
#pragma once

#include "model/lowering.h"
#include "model/onnx/model.h"

typedef struct {
    double number;
    bool measured; // it comes from the shape of a tensor, so it follows the size of the input
} cd_onnx_element;

// How PyTorch spells the parameters that ONNX has no place for.
typedef enum {
    CD_EXPECTS_NOTHING,
    CD_EXPECTS_WEIGHT, // a group norm, which a Reshape, a Mul and an Add complete
    CD_EXPECTS_BIAS,
} cd_onnx_expectation;

// A tensor, which depends on the input, or a constant.
typedef struct {
    bool known;
    cd_dims dims;

    // A tensor is a view, so that Reshape and Transpose move nothing until an operator needs it:
    // the elements of `value` in n, c, d, h, w order, read as `base`, transposed by `order`, and
    // read again as `dims`.
    cd_value value;
    cd_dims base;
    int order[CD_RANK];
    cd_onnx_expectation expects;

    // A constant has `elements`, or else it is a stored tensor under other `dims`.
    bool integer;
    const cd_onnx_element *elements;
    const cd_stored *stored;
    bool transposed; // that tensor is a matrix, and this is its transpose
    bool trainable;  // it is an initializer, and `slot` gives the name that it goes by
    int slot;
} cd_onnx_value;

// An input of a node that has become a parameter or a buffer.
typedef struct {
    int node, input, state;
    cd_dims dims;    // as the node takes it
    bool transposed; // the node takes the transpose of the state
} cd_onnx_binding;

typedef struct cd_onnx_operator cd_onnx_operator;

typedef struct {
    cd_lowering *lowering;
    cd_pool *pool;
    cd_graph *graph;
    const cd_onnx *model;
    const cd_onnx_node *node;
    const cd_onnx_operator *op;
    cd_onnx_value *values; // of each slot
    int next_node;

    // Shapes are evaluated for `batch` samples. Where `batched`, the first axis of every tensor
    // must stay the batch. A model made for exactly one sample is applied to each alone, and may do
    // as it likes with that axis.
    int64_t batch;
    bool batched;
    bool resized; // the input's size is not the one that the model was exported for

    int64_t elements;   // of the constants made so far
    int node_constants; // states that the current node has made of constants
    int binding_count;
    cd_onnx_binding *bindings;
    struct cd_onnx_parameter *parameters; // of each slot
} cd_onnx_context;

// What an imported layer keeps: a node that depends on the input, and the network that it is in.
typedef struct {
    const cd_onnx *model;
    const cd_onnx_operator **operators; // of each node, or NULL where the output does not need it
    int output;                         // a slot
    int node;
} cd_onnx_layer;

enum { CD_ANY_INPUTS = 1024 };

struct cd_onnx_operator {
    const char *name; // NULL ends a table
    cd_status (*lower)(cd_onnx_context *context);
    int least_inputs, most_inputs;
    int tensor_inputs; // how many inputs, from the first, may be tensors
    bool folds;        // takes constants alone too
    // Those that it understands, each as " name:T", where T is i, f, s or t for an integer, a
    // float, a string or a tensor, and a capital for a list.
    const char *attributes;
    bool glances; // its last input may be a tensor, whose values it does not read

    // Of pointwise operators, on tensors and on constants.
    cd_op op;
    cd_value (*apply)(const cd_onnx_context *context, cd_value x);
    double (*fold)(double a, double b);
};

extern const cd_onnx_operator cd_onnx_pointwise_operators[], cd_onnx_weight_operators[],
    cd_onnx_window_operators[], cd_onnx_reduce_operators[], cd_onnx_axis_operators[],
    cd_onnx_shape_operators[];

// Every table; ends with NULL.
extern const cd_onnx_operator *const cd_onnx_operators[];

const cd_onnx_operator *cd_onnx_operator_named(const char *name); // NULL if there is none

// Finds a node's operator, and checks its attributes and how many inputs it has.
cd_status cd_onnx_operator_find(const cd_onnx_node *node, const cd_onnx_operator **found);

// ---- The current node (operator.c)

const cd_onnx_value *cd_onnx_input(const cd_onnx_context *context, int index); // NULL if left out
cd_status cd_onnx_give(cd_onnx_context *context, int index, const cd_onnx_value *value);

// The first output: a value that lies as cd_onnx_place would put a tensor of these dims.
cd_status cd_onnx_give_tensor(cd_onnx_context *context, cd_value value, const cd_dims *dims);

const Onnx__AttributeProto *cd_onnx_attribute(const cd_onnx_context *context, const char *name);
int64_t cd_onnx_integer(const cd_onnx_context *context, const char *name, int64_t absent);
double cd_onnx_float(const cd_onnx_context *context, const char *name, double absent);

// The place of a string attribute among `words`, which end with NULL; 0 if it is absent.
cd_status cd_onnx_word(const cd_onnx_context *context, const char *name, const char *const *words,
                       int *index);

typedef struct {
    bool given;
    int count;
    const cd_onnx_element *element;
    const int64_t *integer; // the same, within 2^61 of 0
} cd_onnx_list;

// Numbers that older operator sets give as an attribute, and newer ones as an input. Either may
// be NULL or -1.
cd_status cd_onnx_list_read(cd_onnx_context *context, const char *attribute, int input,
                            cd_onnx_list *list);
cd_status cd_onnx_number(cd_onnx_context *context, const char *attribute, int input,
                         double *number);

// Counts a negative axis from the end.
cd_status cd_onnx_axis(int64_t given, int rank, int *axis);

// A bit for each axis of a list, in which none comes twice.
cd_status cd_onnx_axes(const cd_onnx_list *list, int rank, unsigned *mask);

cd_status cd_onnx_refuse_batch(void);
cd_status cd_onnx_refuse_pair(const cd_onnx_context *context, const cd_dims *a, const cd_dims *b);
cd_status cd_onnx_refuse_baked(const char *what, const cd_onnx_list *list, cd_pool *pool);

// ---- Constants (constant.c)

// Counts elements against the limit on all the constants that a model computes.
cd_status cd_onnx_spend(cd_onnx_context *context, int64_t elements);

// A constant whose elements the caller fills.
cd_status cd_onnx_constant(cd_onnx_context *context, const cd_dims *dims, bool integer,
                           cd_onnx_value *value, cd_onnx_element **elements);
cd_status cd_onnx_load(cd_onnx_context *context, const cd_onnx_value *constant,
                       const cd_onnx_element **elements);

// The constant of `dims` whose element at p is element first + the sum of p[i] * steps[i].
cd_status cd_onnx_stride(cd_onnx_context *context, const cd_onnx_value *constant,
                         const cd_dims *dims, int64_t first, const int64_t steps[CD_RANK],
                         cd_onnx_value *result);
cd_status cd_onnx_expand(cd_onnx_context *context, const cd_onnx_value *constant,
                         const cd_dims *dims, cd_onnx_value *result);

// A constant that is the current node's input number `input`, perhaps transposed, as a state that
// has the shape of `fresh`. An initializer takes that one's role too, and under `reinit` its
// values.
cd_status cd_onnx_state(cd_onnx_context *context, int input, const cd_onnx_value *constant,
                        cd_state fresh, cd_value *state);

// Input number `input` as `channels` values in a state, or 0 if it is left out.
cd_status cd_onnx_channel_state(cd_onnx_context *context, int input, cd_state fresh,
                                cd_value *state);

// ---- Weights (weights.c)

// Norms want a weight and a bias even where the module had none. PyTorch then makes up ones and
// zeros, which only their names tell from parameters. For other exporters, `stand_in` says.
cd_state_role cd_onnx_affine_role(const cd_onnx_context *context, int input, bool stand_in);

// ---- Views (view.c)

cd_onnx_value cd_onnx_tensor(cd_value value, const cd_dims *dims);
cd_onnx_value cd_onnx_reshape(const cd_onnx_value *x, const cd_dims *dims);
cd_status cd_onnx_transpose(cd_onnx_context *context, const cd_onnx_value *x,
                            const int order[CD_RANK], cd_onnx_value *result);

// Whether the view's elements are in the order of its value's.
bool cd_onnx_in_order(const cd_onnx_value *x);

// 1 where the first axis is the samples', and 0 where one sample has all the axes.
int cd_onnx_lead(const cd_onnx_context *context, const cd_dims *dims);

// After `lead` axes come the channels, and then the last of the spatial axes.
int cd_onnx_graph_axis(const cd_dims *dims, int lead, int axis);
cd_status cd_onnx_shape(const cd_onnx_context *context, const cd_dims *dims, int lead,
                        cd_shape *shape);

// A tensor or a constant as a value of that shape, moving its elements if it must.
cd_status cd_onnx_place(cd_onnx_context *context, const cd_onnx_value *x, int lead,
                        cd_value *value);

// The first input, which must be [n, c, spatial...], placed.
cd_status cd_onnx_image(cd_onnx_context *context, cd_value *x);
cd_status cd_onnx_give_image(cd_onnx_context *context, cd_value y); // of the first input's rank

// Operators that do not mind the order of axes work on a transposed view as it lies. This gives the
// tensor before the transposition, and the order that leads from there to `x`.
cd_onnx_value cd_onnx_untransposed(const cd_onnx_value *x, int order[CD_RANK]);

// ---- Pointwise (pointwise.c)

typedef struct {
    const cd_onnx_value *value;
    int input;    // of the current node, that it comes from
    bool trained; // it is a parameter, if it is an initializer that lies along the channels
    double fresh; // its value under `reinit`
} cd_onnx_operand;

typedef cd_value (*cd_onnx_combiner)(const cd_onnx_context *context, cd_value x, cd_value operand);

// A tensor and a second operand, broadcast as in NumPy. `result` may be `x`.
cd_status cd_onnx_combine(cd_onnx_context *context, cd_onnx_combiner combine,
                          const cd_onnx_value *x, const cd_onnx_operand *operand,
                          cd_onnx_value *result);
