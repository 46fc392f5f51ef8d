"""The kernel family, once per backend. `backend.py` is the contract that they all keep."""
