"""Counter-based randomness: each number is a pure function of a key and a counter."""

import numpy as np
import xxhash

from lgcn_dist.ops.jit import Int64s, helper, kernel

_FEISTEL_ROUNDS = 8


def derive_key(*parts: int | str) -> int:
    """A 63-bit key for one purpose, such as `derive_key(seed, "dropout", step, rank)`."""
    return xxhash.xxh3_64_intdigest("/".join(map(str, parts)).encode()) >> 1


@helper
def mix(value: np.uint64) -> np.uint64:
    """SplitMix64's bijection. Stored graphs and hashed splits depend on it: it must never change."""
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@helper
def random_bits(key: int | np.uint64, counter: int | np.uint64) -> np.uint64:
    return mix(np.uint64(key) + (np.uint64(counter) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15))


@helper
def random_below(key: int | np.uint64, counter: int, bound: int) -> int:
    return int(np.int64(random_bits(key, counter) >> np.uint64(11)) * 2.0**-53 * bound)


@kernel
def permute(positions: Int64s, size: int, key: int) -> np.ndarray:
    """Entries of a random permutation of range(size), which is never built (a Feistel network)."""
    half = np.uint64(2)
    while np.uint64(1) << (half + half) < np.uint64(size):
        half += np.uint64(1)
    mask = (np.uint64(1) << half) - np.uint64(1)
    permuted = np.empty(len(positions), np.int64)
    for index in range(len(positions)):
        value = np.uint64(positions[index])
        while True:
            left, right = value >> half, value & mask
            for turn in range(_FEISTEL_ROUNDS):
                left, right = right, left ^ (random_bits(random_bits(key, turn), right) & mask)
            value = left << half | right
            if value < np.uint64(size):
                break
        permuted[index] = value
    return permuted
