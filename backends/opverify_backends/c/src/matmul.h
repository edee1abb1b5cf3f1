/* Matrix products. The pool splits them into tiles, each one call of a BLAS that is held at one thread. */
#pragma once

#include <limits.h>

#include "vector.h"

typedef struct {
    real *data;
    Index stride;
    bool transposed;
} Matrix;

/* c += a·b, for row-major matrices: to the column-major BLAS that is cᵀ += bᵀ·aᵀ. */
static void add_product(Matrix a, Matrix b, Matrix c, int m, int n, int k) {
    real one = 1;
    int lda = a.stride, ldb = b.stride, ldc = c.stride;
    blas_gemm[REAL](b.transposed ? "T" : "N", a.transposed ? "T" : "N", &n, &m, &k, &one, b.data, &ldb,
                    a.data, &lda, &one, c.data, &ldc);
}

static Error check_blas(Index largest_dimension) {
    if (!blas_gemm[REAL]) return "no BLAS was given";
    return largest_dimension > INT_MAX ? "a dimension is too large for the BLAS" : NULL;
}

/* The part of the matrix from (row, column) on. */
static inline Matrix corner(Matrix x, Index row, Index column) {
    x.data += x.transposed ? column * x.stride + row : row * x.stride + column;
    return x;
}

typedef struct {
    Tensor a, b, c; /* stacks of matrices */
    Tensor pairs;   /* [outputs, terms, 2]: the matrices of `a` and `b` whose products each of `c` gains */
    Index outputs, terms, m, n, k, transpose_a, transpose_b;
} Matmul;

/* Large tiles repack less, and small ones keep more threads at work. */
static inline Index tile_side(Index dimension) {
    return blocks(blocks(dimension, blocks(dimension, dimension > 1024 ? 512 : 256)), 16) * 16;
}

static void matmul_tiles(const void *job, Index begin, Index end, void *scratch) {
    const Matmul p = *(const Matmul *)job;
    const Index height = tile_side(p.m), width = tile_side(p.n);
    const Index down = blocks(p.m, height), along = blocks(p.n, width);
    for (Index item = begin; item < end; item++) {
        Index output = item / along / down, row = item / along % down * height, column = item % along * width;
        const int64_t *pair = (int64_t *)p.pairs.data + 2 * output * p.terms;
        Matrix c = {(real *)p.c.data + output * p.m * p.n, p.n, false};
        for (Index term = 0; term < p.terms; term++, pair += 2) {
            Matrix a = {(real *)p.a.data + pair[0] * p.m * p.k, p.transpose_a ? p.m : p.k, p.transpose_a};
            Matrix b = {(real *)p.b.data + pair[1] * p.k * p.n, p.transpose_b ? p.k : p.n, p.transpose_b};
            add_product(corner(a, row, 0), corner(b, 0, column), corner(c, row, column),
                        least(height, p.m - row), least(width, p.n - column), p.k);
        }
    }
}

static Error matmul(const void *arguments, int threads) {
    const Matmul *p = arguments;
    if (!holds(p->c, p->outputs, p->m, p->n) || p->pairs.type != I64 ||
        !holds(p->pairs, p->outputs, p->terms, 2))
        return WRONG_SIZE;
    if (!p->c.size || !p->k) return NULL;
    Error error = check_blas(most(p->m, most(p->n, p->k)));
    if (error) return error;
    const Index available[] = {p->a.size / (p->m * p->k), p->b.size / (p->k * p->n)};
    const int64_t *pairs = p->pairs.data;
    for (Index i = 0; i < p->pairs.size; i++)
        if (pairs[i] < 0 || pairs[i] >= available[i % 2]) return WRONG_SIZE;
    Index tiles = p->outputs * blocks(p->m, tile_side(p->m)) * blocks(p->n, tile_side(p->n));
    return parallel(matmul_tiles, p, tiles, p->terms * (100 + p->c.size / 16.0 * p->k / tiles), 0, threads);
}

static const Kernel matmul_kernel = {"matmul", "xxyinnnnnnn", matmul};
