// The weighted family: sums of samples, which are never stored. Plans work as those of api.h do,
// and torch_ext/kernels/reference/ defines what they compute.
//
// All operands are floats, each of any type unless said. A gradient has its operand's shape and
// type, and is left out if it is not wanted. Results have the same bits at any count of threads,
// but for a correlation's gradient for its queries, which repeats at one count.
#pragma once

#include <array>

#include "api.h"

namespace gridwarp {

// One image of a deformable attention, and how many points each query and head takes in it.
struct Level {
  std::vector<std::int64_t> sizes;
  std::int64_t points;
};

using Optional = std::optional<Operand>;

class FusedPlan {
 public:
  // The operands' first elements, in the order of the plan's arguments.
  using Data = std::array<char*, 7>;

  // sums[n, c, q] = Σ_k weights[n, q, k] * pull(image, grid)[n, c, q, k], of the image's type.
  // The image is (N or 1, C, *spatial), and the grid (N, Q, K, D), normalized or in pixels.
  static FusedPlan weigh(const Spec&, const Operand& image, const Operand& grid,
                         const Operand& weights, const Operand& sums);
  // The gradients of sum(weigh(image, grid, weights) * sums). A fill that is not finite counts as
  // 0. The image and the weights may each be left out if no gradient but their own is wanted.
  static FusedPlan weigh_backward(const Spec&, const Optional& image, const Operand& sums,
                                  const Operand& grid, const Optional& weights,
                                  const Optional& image_grad, const Optional& grid_grad,
                                  const Optional& weights_grad);

  // From value (N, S, heads, C), locations (N, Q, heads, K, D) and weights (N, Q, heads, K) to
  // (N, Q, heads, C), of the value's type. S and K run through the levels, one after another.
  static FusedPlan attend(const std::vector<Level>&, const std::string& isa, const Operand& value,
                          const Operand& locations, const Operand& weights, const Operand& result);
  static FusedPlan attend_backward(const std::vector<Level>&, const std::string& isa,
                                   const Operand& value, const Operand& locations,
                                   const Operand& weights, const Operand& grad,
                                   const Optional& value_grad, const Optional& locations_grad,
                                   const Optional& weights_grad);

  // From queries (N, C, Q), an image (N, C, *spatial) and centres (N, Q, D) to (N, K, Q), for the K
  // offsets of a window with a radius per spatial axis. All but the centres have one type.
  // The spec is linear, in pixels, with align_corners, a fill of 0 and no derivative.
  static FusedPlan correlate(const Spec&, const std::vector<std::int64_t>& radius,
                             const Operand& queries, const Operand& image, const Operand& centres,
                             const Operand& result);
  static FusedPlan correlate_backward(const Spec&, const std::vector<std::int64_t>& radius,
                                      const Operand& queries, const Operand& image,
                                      const Operand& centres, const Operand& grad,
                                      const Optional& queries_grad, const Optional& image_grad,
                                      const Optional& centres_grad);

  void run(const Data&, Executor&) const;
  double cycles() const;

 private:
  struct Steps;
  explicit FusedPlan(const struct FusedCall&);
  std::shared_ptr<const Steps> steps_;
};

// K, for a radius of at most three lengths. Throws unless it is from 1 to 65536.
std::int64_t window_size(const std::vector<std::int64_t>& radius);

}  // namespace gridwarp
