// Picks the way to derotate that suits the maps' layout, and shares the work among threads.
#include "derotate/few_channels.h"
#include "derotate/in_place.h"
#include "derotate/slabs.h"
#include "kernels.h"
#include "threads.h"

namespace handrot::HANDROT_ISA {
namespace {

constexpr int64_t kCachedBytes = 256 << 10;
// A larger part would be pushed out of the cache again before its turn.
constexpr int64_t kMostPrefetchedBytes = 256 << 10;

// A forward pass, or a backward one if there is a `grad`. Threads share out the samples of a
// backward pass, whose sums have one order, and smaller parts of a forward one.
template <class T>
class Pass {
 public:
  Pass(TensorRef grad, TensorRef features, TensorRef direction, TensorRef out,
       TensorRef grad_direction, bool mean, int threads)
      : maps_(features),
        grad_(static_cast<const T*>(grad.data)),
        features_(static_cast<const T*>(features.data)),
        direction_(static_cast<const T*>(direction.data)),
        out_(static_cast<T*>(out.data)),
        grad_direction_(static_cast<T*>(grad_direction.data)),
        mean_(mean),
        threads_(threads) {}

  void run() const {
    const bool planar = channels_ > 1 && cells_ > 1 && maps_.stride[1] != 1;
    if constexpr (sizeof(T) == 4) {
      if (channels_ <= 4 && FewChannels<1>::suits(maps_)) {
        return planar || channels_ == 1 ? gather<1>()
               : channels_ == 2         ? gather<2>()
               : channels_ == 3         ? gather<3>()
                                        : gather<4>();
      }
    }
    planar&& Slabs<T>::suits(maps_) ? in_slabs() : in_place(planar ? 1 : channels_);
  }

 private:
  // Calls `body(for_each_sample)` on each thread, where `for_each_sample(work)` calls
  // `work(rotation, sample, first, last)` on that thread's share of each sample's `parts`.
  template <class Body>
  void share_out(int64_t parts, double nanoseconds_each, const Body& body) const {
    const int64_t step = grad_ ? parts : 1;
    const double nanoseconds = nanoseconds_each * (grad_ ? 3 : 1) * elements_;
    parallel_for(
        maps_.size[0] * parts / step, nanoseconds, threads_, [&](int64_t begin, int64_t end) {
          body([&](const auto& work) {
            for_each_image(
                begin * step, end * step, parts, [&](int64_t sample, int64_t first, int64_t last) {
                  work(Rotation<T>(maps_, direction_ + 2 * sample, mean_), sample, first, last);
                });
          });
        });
  }

  T* slopes(int64_t sample) const {
    return grad_direction_ ? grad_direction_ + 2 * sample : nullptr;
  }

  // Whether to fetch the next part of the maps while working on one of that many channels.
  bool prefetches(int64_t channels) const {
    constexpr int64_t kBytes = sizeof(T);
    return elements_ * kBytes > kCachedBytes && channels * cells_ * kBytes <= kMostPrefetchedBytes;
  }

  template <int Packed>
  void gather() const {
    const FewChannels<Packed> method(maps_);
    share_out(maps_.size[2], 0.8, [&](const auto& for_each_sample) {
      for_each_sample(
          [&](const Rotation<T>& rotation, int64_t sample, int64_t top, int64_t bottom) {
            const int64_t at = sample * channels_ * cells_;
            grad_ ? method.backward(rotation, grad_ + at, features_ + at, out_ + at, slopes(sample))
                  : method.forward(rotation, features_ + at, out_ + at, top, bottom);
          });
    });
  }

  // Each run of `packed` channels is a channels-last map.
  void in_place(int64_t packed) const {
    share_out(maps_.size[2], 0.2, [&](const auto& for_each_sample) {
      InPlace<T> method(maps_, packed, prefetches(packed));
      for_each_sample([&](const Rotation<T>& rotation, int64_t sample, int64_t top,
                          int64_t bottom) {
        for (int64_t c = 0; c < channels_; c += packed) {
          const int64_t at = (sample * channels_ + c) * cells_;
          grad_ ? method.backward(rotation, grad_ + at, features_ + at, out_ + at, slopes(sample))
                : method.forward(rotation, features_ + at, out_ + at, top, bottom);
        }
      });
    });
  }

  void in_slabs() const {
    constexpr int L = kLanes<T>;
    share_out(ceil_div(channels_, L), 0.3, [&](const auto& for_each_sample) {
      Slabs<T> method(maps_, grad_, prefetches(L));
      for_each_sample(
          [&](const Rotation<T>& rotation, int64_t sample, int64_t first, int64_t last) {
            method.aim(rotation);
            for (int64_t c = first * L; c < last * L; c += L) {
              const int planes = lesser<int64_t>(L, channels_ - c);
              const int64_t at = (sample * channels_ + c) * cells_;
              grad_ ? method.backward(grad_ + at, features_ + at, out_ + at, slopes(sample), planes)
                    : method.forward(features_ + at, out_ + at, planes);
            }
          });
    });
  }

  const Tensor& maps_;
  const T *const grad_, *const features_, *const direction_;
  T *const out_, *const grad_direction_;
  const bool mean_;
  const int threads_;
  const int64_t channels_ = maps_.size[1], cells_ = maps_.size[2] * maps_.size[3],
                elements_ = maps_.size[0] * channels_ * cells_;
};

}  // namespace

void derotate_backward(TensorRef grad, TensorRef features, TensorRef direction,
                       TensorRef grad_features, TensorRef grad_direction, bool mean, int threads) {
  if (features.dtype == DType::kFloat64) {
    Pass<double>(grad, features, direction, grad_features, grad_direction, mean, threads).run();
  } else {
    Pass<float>(grad, features, direction, grad_features, grad_direction, mean, threads).run();
  }
}

void derotate(TensorRef features, TensorRef direction, TensorRef upright, bool mean, int threads) {
  derotate_backward({}, features, direction, upright, {}, mean, threads);
}

}  // namespace handrot::HANDROT_ISA
