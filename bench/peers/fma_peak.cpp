// Independent multiply-adds on registers: as fast as one core can do them.
typedef float Floats __attribute__((vector_size(VECTOR_BYTES)));

extern "C" float multiply_add(long count, float factor) {
  constexpr int kChains = 12;
  Floats sums[kChains];
  for (int i = 0; i < kChains; ++i) sums[i] = Floats{} + float(i);
  for (; count > 0; count -= sizeof sums / sizeof(float)) {
#pragma GCC unroll 12
    for (Floats& sum : sums) sum = sum * factor + factor;
  }
  for (int i = 1; i < kChains; ++i) sums[0] += sums[i];
  float total = 0;
  for (unsigned lane = 0; lane < sizeof(Floats) / sizeof(float); ++lane) total += sums[0][lane];
  return total;
}
