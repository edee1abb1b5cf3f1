/* The Python module: finds a kernel's variant, checks its arguments and runs it without the GIL. */
#include <Python.h>
#include <string.h>

#include "kernel.h"

#define MAX_ARGUMENTS 24

const char OUT_OF_MEMORY[] = "out of memory", WRONG_SIZE[] = "a tensor does not fit the sizes given";
Gemm *blas_gemm[2];

typedef struct {
    const char *name;
    const Kernel *const *kernels[2]; /* indexed by F64 and F32 */
} InstructionSet;

static InstructionSet runnable[3];
static int runnable_count;

#define OFFER(name, variant)                                                                         \
    do {                                                                                             \
        extern const Kernel *const variant##_float64[], *const variant##_float32[];                  \
        runnable[runnable_count++] = (InstructionSet){name, {variant##_float64, variant##_float32}}; \
    } while (0)

/* The one place that asks the CPU what it can run. The best comes first. */
static void find_instruction_sets(void) {
    runnable_count = 0;
#ifdef HAVE_X86_VARIANTS
#define HAS __builtin_cpu_supports
    bool avx2 = HAS("avx2") && HAS("fma"); /* Every such CPU has F16C, which Clang cannot ask for. */
    if (avx2 && HAS("avx512f") && HAS("avx512bw") && HAS("avx512dq") && HAS("avx512vl"))
        OFFER("avx512", avx512);
    if (avx2) OFFER("avx2", avx2);
#endif
#ifdef __aarch64__
    OFFER("neon", baseline);
#else
    OFFER("baseline", baseline);
#endif
}

static const Kernel *find_kernel(const char *instruction_set, Type working, const char *name) {
    for (int i = 0; i < runnable_count; i++)
        for (const Kernel *const *kernel = runnable[i].kernels[working]; *kernel; kernel++)
            if (!strcmp(runnable[i].name, instruction_set) && !strcmp((*kernel)->name, name)) return *kernel;
    return NULL;
}

/* The buffer's Type, or -1. */
static int type_of(const Py_buffer *view) {
    char code = view->format[0];
    if (!code || view->format[1] || (view->len && (uintptr_t)view->buf % view->itemsize)) return -1;
    int width = __builtin_ctz(view->itemsize);
    if (strchr("bhilq", code)) return I8 + width;
    if (strchr("BHILQ", code)) return U8 + width;
    return code == 'd' ? F64 : code == 'f' ? F32 : code == 'e' ? F16 : -1;
}

static bool accepts(char letter, int type, Type working) {
    if (strchr("ij", letter)) return type >= I8;
    return type == (int)working || (strchr("rw", letter) && working == F32 && (type == F16 || type == BF16));
}

typedef union {
    Tensor tensor;
    Index index;
    double number;
} Member;

/* Returns the member's size in bytes. The caller checks for an exception, and releases `view`. */
static size_t read_member(char letter, PyObject *item, Type working, Py_buffer *view, Member *member) {
    if (letter == 'd') {
        member->number = PyFloat_AsDouble(item);
        return sizeof(double);
    }
    if (letter == 'n') {
        member->index = PyNumber_AsSsize_t(item, PyExc_OverflowError);
        if (member->index < 0 && !PyErr_Occurred()) PyErr_SetString(PyExc_ValueError, "a size is negative");
        return sizeof(Index);
    }
    char lower = letter | 0x20;
    int flags = PyBUF_C_CONTIGUOUS | PyBUF_FORMAT | (strchr("wyj", lower) ? PyBUF_WRITABLE : 0);
    if ((item != Py_None || letter == lower) && !PyObject_GetBuffer(item, view, flags)) {
        int type = type_of(view);
        if (accepts(lower, type, working))
            member->tensor = (Tensor){view->buf, view->len / view->itemsize, type};
        else
            PyErr_Format(PyExc_TypeError, "a tensor of format '%s' is misaligned or of the wrong type",
                         view->format);
    }
    return sizeof(Tensor);
}

/* Members are packed one after another, which is a struct's layout only where none needs padding. */
_Static_assert(sizeof(Index) == sizeof(double), "a 64-bit platform is needed");

static PyObject *run(PyObject *module, PyObject *args) {
    const char *instruction_set, *name;
    int is_double, threads;
    PyObject *items;
    if (!PyArg_ParseTuple(args, "spisO!", &instruction_set, &is_double, &threads, &name, &PyTuple_Type,
                          &items))
        return NULL;
    Type working = is_double ? F64 : F32;
    const Kernel *kernel = find_kernel(instruction_set, working, name);
    if (!kernel)
        return PyErr_Format(PyExc_ValueError, "no kernel %s for %s on this CPU", name, instruction_set);
    Index count = strlen(kernel->signature);
    if (PyTuple_Size(items) != count)
        return PyErr_Format(PyExc_TypeError, "%s takes %zd arguments", name, count);

    Py_buffer views[MAX_ARGUMENTS] = {0};
    Member arguments[MAX_ARGUMENTS];
    char *end = (char *)arguments;
    for (Index i = 0; i < count && !PyErr_Occurred(); i++) {
        Member member = {0};
        size_t size =
            read_member(kernel->signature[i], PyTuple_GetItem(items, i), working, &views[i], &member);
        end = (char *)memcpy(end, &member, size) + size;
    }
    if (!PyErr_Occurred()) {
        PyThreadState *state = PyEval_SaveThread();
        Error error = kernel->run(arguments, most(threads, 1));
        PyEval_RestoreThread(state);
        if (error)
            PyErr_Format(error == OUT_OF_MEMORY ? PyExc_MemoryError : PyExc_ValueError, "%s: %s", name,
                         error);
    }
    for (Index i = 0; i < count; i++) PyBuffer_Release(&views[i]);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *instruction_sets(PyObject *module, PyObject *unused) {
    PyObject *names = PyTuple_New(runnable_count);
    for (int i = 0; names && i < runnable_count; i++) {
        PyObject *name = PyUnicode_FromString(runnable[i].name);
        if (!name || PyTuple_SetItem(names, i, name)) Py_CLEAR(names);
    }
    return names;
}

static PyObject *use_blas(PyObject *module, PyObject *args) {
    PyObject *capsules[2];
    if (!PyArg_ParseTuple(args, "OO", &capsules[F32], &capsules[F64])) return NULL;
    for (int type = 0; type < 2; type++) {
        /* Cython names a capsule by its function's signature, which shows the width of the integers. */
        const char *signature = PyCapsule_GetName(capsules[type]);
        if (!signature || !strstr(signature, "(char *, char *, int *, int *, int *,")) {
            PyErr_SetString(PyExc_ValueError, "the BLAS has no gemm with 32-bit dimensions");
            return NULL;
        }
        blas_gemm[type] = (Gemm *)PyCapsule_GetPointer(capsules[type], signature);
    }
    return Py_NewRef(Py_None);
}

static PyMethodDef methods[] = {
    {"run", run, METH_VARARGS, "Runs a kernel on a tuple of arguments."},
    {"instruction_sets", instruction_sets, METH_NOARGS,
     "The instruction sets that this CPU runs, best first."},
    {"use_blas", use_blas, METH_VARARGS, "Takes the Cython capsules of sgemm and dgemm."},
    {0},
};

PyMODINIT_FUNC PyInit__native(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_methods = methods};
    find_instruction_sets();
    return PyModule_Create(&definition);
}
