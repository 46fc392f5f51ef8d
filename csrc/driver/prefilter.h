// From pixels to the coefficients of the cubic B-spline that passes through them.
#pragma once

#include <vector>

#include "api.h"
#include "view.h"

namespace gridwarp {

// Copies the image, and then filters the copy in place along each axis in turn.
class Prefilter {
 public:
  // Neither view is empty.
  Prefilter(const Spec& spec, const Isa& isa, const View& image, const View& coefficients);

  void run(char* image, char* coefficients, Executor& executor) const;
  double cycles() const { return 2.0 * (1 + sweeps_.size()) * elements_; }

 private:
  // Along one axis, the dense coefficients are (blocks, length, stride).
  struct Sweep {
    Recursion recursion;
    int64_t blocks, stride;
    bool transposes;  // too few lines lie side by side, so a panel of blocks is turned on its side
  };

  void copy(char* image, char* coefficients, Range pixels) const;
  int64_t panels(const Sweep& sweep) const;
  void filter(const Sweep& sweep, char* coefficients, int64_t panel, char* scratch) const;

  View image_, coefficients_;
  int64_t elements_, panel_;  // a panel is the lines that one call filters
  Move move_;
  Filter filter_;
  std::vector<Sweep> sweeps_;
};

}  // namespace gridwarp
