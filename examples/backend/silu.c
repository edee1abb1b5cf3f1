#include <math.h>
#include <stddef.h>

void silu(const float *x, float *y, size_t n) {
    for (size_t i = 0; i < n; i++) y[i] = x[i] / (1 + exp(-x[i]));
}
