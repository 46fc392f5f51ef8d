"""For tests that change what a plan would decide."""

from torch_ext.dispatch import eager, fused_plans, plans, templates


def forget_plans():
    for cached in (*vars(plans).values(), *vars(fused_plans).values(), templates._kind):
        if hasattr(cached, "cache_clear"):
            cached.cache_clear()
    eager._shortcuts.clear()
