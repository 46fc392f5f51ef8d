// The one form that every call of the weighted family takes, once it is checked.
#pragma once

#include "driver/view.h"
#include "fused.h"
#include "kernels/fused/kernels.h"

namespace gridwarp {

// What an operand is to the passes. A call lacks some of these.
enum Role {
  IMAGE,
  COORDINATES,
  WEIGHTS,  // one per point, or per offset of a window
  VECTORS,  // a vector of channels per query
  // The results, which are the derivatives of one sum by each of the four above.
  IMAGE_GRAD,
  COORDINATES_GRAD,
  WEIGHTS_GRAD,
  VECTORS_GRAD,
  ROLES
};

// An operand as its caller names it. `axes` has a letter for each of its axes: n for the batch,
// h for heads, q for queries, c for channels, k for points, d for components and s for space.
struct Argument {
  const char* name;
  Role role;
  std::string axes;
  const Operand* operand;  // null if it is left out
};

struct FusedCall {
  Spec spec;
  std::vector<Argument> arguments;  // in the order of FusedPlan::Data
  std::vector<Level> levels;        // of an attention alone
  std::vector<int64_t> radius;      // of a correlation alone

  const Argument* find(Role role) const {
    for (const Argument& each : arguments) {
      if (each.operand && each.role == role) return &each;
    }
    return nullptr;
  }
  const Argument& any_image() const { return *find(find(IMAGE) ? IMAGE : IMAGE_GRAD); }
};

// The strides of an operand, which are 0 along an axis that it lacks or that has one entry.
struct Field {
  int slot = -1;  // in FusedPlan::Data
  Dtype dtype;
  int64_t item, bytes;
  int64_t batch, head, query, channel, point, component;
  Move move;  // an input to the type in which the kernels hold it, or a result from that

  explicit operator bool() const { return slot >= 0; }
};

// How the kernels reach the image, or its gradient.
struct Access {
  View view;
  bool copied;  // to scratch memory, with its channels last
  bool wide;    // channels go a vector at a time
  Dtype dtype;  // as the kernels see it
  int64_t unit;
  ListKernels kernels;
  std::vector<Chart> charts;  // per level; their strides count units
};

struct Job {
  int64_t batch, heads, queries, channels;
  int64_t taps;  // of one query
  int lanes;
  Dtype sum, coordinate;
  bool fills;  // taps outside read something other than 0
  std::vector<Level> levels;
  std::vector<int64_t> starts;  // the offset of each level's first pixel
  std::vector<int64_t> radius;
  Field fields[ROLES];
  Access image, image_grad;
  const FusedIsa* isa;
  PointKernels points;
  Move make_spare;  // from a double to a pixel of `image`
  Move turn;        // between two layouts of sums
  double pass_cycles;

  int rank() const { return levels[0].sizes.size(); }
  bool dots() const { return fields[WEIGHTS_GRAD] || fields[COORDINATES_GRAD]; }
};

// Throws std::invalid_argument for a fault.
void check(const FusedCall& call);

// For a call that has a result, no empty operand, and weights that do not vanish.
Job make_job(const FusedCall& call);

void run_job(const Job& job, const FusedPlan::Data& data, Executor& executor);

// Whether this is a correlation with zeros outside, whose centres are the queries' own pixels.
bool is_cost_volume(const Job& job, const FusedPlan::Data& data);
void run_cost_volume(const Job& job, const FusedPlan::Data& data, Executor& executor);

}  // namespace gridwarp
