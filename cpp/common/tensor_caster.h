// Lets a bound function take a torch tensor as a handrot::Tensor without linking to libtorch.
#pragma once

#include <pybind11/pybind11.h>

#include "tensor.h"

namespace pybind11::detail {

template <>
struct type_caster<handrot::Tensor> {
  PYBIND11_TYPE_CASTER(handrot::Tensor, const_name("torch.Tensor | None"));

  bool load(handle source, bool) {
    value = {nullptr, handrot::DType::kFloat32, {1, 1, 1, 1}, {0, 0, 0, 0}};
    if (source.is_none()) return true;
    static PyObject* const data_ptr = PyUnicode_InternFromString("data_ptr");
    static PyObject* const shape = PyUnicode_InternFromString("shape");
    static PyObject* const stride = PyUnicode_InternFromString("stride");
    static PyObject* const dtype = PyUnicode_InternFromString("dtype");
    if (!read(own(PyObject_GetAttr(source.ptr(), shape)), value.size) ||
        !read(call(source, stride), value.stride) ||
        !read_dtype(own(PyObject_GetAttr(source.ptr(), dtype)))) {
      return false;
    }
    check_storage(source);
    value.data = PyLong_AsVoidPtr(call(source, data_ptr).ptr());
    return true;
  }

 private:
  static object own(PyObject* result) {
    if (!result) throw error_already_set();
    return reinterpret_steal<object>(result);
  }

  static object call(handle source, PyObject* method) {
    return own(PyObject_CallMethodNoArgs(source.ptr(), method));
  }

  // A storage can be shrunk under its tensor, as sharded training does to free parameters.
  void check_storage(handle source) const {
    static PyObject* const storage = PyUnicode_InternFromString("untyped_storage");
    static PyObject* const offset = PyUnicode_InternFromString("storage_offset");
    static PyObject* const nbytes = PyUnicode_InternFromString("nbytes");
    constexpr int64_t kElementBytes[] = {1, 8, 4, 8, 2, 2};
    int64_t end = PyLong_AsLongLong(call(source, offset).ptr()) + 1;
    for (int i = 0; i < 4; ++i) {
      if (value.size[i] == 0) return;
      end += (value.size[i] - 1) * value.stride[i];
    }
    const int64_t available = PyLong_AsLongLong(call(call(source, storage), nbytes).ptr());
    if (end > available / kElementBytes[static_cast<int>(value.dtype)]) {
      throw value_error("a tensor's storage is too small for its shape");
    }
  }

  static bool read(const object& numbers, int64_t (&out)[4]) {
    if (!PyTuple_Check(numbers.ptr()) || PyTuple_GET_SIZE(numbers.ptr()) > 4) return false;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(numbers.ptr()); ++i) {
      out[i] = PyLong_AsLongLong(PyTuple_GET_ITEM(numbers.ptr(), i));
    }
    return true;
  }

  bool read_dtype(const object& dtype) {
    // In the order of handrot::DType. The GIL guards the cache.
    static const char* const names[] = {"uint8",   "int64",   "float32",
                                        "float64", "float16", "bfloat16"};
    static PyObject* known[6] = {};
    for (int i = 0; i < 6; ++i) {
      if (!known[i]) known[i] = object(module_::import("torch").attr(names[i])).release().ptr();
      if (known[i] == dtype.ptr()) {
        value.dtype = static_cast<handrot::DType>(i);
        return true;
      }
    }
    return false;
  }
};

}  // namespace pybind11::detail
