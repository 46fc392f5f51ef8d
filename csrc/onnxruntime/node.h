// A node's attributes and tensors, in the core's terms. Every failure is an exception here.
#pragma once

#include <functional>
#include <stdexcept>

#include "fused.h"
#include "ort_api.h"

namespace gridwarp::ort {

using Shape = std::vector<int64_t>;

// Throws the message of a status, and releases the status.
void require(const Api& api, Status* status);

// The product of the lengths from axis `first` on. The shape must be that of a real tensor.
int64_t count_from(const Shape& shape, size_t first);

// The position of `text` among those that the attribute `name` allows.
int choice(const char* name, const std::string& text, std::initializer_list<const char*> allowed);

// Contiguous, as all of onnxruntime's tensors are.
struct Tensor : Operand {
  Tensor(Type type, const Shape& shape, void* data);
  bool empty() const { return !count_from(shape, 0); }

  char* data;
};

// Asking for an attribute that is missing, or of another type, throws.
class Attributes {
 public:
  Attributes(const Api& api, const KernelInfo* info) : api_(api), info_(info) {}

  std::string text(const char* name) const;
  int64_t integer(const char* name) const;
  Shape integers(const char* name) const;
  Number number(const char* name) const;  // from a scalar tensor of float64, int64 or uint64
  std::vector<Number> numbers(const char* name) const;  // from such a scalar, or a vector
  bool has_integers(const char* name) const;

 private:
  void require_kind(Status* status, const char* name, const char* kind) const;

  const Api& api_;
  const KernelInfo* info_;
};

class SessionThreads;

// One run of a node, which has one output.
class Call {
 public:
  Call(const Api& api, KernelContext* context, SessionThreads& threads)
      : api_(api), context_(context), threads_(threads) {}

  size_t input_count() const;
  Tensor input(size_t index) const;
  Tensor output(Type type, const Shape& shape) const;
  void run(const Plan& plan, const Pointers& data) const;
  void run(const FusedPlan& plan, const FusedPlan::Data& data) const;
  // Calls work(begin, end) on parts of 0..count, on the session's threads.
  void run_in_parts(int64_t count, double cycles,
                    const std::function<void(int64_t, int64_t)>& work) const;

 private:
  const Api& api_;
  KernelContext* context_;
  SessionThreads& threads_;
};

// What a node does when it runs. Several threads may call it at once.
using Kernel = std::function<void(const Call&)>;

std::vector<Padding> read_padding(const Attributes&);
Order read_order(const Attributes&);
Spec read_spec(const Attributes&);  // without the fill

Kernel grid_sample_16(const Attributes&);
Kernel grid_sample_20(const Attributes&);
Kernel fused_pull(const Attributes&);
Kernel fused_push(const Attributes&);
Kernel fused_prefilter(const Attributes&);
Kernel fused_weigh(const Attributes&);
Kernel fused_attend(const Attributes&);
Kernel fused_correlate(const Attributes&);

}  // namespace gridwarp::ort
