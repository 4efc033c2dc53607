#pragma once

#include <stdint.h>
#include <string.h>

#include <new>

namespace handrot::HANDROT_ISA {

// Scratch memory for plain data, aligned to a cache line. Kernels use no standard containers: the
// linker would keep one copy of their code, perhaps built for an instruction set the CPU lacks.
template <class T>
class Buffer {
 public:
  explicit Buffer(int64_t count)
      : count_(count), data_(static_cast<T*>(::operator new(bytes(), kLine))) {}
  ~Buffer() { ::operator delete(data_, kLine); }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  void clear() { memset(static_cast<void*>(data_), 0, bytes()); }
  T* data() const { return data_; }
  T& operator[](int64_t i) const { return data_[i]; }

 private:
  static constexpr std::align_val_t kLine{64};

  size_t bytes() const {
    size_t bytes;
    if (__builtin_mul_overflow(count_, sizeof(T), &bytes) || bytes > PTRDIFF_MAX)
      throw std::bad_alloc();
    return bytes;
  }

  const int64_t count_;
  T* const data_;
};

}  // namespace handrot::HANDROT_ISA
