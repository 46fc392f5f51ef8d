"""How a share, a sample times a tap's weight, reaches memory. The target's type says how.

A float target takes sums. An int32 one takes the peaks of `fixed_point.py`, and an int64 one its
units, for which `fixed` holds the peaks and the resolution. An update is `(offset, mask, words)`.
"""

import triton.language as tl

from torch_ext.kernels.cuda.fixed_point import to_peak, to_units
from torch_ext.kernels.cuda.launch import device_function

WARP = tl.constexpr(32)


@device_function
def encode(
    target: tl.tensor, offset: tl.tensor, shares: tl.tensor, mask: tl.tensor, fixed: tl.tuple
) -> tl.tuple:
    """The words that stand for `shares` in `target`."""
    if target.dtype.element_ty == tl.int32:
        words = (to_peak(shares),)
    elif target.dtype.element_ty == tl.int64:
        words = to_units(shares, tl.load(fixed[0] + offset, mask, other=0), fixed[1])
    else:
        words = (shares,)
    return words


@device_function
def commit(target: tl.tensor, start: tl.tensor, update: tl.tuple) -> None:
    offset, mask, words = update
    if target.dtype.element_ty == tl.int32:
        tl.atomic_max(target + start + offset, words[0], mask, sem="relaxed")
    elif len(words) == 1:
        tl.atomic_add(target + start + offset, words[0], mask, sem="relaxed")
    else:
        pair = target + 2 * (start + offset).to(tl.int64)
        tl.atomic_add(pair, words[0], mask, sem="relaxed")
        tl.atomic_add(pair + 1, words[1], mask, sem="relaxed")


@device_function
def commit_pair(target: tl.tensor, start: tl.tensor, left: tl.tuple, right: tl.tuple) -> None:
    """Commits two taps of a row, for a tile of one channel.

    In a smooth warp a point's right tap is mostly the next point's left tap. There it hands its
    share to that thread, which saves close to half of the atomics.
    """
    left_offset, left_mask, left_words = left
    right_offset, right_mask, right_words = right
    left_place = tl.where(left_mask, left_offset, -1)
    right_place = tl.where(right_mask, right_offset, -2)
    takes = _neighbour(right_place, -1) == left_place
    keeps = _neighbour(left_place, 1) != right_place
    words = ()
    for i in tl.static_range(len(left_words)):
        handed = tl.where(takes, _neighbour(right_words[i], -1), 0)
        if target.dtype.element_ty == tl.int32:
            words += (tl.maximum(left_words[i], handed),)
        else:
            words += (left_words[i] + handed,)
    commit(target, start, (left_offset, left_mask, words))
    commit(target, start, (right_offset, right_mask & keeps, right_words))


@device_function
def _neighbour(x: tl.tensor, distance: tl.constexpr) -> tl.tensor:
    """Each point's value of the point `distance` further on, going round within its warp."""
    warps = tl.reshape(x, (x.shape[1] // WARP, WARP))
    lane = (tl.arange(0, WARP)[None, :] + distance) & (WARP - 1)
    return tl.reshape(tl.gather(warps, tl.broadcast_to(lane, warps.shape), 1), x.shape)
