#include "point_by_point.h"

#include <cstring>

#include "elements.h"

namespace gridwarp::ort {
namespace {

struct Tap {
  int64_t offset;
  double weight;
};

template <class Coord>
double unnormalize(Coord x, int64_t size, bool align_corners) {
  if (align_corners && size == 1 && std::isinf(x)) return x;  // times 0 it would become NaN
  return (x + 1) * Coord((size - align_corners) / 2.0) - Coord(align_corners ? 0 : 0.5);
}

// The pixel that a whole position reads, or -1 for none.
int64_t fold(double position, int64_t size, const Spec& spec) {
  if (position >= 0 && position < size) return position;
  if (spec.padding[0] == Padding::constant) return -1;
  if (spec.padding[0] == Padding::border) return position < 0 ? 0 : size - 1;
  const int64_t period = std::max<int64_t>(2 * (size - spec.align_corners), 1);
  const int64_t phase = (int64_t(std::fmod(position, period)) + period) % period;
  return std::min(phase, period - !spec.align_corners - phase);
}

// Finds the taps along one axis, and returns their number. Taps on the same pixel are merged, so a
// point never has more taps than the image has pixels, whatever the rank.
int find_taps(double x, int64_t size, const Spec& spec, Tap (&taps)[4]) {
  if (spec.padding[0] == Padding::border) x = std::clamp(x, -2.0, size + 1.0);
  if (!std::isfinite(x)) return 0;
  const Mode& mode = spec.mode;
  const double cell = mode.taps == 1 ? std::nearbyint(x) : std::floor(x), t = x - cell;
  int count = 0;
  for (int k = 0; k < mode.taps; ++k) {
    const int64_t pixel = fold(cell + (mode.first_offset + k), size, spec);
    if (pixel < 0) continue;
    int slot = 0;
    while (slot < count && taps[slot].offset != pixel) ++slot;
    if (slot == count) taps[count++] = {pixel, 0};
    const double* c = mode.weights[k];
    taps[slot].weight += ((c[3] * t + c[2]) * t + c[1]) * t + c[0];
  }
  return count;
}

}  // namespace

void sample_point_by_point(const Spec& spec, const Tensor& image, const Tensor& grid,
                           const Tensor& samples, const Call& call) {
  const int64_t rank = spec.padding.size(), channels = image.shape[1];
  const int64_t points = samples.strides[1], item = item_size(image.type);
  const bool single = coordinate_type(spec.mode, image, grid.type) == Type::float32;
  const Elements pixels = elements_of(image.type), coordinates = elements_of(grid.type);

  const auto find_cell = [&](int64_t point, std::vector<Tap>& cell, std::vector<Tap>& wider) {
    cell.assign(1, {0, 1});
    for (int64_t axis = 0; axis < rank; ++axis) {
      const int64_t size = image.shape[2 + axis];
      const double unit = coordinates.read(grid.data, point * rank + rank - 1 - axis);
      const double x = single ? unnormalize<float>(unit, size, spec.align_corners)
                              : unnormalize<double>(unit, size, spec.align_corners);
      Tap taps[4];
      const int count = find_taps(x, size, spec, taps);
      wider.clear();
      for (const Tap& outer : cell) {
        for (const Tap* tap = taps; tap < taps + count; ++tap)
          wider.push_back({outer.offset * size + tap->offset, outer.weight * tap->weight});
      }
      cell.swap(wider);
    }
  };

  const double cycles = 5.0 * count_from(samples.shape, 0) * std::pow(spec.mode.taps, rank);
  call.run_in_parts(image.shape[0] * points, cycles, [&](int64_t begin, int64_t end) {
    std::vector<Tap> cell, spare;
    for (int64_t point = begin; point < end; ++point) {
      find_cell(point, cell, spare);
      const int64_t first_plane = point / points * channels;
      for (int64_t plane = first_plane; plane < first_plane + channels; ++plane) {
        const char* source = image.data + plane * image.strides[1] * item;
        char* target = samples.data + (plane * points + point % points) * item;
        if (spec.mode.taps == 1 && !cell.empty()) {  // float64 would round a large integer
          std::memcpy(target, source + cell[0].offset * item, item);
          continue;
        }
        double sum = 0;
        for (const Tap& tap : cell) sum += tap.weight * pixels.read(source, tap.offset);
        pixels.write(target, 0, sum);
      }
    }
  });
}

}  // namespace gridwarp::ort
