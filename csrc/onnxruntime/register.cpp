// The library's one exported function, and the ops that it registers.
//
// onnxruntime derives a schema from a custom op, which would replace ONNX's own: other providers'
// kernels would no longer match their nodes, and shape inference would be lost. So only kernels are
// registered here. onnxruntime takes the schema from the first op of each name, and that one is a
// decoy, for an opset that no model has. The real ops declare no inputs or outputs, which leaves
// their types unconstrained. A node keeps the schema of ONNX, or of its model-local function.
#include <map>
#include <mutex>

#include "threads.h"

namespace gridwarp::ort {
namespace {

constexpr int DECOY = 1000;  // the last opset that onnxruntime lets a custom op have

// Functions with different bodies need different names: onnxruntime 1.23 ignores ONNX's overloads.
constexpr int NAMES_PER_OP = 128;

struct Op : CustomOp {
  Op(const char* domain, std::string name, int first, int last, Kernel (*make)(const Attributes&));

  const char* domain;
  std::string name;
  int first, last;  // opsets
  Kernel (*make)(const Attributes&);
};

struct Node {
  const Api& api;
  Kernel kernel;
  SessionThreads threads;
};

// No exception may cross into onnxruntime, which has a C++ runtime of its own.
template <class Work>
Status* as_status(const Api& api, Work work) noexcept {
  try {
    work();
    return nullptr;
  } catch (const std::invalid_argument& error) {
    return api.CreateStatus(INVALID_ARGUMENT, error.what());
  } catch (const std::exception& error) {
    return api.CreateStatus(FAIL, error.what());
  }
}

const Op& op_of(const CustomOp* op) { return *static_cast<const Op*>(op); }

Op::Op(const char* domain, std::string name, int first, int last, Kernel (*make)(const Attributes&))
    : CustomOp{API_VERSION}, domain(domain), name(name), first(first), last(last), make(make) {
  GetName = [](const CustomOp* op) { return op_of(op).name.c_str(); };
  GetExecutionProviderType = [](const CustomOp*) { return "CPUExecutionProvider"; };
  GetInputTypeCount = GetOutputTypeCount = [](const CustomOp*) { return size_t{0}; };
  GetStartVersion = [](const CustomOp* op) { return op_of(op).first; };
  GetEndVersion = [](const CustomOp* op) { return op_of(op).last; };
  CreateKernelV2 = [](const CustomOp* op, const Api* api, const KernelInfo* info, void** node) {
    return as_status(*api, [&] { *node = new Node{*api, op_of(op).make(Attributes(*api, info))}; });
  };
  KernelComputeV2 = [](void* pointer, KernelContext* context) {
    Node& node = *static_cast<Node*>(pointer);
    return as_status(node.api, [&] { node.kernel(Call(node.api, context, node.threads)); });
  };
  KernelDestroy = [](void* node) { delete static_cast<Node*>(node); };
}

// A later version of GridSample, or of our domain, is left to onnxruntime.
std::vector<Op> list_ops() {
  std::vector<Op> ops = {{"", "GridSample", DECOY, DECOY, grid_sample_20},
                         {"", "GridSample", 16, 19, grid_sample_16},
                         {"", "GridSample", 20, 22, grid_sample_20}};
  for (const auto& [stem, make] : {std::pair{"Pull_", &fused_pull},
                                   {"Push_", &fused_push},
                                   {"Prefilter_", &fused_prefilter},
                                   {"Weigh_", &fused_weigh},
                                   {"Attend_", &fused_attend},
                                   {"Correlate_", &fused_correlate}}) {
    for (int number = 0; number < NAMES_PER_OP; ++number) {
      for (int opset : {DECOY, 1})
        ops.push_back({"gridwarp", stem + std::to_string(number), opset, opset, make});
    }
  }
  return ops;
}

using Domains = std::map<std::string, Domain*>;

// Sessions keep pointers to the domains, so they last as long as the process. It may hold several
// copies of onnxruntime, and each needs domains of its own.
const Domains& domains_for(const Api& api) {
  static const std::vector<Op> ops = list_ops();
  static std::mutex mutex;
  static std::map<const Api*, Domains> made;
  const std::lock_guard<std::mutex> lock(mutex);
  if (made.count(&api)) return made[&api];
  Domains domains;
  for (const Op& op : ops) {
    Domain*& domain = domains[op.domain];
    if (!domain) require(api, api.CreateCustomOpDomain(op.domain, &domain));
    require(api, api.CustomOpDomain_Add(domain, &op));
  }
  return made[&api] = domains;
}

}  // namespace

#ifdef _WIN32
#define EXPORTED __declspec(dllexport)
#else
#define EXPORTED __attribute__((visibility("default")))
#endif

extern "C" EXPORTED Status* RegisterCustomOps(SessionOptions* options, const ApiBase* base) {
  const Api* api = base->GetApi(API_VERSION);
  if (!api) return base->GetApi(1)->CreateStatus(FAIL, "gridwarp needs onnxruntime 1.23 or later");
  return as_status(*api, [&] {
    // A session refuses options that hold an op twice, so a second registration does nothing.
    constexpr const char* MARK = "gridwarp.registered";
    int marked;
    require(*api, api->HasSessionConfigEntry(options, MARK, &marked));
    if (marked) return;
    require(*api, api->AddSessionConfigEntry(options, MARK, "1"));
    for (const auto& [name, domain] : domains_for(*api))
      require(*api, api->AddCustomOpDomain(options, domain));
  });
}

}  // namespace gridwarp::ort
