// One thread's part in a pass.
#pragma once

#include "plan.h"
#include "threads.h"

namespace gridwarp {

// Scratch memory that more than one thread sees. What a pass does not need is null.
struct Shared {
  char *copy, *sums;  // the team's copy of a group of channels, and of their gradient
  Range* spans;       // what each chunk of the current image touches
  char* slopes;       // by split, entry and chunk, where no single sweep sees every channel
  double* thetas;     // by entry and chunk
};

constexpr int THETA_SIZE = MAX_RANK * (MAX_RANK + 1);

// Sums the chunks' shares of theta's gradient in their own order.
void write_thetas(const Pass& pass, const double* shares, char* data);

class Worker {
 public:
  Worker(const Pass& pass, const Pointers& data, const Shared& shared, char* scratch, Team team);

  // Serves the given channels of one image, together with the rest of the team.
  void run(int64_t image, Range channels, int64_t split);
  // Adds up the splits' slopes for a range of (entry, chunk) pairs, and writes them out.
  void merge_slopes(Range chunks, int64_t splits);

 private:
  struct Chunk {
    int64_t entry, index;
    Range points;
  };

  void run_group();
  void push_for_others(Range own_chunks);
  Chunk chunk(int64_t entry, int64_t index) const;
  Chunk chunk_of_image(int64_t number) const;
  void locate(const Chunk& chunk);
  void sweep(const Chunk& chunk, Range span, bool only_push);
  Ahead ahead(const Chunk& chunk, const Block& block, int64_t item, Range span,
              bool is_slope) const;
  Matrix samples_of(const Chunk& chunk, int64_t channel, int64_t count);
  void clear(int64_t channel, int64_t count, int64_t end) const;
  void finish_slopes(const Chunk& chunk);
  void write_slopes(const Chunk& chunk);
  char* kept_slopes(const Chunk& chunk, int64_t split) const;
  Matrix by_component(void* rows, int64_t item) const;

  const Pass& pass_;
  const Problem& problem_;
  const Pointers data_;
  const Shared shared_;
  char* const scratch_;
  const Team team_;
  Taps taps_;
  Range own_pixels_, owned_;  // the part of the image that this thread copies and adds to

  // The group of channels in progress.
  int64_t image_, split_;
  Range channels_;
  bool first_group_;
  char *source_, *target_;
  int64_t cleared_;  // the target's owned offsets are zeroed up to here, just ahead of the push
};

}  // namespace gridwarp
