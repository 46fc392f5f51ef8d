// Slope and push in one loop, for linear float32 with channels in the lanes. A push waits on its
// stores and a slope on its sums, so each hides some of the other.
#include "slope.h"
#include "units.h"

namespace gridwarp::GRIDWARP_ISA {
namespace {

template <int R>
void slope_and_push(const Geometry& geometry, const Taps& taps, const Block& source,
                    const Block& target) {
  using V = Floats;
  constexpr int N = TAPS<R, 2>;
  const Table<float, 2> table(taps);
  const Ownership<Index> ownership(target.owned, geometry);
  const float* const samples = static_cast<const float*>(source.samples.data);
  const int64_t stride = source.samples.point_stride, channels = source.channels,
                lead = source.lead;
  const auto address = [](const void* pointer) {
    return reinterpret_cast<std::uintptr_t>(pointer);
  };
  const std::uintptr_t image = address(source.image), apart = address(target.image) - image;
  Weights<V, R, 2> weights(geometry);

  sum_over_channels<R, float>(
      geometry, table, source, [&](int64_t i, auto& pixels, V(&sums)[R]) INLINED {
        weights.template read<Lanes::channels>(table, i);
        // A tap's gradient starts `skip` bytes after its place.
        const auto visit = [&](const auto& places, std::uintptr_t skip) INLINED {
          for_each_channel_vector<V>(channels, [&](int64_t c, Mask<V> fresh) INLINED {
            // Opaque, or GCC spills a second address for each tap.
            const std::uintptr_t shift = opaque(c * sizeof(float) + skip);
            fetch_lead(pixels, samples + i * stride, c, lead);
            prefetch(std::uintptr_t(places[N - 1]) + shift + lead * sizeof(float));
            const V sample = keep(fresh, load<V>(samples + i * stride + c));
            weights.add_slopes([&](int tap) INLINED { return load<V>(pixels[tap] + c); }, sample,
                               sums);
            weights.spread(sample, [&](int tap, V weight, V value) INLINED {
              void* const total = reinterpret_cast<void*>(std::uintptr_t(places[tap]) + shift);
              store(total, multiply_add(weight, value, load<V>(total)));
            });
          });
        };
        if (table.states[i] == WHOLE && ownership.owns_box(table.corners[i]))
          return visit(pixels, apart);
        std::uintptr_t places[N];
        UNROLL for (int tap = 0; tap < N; ++tap) {
          const std::uintptr_t pixel = address(pixels[tap]);
          const bool is_owned = pixels[tap] != source.spare_pixel &&
                                ownership.owns(Index((pixel - image) / sizeof(float)));
          places[tap] = is_owned ? pixel + apart : address(target.spare_pixel);
        }
        visit(places, 0);
      });
}

}  // namespace

void add_backward(Kernels& kernels, const Variant& variant) {
  if (variant.lanes == Lanes::channels && variant.image == Dtype::float32 &&
      variant.taps_per_axis == 2 && variant.rank > 1)
    kernels.slope_and_push = variant.rank == 2 ? slope_and_push<2> : slope_and_push<3>;
}

}  // namespace gridwarp::GRIDWARP_ISA
