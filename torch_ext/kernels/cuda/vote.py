"""The mode "label": each tap is a ballot `(label, weight)`, and the heaviest label wins."""

import triton
import triton.language as tl

from torch_ext.kernels.cuda.fills import fill_as
from torch_ext.kernels.cuda.job import Job, Strides
from torch_ext.kernels.cuda.launch import device_function
from torch_ext.kernels.cuda.offsets import (
    channel_steps,
    locate,
    point_offset,
    sample_pointers,
    tile_channels,
    with_term,
)
from torch_ext.kernels.cuda.rounding import integer_limit
from torch_ext.kernels.cuda.taps import sample_taps


@triton.jit
def vote(
    image: tl.tensor,
    grid: tl.tensor,
    samples: tl.tensor,
    table: tl.tensor,
    job: Job,
    image_strides: Strides,
    sample_strides: Strides,
    fill_bits: tl.tensor,
    supersamples: tl.tensor,
) -> None:
    points = locate(job.lattice)
    batch, position, live = points
    offset = point_offset(sample_strides, batch, position)

    step, end = channel_steps(job)
    while step < end:
        channel, exists = tile_channels(job, step, 0)
        labels = image + channel * image_strides.channel
        fill = fill_as(image.dtype.element_ty, fill_bits, table, channel, exists)
        if supersamples is None:
            winner = _compare(_ballots(labels, grid, job, image_strides, points, exists, fill))
        else:
            winner = _tally(labels, grid, job, image_strides, points, exists, fill, supersamples)
        tl.store(
            sample_pointers(samples, sample_strides, job, channel, offset), winner, exists & live
        )
        step += 1


@device_function
def _ballots(
    labels: tl.tensor,
    grid: tl.tensor,
    job: Job,
    strides: Strides,
    points: tl.tuple,
    exists: tl.tensor,
    fill: tl.tensor,
) -> tl.tuple:
    taps, kept = sample_taps(grid, job, points, job.axes[0].last.dtype)
    corners = ((points[0] * strides.batch, exists & kept, tl.full((), 1, job.axes[0].last.dtype)),)
    for axis in tl.static_range(job.rank):
        further = ()
        for corner in tl.static_range(len(corners)):
            offset, mask, share = corners[corner]
            for k in tl.static_range(len(taps[axis])):
                pixel, inside, weight, _ = taps[axis][k]
                further += ((offset + pixel * strides.axes[axis], mask & inside, share * weight),)
        corners = further
    ballots = ()
    for corner in tl.static_range(len(corners)):
        offset, mask, share = corners[corner]
        ballots += ((tl.load(labels + offset, mask, fill), share),)
    return ballots


@device_function
def _weight_of(label: tl.tensor, ballots: tl.tuple, total: tl.tensor) -> tl.tensor:
    for i in tl.static_range(len(ballots)):
        total += tl.where(ballots[i][0] == label, ballots[i][1], 0)
    return total


@device_function
def _compare(ballots: tl.tuple) -> tl.tensor:
    """The winner of ballots that all fit in registers."""
    winner = ballots[0][0]
    nothing = tl.full(winner.shape, 0, ballots[0][1].dtype)
    most = _weight_of(winner, ballots, nothing)
    for i in tl.static_range(1, len(ballots)):
        label = ballots[i][0]
        total = _weight_of(label, ballots, nothing)
        wins = (total > most) | ((total == most) & (label < winner))
        winner, most = tl.where(wins, label, winner), tl.where(wins, total, most)
    return winner


@device_function
def _tally(
    labels: tl.tensor,
    matrix: tl.tensor,
    job: Job,
    strides: Strides,
    points: tl.tuple,
    exists: tl.tensor,
    fill: tl.tensor,
    supersamples: tl.tensor,
) -> tl.tensor:
    """The winner of any number of ballots, with no table of labels.

    Each round reads all the ballots, to weigh one candidate and to find the next larger one.
    """
    dtype: tl.constexpr = labels.dtype.element_ty
    candidate = tl.full((job.tile_channels, job.tile_points), integer_limit(dtype, False), dtype)
    nothing = tl.full(candidate.shape, 0, job.axes[0].last.dtype)
    winner, most = candidate, nothing
    unfinished = tl.full((), 1, tl.int32)
    while unfinished > 0:
        total, following = nothing, candidate
        term = tl.full((), 0, supersamples.dtype)
        while term < supersamples:
            ballots = _ballots(labels, matrix, job, strides, with_term(points, term), exists, fill)
            total = _weight_of(candidate, ballots, total)
            for i in tl.static_range(len(ballots)):
                label, weight = ballots[i]
                closer = (following == candidate) | (label < following)
                following = tl.where((label > candidate) & (weight > 0) & closer, label, following)
            term += 1
        winner, most = tl.where(total > most, candidate, winner), tl.maximum(total, most)
        unfinished = tl.max(tl.max((following != candidate).to(tl.int32), 1), 0)
        candidate = following
    return winner
