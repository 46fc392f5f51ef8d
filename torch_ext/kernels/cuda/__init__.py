"""The kernels in Triton, for CUDA tensors, or for CPU tensors under `TRITON_INTERPRET=1`."""

try:
    from torch_ext.kernels.cuda.trust import Triton
except (AttributeError, TypeError) as error:  # `backends()` and the choice go by ImportError
    raise ImportError(f"this version of Triton lacks what the kernels use: {error}") from error

forced = Triton(strict=True)  # what `use_backend("cuda")` runs on
_default = Triton(strict=False)

follows_torch = _default.follows_torch
variant = _default.variant
plan_pull = _default.plan_pull
plan_push = _default.plan_push
plan_slope = _default.plan_slope
plan_weigh = _default.plan_weigh
plan_weigh_backward = _default.plan_weigh_backward
plan_attend = _default.plan_attend
plan_attend_backward = _default.plan_attend_backward
plan_correlate = _default.plan_correlate
plan_correlate_backward = _default.plan_correlate_backward
plan_prefilter = _default.plan_prefilter
