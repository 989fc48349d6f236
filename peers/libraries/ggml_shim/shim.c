// One linear layer as a ggml graph, for ctypes.

#include <stdlib.h>

#include "ggml-alloc.h"
#include "ggml-backend.h"
#include "ggml-cpu.h"

struct layer {
    ggml_backend_t backend;
    struct ggml_context *weights, *rest;
    ggml_backend_buffer_t weight_buffer, buffer;
    ggml_backend_graph_plan_t plan;
    struct ggml_tensor *y;
};

// Like llama.cpp, prefers a buffer that repacks the weight, where one can serve the product.
static ggml_backend_buffer_type_t home_of(struct ggml_tensor *weight, struct ggml_tensor *product) {
    ggml_backend_reg_t cpu = ggml_backend_cpu_reg();
    ggml_backend_dev_t device = ggml_backend_reg_dev_get(cpu, 0);
    ggml_backend_dev_get_extra_bufts_t extras =
        (ggml_backend_dev_get_extra_bufts_t)ggml_backend_reg_get_proc_address(cpu, "ggml_backend_dev_get_extra_bufts");
    for (ggml_backend_buffer_type_t *type = extras(device); *type; ++type) {
        weight->buffer = ggml_backend_buft_alloc_buffer(*type, 0);
        const bool serves = ggml_backend_dev_supports_op(device, product);
        ggml_backend_buffer_free(weight->buffer);
        weight->buffer = NULL;
        if (serves) return *type;
    }
    return ggml_backend_cpu_buffer_type();
}

// `x` and `bias` are f32, and `bias` may be null. `activation` is 0, 1 for GELU or 2 for its tanh form.
struct layer *layer_new(int m, int k, int n, int type, int activation, int threads, const void *x, const void *weight,
                        const void *bias) {
    const struct ggml_init_params sizes = {16 * ggml_tensor_overhead() + ggml_graph_overhead(), NULL, true};
    struct layer *layer = malloc(sizeof *layer);
    layer->backend = ggml_backend_cpu_init();
    ggml_backend_cpu_set_n_threads(layer->backend, threads);
    layer->weights = ggml_init(sizes);
    struct ggml_context *rest = layer->rest = ggml_init(sizes);

    struct ggml_tensor *w = ggml_new_tensor_2d(layer->weights, type, k, n);
    struct ggml_tensor *a = ggml_new_tensor_2d(rest, GGML_TYPE_F32, k, m), *b = ggml_new_tensor_1d(rest, GGML_TYPE_F32, n);
    struct ggml_tensor *product = ggml_mul_mat(rest, w, a), *sum = bias ? ggml_add(rest, product, b) : product;
    layer->y = activation == 1 ? ggml_gelu_erf(rest, sum) : activation == 2 ? ggml_gelu(rest, sum) : sum;

    layer->weight_buffer = ggml_backend_alloc_ctx_tensors_from_buft(layer->weights, home_of(w, product));
    layer->buffer = ggml_backend_alloc_ctx_tensors(rest, layer->backend);
    ggml_backend_tensor_set(w, weight, 0, ggml_nbytes(w));
    ggml_backend_tensor_set(a, x, 0, ggml_nbytes(a));
    if (bias) ggml_backend_tensor_set(b, bias, 0, ggml_nbytes(b));

    struct ggml_cgraph *graph = ggml_new_graph(rest);
    ggml_build_forward_expand(graph, layer->y);
    layer->plan = ggml_backend_graph_plan_create(layer->backend, graph);
    return layer;
}

const char *layer_buffer_name(struct layer *layer) { return ggml_backend_buffer_name(layer->weight_buffer); }

void layer_run(struct layer *layer, int count) {
    while (count--) ggml_backend_graph_plan_compute(layer->backend, layer->plan);
}

void layer_read(struct layer *layer, void *y) { ggml_backend_tensor_get(layer->y, y, 0, ggml_nbytes(layer->y)); }

void layer_free(struct layer *layer) {
    ggml_backend_graph_plan_free(layer->backend, layer->plan);
    ggml_backend_buffer_free(layer->buffer);
    ggml_backend_buffer_free(layer->weight_buffer);
    ggml_free(layer->rest);
    ggml_free(layer->weights);
    ggml_backend_free(layer->backend);
    free(layer);
}
