/* A float32 softmax over the last axis: `softmax < case.safetensors > result.safetensors`.
 * A safetensors file is the length of a JSON header, the header, and the tensors' little-endian bytes. */
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void softmax(float *row, size_t length) {
    float largest = -INFINITY, sum = 0;
#ifndef NAIVE
    for (size_t i = 0; i < length; i++) largest = fmaxf(largest, row[i]);
#else
    largest = 0; /* a fault for the suite to find */
#endif
    for (size_t i = 0; i < length; i++) sum += row[i] = expf(row[i] - largest);
    for (size_t i = 0; i < length; i++) row[i] /= sum;
}

int main(void) {
    uint64_t size;
    if (fread(&size, sizeof size, 1, stdin) != 1) return 1;
    char *header = calloc(size + 1, 1);
    if (!header || fread(header, 1, size, stdin) != size) return 1;

    /* The case has one tensor, so its bytes follow the header. */
    const char *entry = strstr(header, "\"inputs.x\":");
    size_t rows, length;
    if (!entry || sscanf(entry, "\"inputs.x\":{\"dtype\":\"F32\",\"shape\":[%zu,%zu]", &rows, &length) != 2) return 1;
    size_t count = rows * length;
    float *x = calloc(count + 1, sizeof *x);
    if (!x || fread(x, sizeof *x, count, stdin) != count) return 1;

    for (size_t row = 0; row < rows; row++) softmax(x + row * length, length);

    char result[200];
    size = sprintf(result, "{\"outputs.y\":{\"dtype\":\"F32\",\"shape\":[%zu,%zu],\"data_offsets\":[0,%zu]}}", rows,
                   length, count * sizeof *x);
    fwrite(&size, sizeof size, 1, stdout);
    fwrite(result, 1, size, stdout);
    fwrite(x, sizeof *x, count, stdout);
    free(x);
    free(header);
    return fflush(stdout) != 0;
}
