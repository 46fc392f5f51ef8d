"""`check`, `repair` and `value_infos`: choose inputs, gather evidence, then judge it."""
