/* What the Python module, the thread pool and the kernels share. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef ptrdiff_t Index;

/* The buffer protocol has no bfloat16, so those tensors arrive as uint16. */
typedef enum { F64, F32, F16, I8, I16, I32, I64, U8, U16, U32, U64, BF16 = U16 } Type;

/* A contiguous array. An optional one that was not given is all zero. */
typedef struct {
    void *data;
    Index size;
    Type type;
} Tensor;

/* NULL, or what went wrong. */
typedef const char *Error;
extern const char OUT_OF_MEMORY[], WRONG_SIZE[];

/* `signature` has a letter for each member of the struct that `run` takes. A capital accepts None.
 *   r, w  a tensor that is read, or written, of any type that `load` and `store` take
 *   x, y  the same, of the working type only
 *   i, j  the same, of integers
 *   n     an Index, not negative
 *   d     a double */
typedef struct {
    const char *name, *signature;
    Error (*run)(const void *arguments, int threads);
} Kernel;

/* Handles items `begin` to `end`. No result may depend on how the items are split. */
typedef void Task(const void *job, Index begin, Index end, void *scratch);

/* Runs `task` over all items, each worth about `cost` elementwise steps, with zeroed scratch per thread. */
Error parallel(Task *task, const void *job, Index items, double cost, size_t scratch_bytes, int threads);

/* The Fortran BLAS's sgemm and dgemm, indexed by F32 and F64. */
typedef void Gemm(char *, char *, int *, int *, int *, void *, void *, int *, void *, int *, void *, void *,
                  int *);
extern Gemm *blas_gemm[2];

static inline Index least(Index a, Index b) { return a < b ? a : b; }
static inline Index most(Index a, Index b) { return a > b ? a : b; }
static inline Index blocks(Index count, Index block) { return count / block + (count % block != 0); }

/* a·b, or -1 where that overflows or either is -1. */
static inline Index times(Index a, Index b) {
    Index product;
    return a < 0 || b < 0 || __builtin_mul_overflow(a, b, &product) ? -1 : product;
}

/* Whether the tensor is absent or has a·b·c elements. */
static inline bool holds(Tensor t, Index a, Index b, Index c) {
    return !t.data || t.size == times(times(a, b), c);
}

/* Whether an output and a pair of gradients, both given or neither, have the size of `x`. */
static inline bool mirrors(Tensor x, Tensor dy, Tensor y, Tensor dx) {
    return y.size == x.size && !dy.data == !dx.data && (!dy.data || (dy.size == x.size && dx.size == x.size));
}
