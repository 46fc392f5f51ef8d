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
def commit(target: tl.tensor, start: tl.tensor, updates: tl.tuple, in_pairs: tl.constexpr) -> None:
    """Commits a point's taps. `in_pairs` is for two taps per axis, in a tile of one channel."""
    for k in tl.static_range(0, len(updates), 2 if in_pairs else 1):
        if in_pairs:
            _commit_pair(target, start, updates[k], updates[k + 1])
        else:
            _commit(target, start, updates[k])


@device_function
def hand_down(target: tl.tensor, above: tl.tuple, below: tl.tuple) -> tl.tuple:
    """The updates of two points of one thread, with two taps per axis, after merging.

    Where a lower tap of the point above is an upper tap of the point below, that takes its share.
    """
    kept, taken = (), ()
    for k in tl.static_range(len(above)):
        if k & 2:
            offset, mask, words = above[k]
            kept += ((offset, mask & ~(below[k - 2][1] & (below[k - 2][0] == offset)), words),)
            taken += (below[k],)
        else:
            offset, mask, words = below[k]
            takes = above[k + 2][1] & (above[k + 2][0] == offset)
            kept += (above[k],)
            taken += ((offset, mask, _joined(target, words, above[k + 2][2], takes)),)
    return kept, taken


@device_function
def _joined(target: tl.tensor, words: tl.tuple, handed: tl.tuple, takes: tl.tensor) -> tl.tuple:
    joined = ()
    for i in tl.static_range(len(words)):
        more = tl.where(takes, handed[i], 0)
        if target.dtype.element_ty == tl.int32:
            joined += (tl.maximum(words[i], more),)
        else:
            joined += (words[i] + more,)
    return joined


@device_function
def _commit(target: tl.tensor, start: tl.tensor, update: tl.tuple) -> None:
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
def _commit_pair(target: tl.tensor, start: tl.tensor, left: tl.tuple, right: tl.tuple) -> None:
    """Commits two taps of a row.

    In a smooth warp a point's right tap is mostly the next point's left tap. There it hands its
    share to that thread, which saves close to half of the atomics.
    """
    left_offset, left_mask, left_words = left
    right_offset, right_mask, right_words = right
    left_place = tl.where(left_mask, left_offset, -1)
    right_place = tl.where(right_mask, right_offset, -2)
    takes = _neighbour(right_place, -1) == left_place
    keeps = _neighbour(left_place, 1) != right_place
    handed = ()
    for i in tl.static_range(len(right_words)):
        handed += (_neighbour(right_words[i], -1),)
    _commit(target, start, (left_offset, left_mask, _joined(target, left_words, handed, takes)))
    _commit(target, start, (right_offset, right_mask & keeps, right_words))


@device_function
def _neighbour(x: tl.tensor, distance: tl.constexpr) -> tl.tensor:
    """Each point's value of the point `distance` further on, going round within its warp."""
    warps = tl.reshape(x, (x.shape[1] // WARP, WARP))
    lane = (tl.arange(0, WARP)[None, :] + distance) & (WARP - 1)
    return tl.reshape(tl.gather(warps, tl.broadcast_to(lane, warps.shape), 1), x.shape)
