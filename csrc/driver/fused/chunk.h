// What the passes share with the two makers of lists, points.h and windows.h.
#pragma once

#include "driver/transfer.h"
#include "job.h"

namespace gridwarp {

// Cuts one allocation into arrays. With no memory yet, it only adds up their sizes.
struct Arena {
  char* data = nullptr;
  int64_t bytes = 0;

  // Kernels may run a vector past the end of any array.
  template <class T>
  T* take(int64_t count) {
    T* array = data ? reinterpret_cast<T*>(data + bytes) : nullptr;
    bytes += round_up((count + MAX_LANES) * sizeof(T), 64);
    return array;
  }
};

// Reads an input from `outer` into scratch memory, or writes a result the other way.
inline void move_field(const Job& job, Role role, const Matrix& outer, const Matrix& inner,
                       int64_t channels, int64_t points) {
  if (role < IMAGE_GRAD) job.fields[role].move(outer, inner, channels, points);
  else job.fields[role].move(inner, outer, channels, points);
}

// Some queries of one batch entry and head, and the image that they sample.
struct Chunk {
  const Job& job;
  const FusedPlan::Data& data;
  const Access& access;
  Pixels pixels;
  Vectors vectors;
  int64_t entry, head, first, count;

  // An operand's element for one of the chunk's queries, `skip` elements on.
  char* at(Role role, int64_t query = 0, int64_t skip = 0) const {
    const Field& field = job.fields[role];
    skip += entry * field.batch + head * field.head + (first + query) * field.query;
    return data[field.slot] + skip * field.item;
  }
};

}  // namespace gridwarp
