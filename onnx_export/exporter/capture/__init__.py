"""The torch side of an export: the example call, its dynamic sizes, and what tracing assumed."""
