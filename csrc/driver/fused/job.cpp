// From a checked call to its job: which build runs it, and whether the image is worth a copy.
#include "job.h"

#include "driver/check.h"
#include "driver/geometry.h"
#include "driver/isa.h"

namespace gridwarp {
namespace {

using Shape = std::vector<int64_t>;

int64_t length_of(const Argument& argument, char letter) {
  const size_t axis = argument.axes.find(letter);
  return axis == std::string::npos ? 1 : argument.operand->shape[axis];
}

int64_t stride_of(const Argument& argument, char letter) {
  return length_of(argument, letter) > 1 ? argument.operand->strides[argument.axes.find(letter)]
                                         : 0;
}

Field field_of(const FusedCall& call, const Argument& argument, const Isa& isa, Dtype held) {
  const Dtype dtype = dtype_of(argument.operand->type);
  const auto stride = [&](char letter) { return stride_of(argument, letter); };
  const int64_t item = item_size(dtype), bytes = element_count(*argument.operand) * item;
  return {int(&argument - call.arguments.data()),
          dtype,
          item,
          bytes,
          stride('n'),
          stride('h'),
          stride('q'),
          stride('c'),
          stride('k'),
          stride('d'),
          argument.role < IMAGE_GRAD ? isa.mover(dtype, held) : isa.mover(held, dtype)};
}

// One head of an image.
View view_of(const Argument& image) {
  Shape shape = {length_of(image, 'n'), length_of(image, 'c')};
  Shape strides = {stride_of(image, 'n'), stride_of(image, 'c')};
  for (size_t axis = 0; axis < image.axes.size(); ++axis) {
    if (image.axes[axis] != 's') continue;
    shape.push_back(image.operand->shape[axis]);
    strides.push_back(image.operand->strides[axis]);
  }
  return View(dtype_of(image.operand->type), shape.size(), shape.data(), strides.data());
}

// A pull from an image with adjacent channels, whose pixels are numbered in order.
Problem pull_from(const FusedCall& call, int64_t channels, const Shape& sizes) {
  Operand image = {call.any_image().operand->type, {1, channels}, Shape(sizes.size() + 2, 1)};
  image.shape.insert(image.shape.end(), sizes.begin(), sizes.end());
  for (size_t axis = image.shape.size() - 1; axis > 2; --axis)
    image.strides[axis - 1] = image.strides[axis] * image.shape[axis];
  return pull_problem(call.spec, image);
}

// Offsets have 64 bits in every build here. Only an index along one axis has to fit a build's own.
const Isa& isa_of(const FusedCall& call, const Job& job) {
  Shape line(job.rank(), 1);
  for (const Level& level : job.levels)
    line[0] = std::max(line[0], *std::max_element(level.sizes.begin(), level.sizes.end()));
  return isa_for(pull_from(call, job.channels, line), isa_named(call.spec.isa));
}

void choose_layout(const Job& job, bool written, Access& access) {
  const View& view = access.view;
  const double visits = double(job.batch / view.batch) * job.queries * job.taps / view.points;
  // The kernels add only to floats and doubles.
  const bool must_copy = written && view.dtype != job.sum;
  // Windows share pixels between queries, and those kernels take whole vectors only.
  const bool fills_vectors =
      job.channels % job.lanes == 0 || (job.channels > job.lanes && job.radius.empty());
  if (view.channel_stride == 1 && fills_vectors) {
    // Pixels that lie far apart, as one head's do, crowd into a few sets of each cache.
    access.wide = true;
    access.copied = must_copy || (!view.has_dense_pixels() && visits >= 8);
  } else {
    // Channels are padded to whole vectors, as long as that takes memory in proportion.
    const int64_t padded = round_up(job.channels, job.lanes);
    const bool fits = padded <= 4 * job.channels;
    access.wide = job.channels > 2 && fits && visits >= 0.5;
    access.copied = must_copy || access.wide;
  }
  access.dtype = access.copied ? job.sum : view.dtype;
}

Access access_to(const FusedCall& call, const Job& job, const Argument& image) {
  Access access = {view_of(image)};
  choose_layout(job, image.role == IMAGE_GRAD, access);
  access.kernels = job.isa->lists(access.dtype, access.wide);
  const bool numbered = access.copied || access.view.is_flat();
  access.unit = numbered ? access.view.point_stride : 1;
  for (const Level& level : job.levels) {
    const Problem problem = pull_from(call, 1, level.sizes);
    Chart chart = {make_geometry(problem, (numbered ? *problem.image : access.view).strides)};
    Geometry& geometry = chart.geometry;
    chart.small = (numbered ? *problem.image : access.view).span() <= INT32_MAX;
    chart.before = geometry.normalized;
    chart.after = geometry.normalized && !geometry.align_corners ? -0.5 : 0;
    if (!call.levels.empty()) {  // an attention's locations have 0 and 1 at the outer edges
      for (Axis& axis : geometry.axes) axis.scale = axis.size;
      chart.after = -0.5;
    }
    access.charts.push_back(chart);
  }
  return access;
}

}  // namespace

Job make_job(const FusedCall& call) {
  const Argument &image = call.any_image(), &coordinates = *call.find(COORDINATES);
  const Mode& mode = call.spec.mode;
  Job job = {length_of(coordinates, 'n'), length_of(coordinates, 'h'), length_of(coordinates, 'q'),
             length_of(image, 'c'), length_of(coordinates, 'k')};
  job.radius = call.radius;
  job.levels = call.levels;
  if (job.levels.empty())
    job.levels = {{{image.operand->shape.begin() + 2, image.operand->shape.end()}, job.taps}};
  for (int a = 0; a < job.rank(); ++a)
    job.taps *= job.radius.empty() ? mode.taps : 2 * job.radius[a] + 2;

  Operand all_sizes = {image.operand->type, {1, 1}};
  int64_t start = 0;
  for (const Level& level : job.levels) {
    job.starts.push_back(start);
    int64_t pixels = 1;
    for (int64_t size : level.sizes) pixels *= size, all_sizes.shape.push_back(size);
    start += pixels;
  }
  job.sum = image.operand->type == Type::float64 ? Dtype::float64 : Dtype::float32;
  job.coordinate = job.radius.empty()
                       ? dtype_of(coordinate_type(mode, all_sizes, coordinates.operand->type))
                       : Dtype::float64;

  const Isa& isa = isa_of(call, job);
  job.isa = isa.fused;
  job.lanes = isa.vector_bytes / item_size(job.sum);
  job.turn = isa.mover(job.sum, job.sum);
  job.points = job.isa->points(job.rank(), mode.taps, job.coordinate, job.sum);
  for (const Argument& each : call.arguments) {
    const Dtype held = each.role == COORDINATES ? job.coordinate : job.sum;
    if (each.operand) job.fields[each.role] = field_of(call, each, isa, held);
  }
  if (job.fields[IMAGE]) {
    job.image = access_to(call, job, *call.find(IMAGE));
    job.make_spare = isa.mover(Dtype::float64, job.image.dtype);
    const Geometry& geometry = job.image.charts[0].geometry;
    job.fills = geometry.outside != 0 || (geometry.outside_is_lost && job.fields[VECTORS_GRAD]);
  }
  if (job.fields[IMAGE_GRAD]) job.image_grad = access_to(call, job, *call.find(IMAGE_GRAD));
  job.pass_cycles =
      double(job.batch) * job.heads * job.queries * job.taps * (3 + job.channels / job.lanes);
  return job;
}

}  // namespace gridwarp
