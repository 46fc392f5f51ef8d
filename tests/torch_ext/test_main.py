"""`python -m torch_ext`."""

import subprocess
import sys

import pytest

from tests.support import quick

PROGRAM = """
import atexit, pickle, sys
import torch, torch.nn.functional as F
from torchvision.ops import deform_conv2d, roi_align
import neighbour

class Model: ...

atexit.register(lambda: print(type(pickle.loads(pickle.dumps(Model()))).__name__))
print(__name__, sys.argv[1:], neighbour.NAME)
x, grid = torch.rand(1, 2, 4, 4), torch.rand(1, 3, 3, 2)
for each in (grid, grid, grid * torch.nan):
    F.grid_sample(x, each, align_corners=False)
F.grid_sample(x.to("meta"), grid.to("meta"), align_corners=False)
F.affine_grid(torch.rand(1, 2, 3), (1, 1, 4, 4), False)
deform_conv2d(x, x, x[..., :1, :1])
pool = lambda x: (roi_align(x, [x.new_ones(1, 4)], 2), F.grid_sample(x, grid, align_corners=True))
compiled = torch.compile(pool, fullgraph=True, backend="eager")
compiled(x), compiled(x), roi_align(x.half(), [x.new_ones(1, 4).half()], 2)
sys.exit(3)
"""
REPORT = """\
gridwarp: the calls in this process
  affine_grid: took 0, left 1
    1 left because the grid was small, not on the CPU, or not in float32 or float64
  grid_sample: took 2, left 2
    1 left because a coordinate was NaN, infinite or huge
    1 left because its tensors were not on the CPU or CUDA
  grid_sample, once for each time that torch.compile traced it: took 1, left 0
  torchvision's deform_conv2d: took 1, left 0
  torchvision's roi_align: took 2, left 1
    1 left because its tensors were not all float32 or all float64
"""


def python(folder, *arguments):
    return subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)


def test_a_script_runs_with_its_arguments_and_status_and_its_calls_are_counted(tmp_path):
    (folder := tmp_path / "code").mkdir()
    (folder / "train.py").write_text(PROGRAM)
    (folder / "neighbour.py").write_text("NAME = 'beside'")
    run = python(tmp_path, "-m", "torch_ext", "code/train.py", "--help", "-m", "a b")
    assert run.stdout == "__main__ ['--help', '-m', 'a b'] beside\nModel\n", run.stderr
    assert run.returncode == 3 and run.stderr.endswith(REPORT), run.stderr


SEEN = """
import multiprocessing, sys

def child():
    print("child", __name__, flush=True)

if __name__ == "__main__":
    print(sys.argv, sys.path[0], __file__, __package__, __spec__ and __spec__.name, flush=True)
    if __file__.endswith("run.py"):  # Python's children do not import a __main__.py again
        multiprocessing.get_context("spawn").Process(target=child).start()
    raise KeyError("its own")
"""


@pytest.mark.parametrize("program", ["-m job.run", "-m job", "job", "job/run.py"])
@quick.only_if(lambda program: program == "-m job.run")
def test_a_program_sees_what_it_sees_under_python(program, tmp_path):
    (tmp_path / "job").mkdir()
    for name in ("run", "__main__"):
        (tmp_path / f"job/{name}.py").write_text(SEEN)
    theirs, ours = (python(tmp_path, *x, *program.split(), "-x") for x in ([], ["-m", "torch_ext"]))
    assert (ours.stdout, ours.returncode) == (theirs.stdout, 1) and "['" in ours.stdout
    assert "KeyError: 'its own'" in ours.stderr
    assert ours.stderr.endswith("called none of the functions that patch() routes\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.py"], "cannot open 'absent.py': No such file"),
        (["-m", "absent"], "there is no module 'absent' to run"),
        (["-m", "absent.part"], "cannot find module 'absent.part'"),
        (["."], "there is no __main__.py in '.' to run"),
        (["-m"], "give a script, or -m and a module"),
        ([], "give a script, or -m and a module"),
    ],
)
@quick.only_if(lambda arguments, message: arguments == ["absent.py"])
def test_no_program_is_refused(arguments, message, tmp_path):
    run = python(tmp_path, "-m", "torch_ext", *arguments)
    assert run.returncode == 2 and run.stderr.startswith(f"python -m torch_ext: {message}")
