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
      : count_(count), block_(::operator new(size_t(count) * sizeof(T) + kLine)) {
    data_ = reinterpret_cast<T*>((reinterpret_cast<uintptr_t>(block_) + kLine) & ~(kLine - 1));
  }
  ~Buffer() { ::operator delete(block_); }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  void clear() { memset(static_cast<void*>(data_), 0, size_t(count_) * sizeof(T)); }
  T* data() const { return data_; }
  T& operator[](int64_t i) const { return data_[i]; }

 private:
  static constexpr uintptr_t kLine = 64;
  int64_t count_;
  void* block_;
  T* data_;
};

}  // namespace handrot::HANDROT_ISA
