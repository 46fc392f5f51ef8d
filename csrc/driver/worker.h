// One task's part in a pass.
#pragma once

#include "schedule.h"

namespace gridwarp {

// The channels of one image that one sweep over the points serves.
struct Group {
  int64_t image, split;
  Range channels;
  bool first;  // of its split
};

// Scratch memory that more than one task sees. What a pass does not need is null.
struct Shared {
  char *copy, *sums;  // the team's copy of a group of channels, and of their gradient
  Range* spans;       // what each chunk of the current image touches
  char* slopes;       // by split, entry and chunk, where no single sweep sees every channel
  double* matrices;   // each chunk's share of a matrix's gradient, by entry and chunk
};

// Adds up the chunks' shares of each matrix's gradient, always in the same order.
void write_matrices(const Pass& pass, const double* shares, char* data);

class Worker {
 public:
  Worker(const Pass& pass, const Pointers& data, const Shared& shared, char* scratch, Team team);

  // The phases of a group, in order. The whole team must finish each before any starts the next.
  void copy(const Group& group);
  void sweep_own_chunks(const Group& group);
  void finish_push(const Group& group);

  // Adds up the splits' slopes for a range of (entry, chunk) pairs, and writes them out.
  void merge_slopes(Range chunks, int64_t splits);

  unsigned met() const { return met_; }  // each Oddity so far

 private:
  struct Chunk {
    int64_t entry, index;
    Range points;  // of a tile, those in its first row
    int64_t rows = 1;

    int64_t count() const { return (points.end - points.begin) * rows; }
  };

  void start(const Group& group);
  void set_fill_pixel() const;
  Matrix own_part(char* copy, int64_t item) const;
  Chunk chunk(int64_t entry, int64_t index) const;
  Chunk chunk_of_image(int64_t number) const;
  std::optional<Matrix> tuples_of(const Chunk& chunk) const;
  bool pull_in_one_pass(const Chunk& chunk);
  void locate(const Chunk& chunk);
  void locate_directly(const Chunk& chunk);
  void locate_subsample(const Chunk& chunk, int64_t number);
  // These return the offsets that the chunk touches, if a push needs to know.
  Range sweep(const Chunk& chunk, bool only_push);
  Range sweep_directly(const Chunk& chunk, bool only_push);
  void average(const Chunk& chunk);
  void vote(const Chunk& chunk);
  // Channels count from the group's first in these.
  const Fill* fills(int64_t channel) const;
  Block block_of(const Chunk& chunk, int64_t channel, int64_t count);
  Block reading(const Chunk& chunk, Block block, int64_t channel, Range span = {}) const;
  Block adding(const Chunk& chunk, Block block, int64_t channel, Range span = {}) const;
  void write_samples(const Chunk& chunk, int64_t channel, int64_t count, const Matrix& stage,
                     int64_t item) const;
  Ahead ahead(const Chunk& chunk, const Block& block, int64_t item, Range span,
              bool is_slope) const;
  Matrix samples_of(const Chunk& chunk, int64_t channel, int64_t count);
  int64_t cleared_for(Range span) const;
  void clear(int64_t channel, int64_t count, int64_t end) const;
  void finish_slopes(const Chunk& chunk);
  void write_slopes(const Chunk& chunk);
  char* kept_slopes(const Chunk& chunk, int64_t split) const;

  const Pass& pass_;
  const Problem& problem_;
  const Pointers data_;
  const Shared shared_;
  char* const scratch_;
  const Team team_;
  Taps taps_;
  unsigned met_ = 0;
  Range own_chunks_;
  Range own_pixels_, owned_;  // the pixels that this task copies and adds to, and their offsets

  Group group_;  // in progress
  char *source_, *target_;
  int64_t cleared_;  // the target's owned offsets are zeroed up to here, just ahead of the push
};

}  // namespace gridwarp
