"""`pytest -p tests.support.ptx.plugin` runs the kernels as a GPU does: compiled, and proved."""

import os

os.environ["TRITON_INTERPRET"] = "0"  # read when the kernels are first imported

from tests.support.ptx import card

card.install(90)
