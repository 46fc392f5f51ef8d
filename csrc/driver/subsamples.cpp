// Pulls whose result takes more than one look at the taps: means of subsamples, and votes.
#include <cstring>

#include "transfer.h"
#include "worker.h"

namespace gridwarp {

// Subsamples are numbered with the last axis fastest.
void Worker::locate_subsample(const Chunk& chunk, int64_t number) {
  for (int axis = problem_.rank() - 1; axis >= 0; number /= problem_.supersample[axis--])
    taps_.subsample[axis] = number % problem_.supersample[axis];
  locate(chunk);
}

void Worker::average(const Chunk& chunk) {
  const int64_t channels = length(group_.channels), subsamples = problem_.subsamples();
  double* const totals = reinterpret_cast<double*>(scratch_ + pass_.scratch.totals);
  for (int64_t c = 0; c < channels; c += pass_.strategy.step) {
    const int64_t count = std::min(pass_.strategy.step, channels - c);
    const Block block = block_of(chunk, c, count);
    const Matrix& stage = block.samples;
    const int64_t size =
        round_up(1 + (count - 1) * stage.channel_stride + (chunk.count() - 1) * stage.point_stride,
                 MAX_LANES);
    std::memset(totals, 0, size * sizeof(double));
    for (int64_t number = 0; number < subsamples; ++number) {
      locate_subsample(chunk, number);
      pass_.kernels.pull(pass_.geometry, taps_, reading(chunk, block, c));
      pass_.kernels.add_samples(stage.data, totals, size);
    }
    pass_.kernels.take_means(totals, stage.data, size, subsamples);
    write_samples(chunk, c, count, stage, pass_.item);
  }
}

void Worker::vote(const Chunk& chunk) {
  const View& image = *problem_.image;
  const int64_t subsamples = problem_.subsamples();
  Poll poll = {nullptr, pass_.geometry.fill_bits, subsamples * problem_.taps(),
               scratch_ + pass_.scratch.ballots, scratch_ + pass_.scratch.tallies};
  const Matrix stage = {scratch_ + pass_.scratch.stage, 0, 1};
  if (subsamples == 1) locate(chunk);
  for (int64_t c = 0; c < length(group_.channels); ++c) {
    poll.plane = image.at(source_, 0, c);
    if (const Fill* fill = fills(c)) poll.fill_bits = fill->bits;
    if (subsamples > 1 || !pass_.kernels.vote(pass_.geometry, taps_, poll, stage.data)) {
      for (int64_t number = 0; number < subsamples; ++number) {
        if (subsamples > 1) locate_subsample(chunk, number);
        pass_.kernels.cast_ballots(pass_.geometry, taps_, poll, number);
      }
      pass_.kernels.count_ballots(pass_.geometry, taps_, poll, stage.data);
    }
    write_samples(chunk, c, 1, stage, image.item);
  }
}

}  // namespace gridwarp
