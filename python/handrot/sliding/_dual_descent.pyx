# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
"""One pass of dual coordinate descent for the hinge-loss SVM (Hsieh et al., ICML 2008)."""

from libc.stdint cimport int64_t

cdef enum:
    LANES = 32


cdef inline float dot(const float* a, const float* b, Py_ssize_t count) noexcept nogil:
    # Independent partial sums let the compiler vectorise without reordering additions.
    cdef float partial[LANES]
    cdef float total = 0
    cdef Py_ssize_t block, lane, index
    for lane in range(LANES):
        partial[lane] = 0
    for block in range(count // LANES):
        for lane in range(LANES):
            partial[lane] += a[block * LANES + lane] * b[block * LANES + lane]
    for index in range(count - count % LANES, count):
        total += a[index] * b[index]
    for lane in range(LANES):
        total += partial[lane]
    return total


def descend(
    const float[:, ::1] rows,
    const double[::1] labels,
    const double[::1] costs,
    const double[::1] squared_norms,
    const int64_t[::1] order,
    double[::1] duals,
    float[::1] weights,
    double[::1] gradients,
):
    """Optimise the dual of each row in `order` in turn, updating the last three arrays."""
    cdef Py_ssize_t width = rows.shape[1], step, row, column
    cdef double dual
    cdef float change
    cdef const float* values
    cdef float* normal = &weights[0]
    with nogil:
        for step in range(order.shape[0]):
            row = order[step]
            values = &rows[row, 0]
            gradients[row] = labels[row] * dot(values, normal, width) - 1
            dual = min(max(duals[row] - gradients[row] / squared_norms[row], 0.0), costs[row])
            if dual != duals[row]:
                change = <float>((dual - duals[row]) * labels[row])
                duals[row] = dual
                for column in range(width):
                    normal[column] += change * values[column]
