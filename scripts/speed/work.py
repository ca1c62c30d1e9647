"""What both sides are asked to do, and how a repeated piece of work is timed."""

import time
from typing import NamedTuple

DROPOUT, LEARNING_RATE, K, HEADS, NEGATIVES = 0.5, 0.01, 8, 4, 256
FRAMED = ("gat", "mpnn")  # their layers lie between two linear ones, with a norm and a residual each
STEPS_OF_A_VALIDATION, MOST_VALIDATIONS = 100, 5

_WARM_UP, _LEAST_CALLS = 3, 3


class Work(NamedTuple):
    model: str
    width: int = 128
    fanouts: tuple = (15, 10)  # None for a hop that takes all neighbours
    task: str = "node"
    batch: int = 1024


def seconds_each(call, seconds, warm_up=_WARM_UP):
    """The mean over that many seconds, once buffers have grown and kernels are loaded."""
    for _ in range(warm_up):
        call()
    began, calls = time.perf_counter(), 0
    while calls < _LEAST_CALLS or time.perf_counter() - began < seconds:
        call()
        calls += 1
    return (time.perf_counter() - began) / calls


def seconds_of_last(call, *arguments):
    """Calls with each argument. All but the last are small, and load the code."""
    for argument in arguments:
        began = time.perf_counter()
        call(argument)
    return time.perf_counter() - began


def seconds_of_a_million(sample, seconds):
    """`sample` returns the number of edges that it drew."""
    counts = []
    each = seconds_each(lambda: counts.append(sample()), seconds)
    return 1e6 * each * len(counts) / sum(counts)
