# Sourced by the scripts. `ensure_env EXTRA [TORCH_VERSION]` makes a virtual environment with
# gridwarp and that extra of pyproject.toml, and sets $PYTHON. It does nothing the second time.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# Compiling every installed module would take minutes, so each is compiled when it is first imported.
unset PYTHONDONTWRITEBYTECODE

ensure_env() {
    local extra=$1 torch=${2:-}
    local venv=$ROOT/.venv${torch:+-torch-$torch}
    local stamp=$venv/installed-$extra sources
    PYTHON=$venv/bin/python

    sources=$(cd "$ROOT" && echo "$ROOT" && find pyproject.toml csrc torch_ext/call/modes.py \
        tests/csrc/*.{cpp,h} -type f -exec cksum {} + | sort)
    if [[ -f $stamp && $(<"$stamp") == "$sources" ]]; then
        return
    fi

    echo "Installing gridwarp[$extra] into $venv. The first time takes a few minutes." >&2
    [[ -x $venv/bin/pip ]] || python3 -m venv "$venv"
    # With the build tools and the build folder kept, a later run compiles only what has changed.
    "$PYTHON" -m pip install --quiet --no-compile scikit-build-core nanobind cmake ninja
    SKBUILD_BUILD_DIR=$venv/build "$PYTHON" -m pip install --quiet --no-compile --no-build-isolation \
        --editable "$ROOT[$extra]" ${torch:+"torch==$torch.*"}
    echo "$sources" >"$stamp"
}

# For a GPU machine, which may have no network. `ensure_cuda_env EXTRA [MODULE...]` takes the
# Python at hand if it has those modules and its torch sees a GPU, and else does as `ensure_env`.
ensure_cuda_env() {
    if python3_sees_a_gpu "${@:2}"; then
        PYTHON=python3
        export PYTHONPATH=$ROOT${PYTHONPATH:+:$PYTHONPATH}
    else
        ensure_env "$1"
    fi
}

python3_sees_a_gpu() {
    local probe='import sys; list(map(__import__, sys.argv[1:])); import torch; assert torch.cuda.is_available()'
    python3 -c "$probe" "$@" 2>/dev/null
}
