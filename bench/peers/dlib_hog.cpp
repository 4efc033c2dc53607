// dlib's HOG, which its Python package does not expose.
#include <dlib/image_transforms/fhog.h>

namespace {

template <class Pixel>
struct Job {
  dlib::array2d<Pixel> image;
  dlib::array<dlib::array2d<float>> features;
};

template <class Pixel>
void run(const void* pixels, long height, long width, int cell) {
  static Job<Pixel> job;
  if (pixels) {
    job.image.set_size(height, width);
    std::memcpy(static_cast<void*>(&job.image[0][0]), pixels, height * width * sizeof(Pixel));
  }
  dlib::extract_fhog_features(job.image, job.features, cell);
}

}  // namespace

// Null `pixels` reuses the last image, so that timings include no copy or allocation.
extern "C" void hog(const void* pixels, long height, long width, int pixel_bytes, int cell) {
  if (pixel_bytes == 1) run<unsigned char>(pixels, height, width, cell);
  if (pixel_bytes == 3) run<dlib::rgb_pixel>(pixels, height, width, cell);
  if (pixel_bytes == 4) run<float>(pixels, height, width, cell);
}
