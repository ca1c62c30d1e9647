"""Words, tags and very many categories as hashes, which need no vocabulary.

Stored graphs and models depend on how text is split and hashed, so neither may ever change.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lgcn_dist.ops.rows import Ragged, offsets_of
from lgcn_dist.tables.ids import keys_of, pair_keys
from lgcn_dist.tables.values import kind_of, read_text

HASH_BITS = 24  # float32 holds such a number exactly, as the values of an edge must be
MOST_OF_A_NODE = {"hashed": 1, "tags": 256, "words": 1024}
MOST_OF_AN_EDGE = {"hashed": 1, "tags": 16, "words": 48}

# Scripts that put no spaces between words. Each character is a word, and so is each pair of characters.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_NO_PART_OF_A_WORD = r"[^\p{L}\p{M}\p{N}\p{So}]+"  # So holds the emoji


def _keys(names: pa.Array) -> np.ndarray:
    return keys_of(names.cast(pa.large_binary()))[:, 0].copy()


def _hashes(keys: np.ndarray) -> np.ndarray:
    return (keys >> np.uint64(64 - HASH_BITS)).astype(np.int32)


def hashes_of(names: Sequence[str]) -> np.ndarray:
    return _hashes(_keys(pa.array(names, pa.large_string())))


def _as_sets(rows: np.ndarray, keys: np.ndarray, count: int, most: int) -> Ragged:
    """Gives each of `count` rows its distinct hashes in ascending order, and at most the `most` lowest."""
    entries = np.sort(rows.astype(np.int64) << HASH_BITS | _hashes(keys))
    entries = entries[np.diff(entries, prepend=-1) != 0]
    rows = entries >> HASH_BITS
    lengths = np.bincount(rows, minlength=count)
    is_kept = np.arange(len(entries)) - offsets_of(lengths)[rows] < most
    return Ragged(offsets_of(lengths.clip(max=most)), (entries[is_kept] % 2**HASH_BITS).astype(np.int32))


def items_of(values: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Returns the items of all lists, and the row of each. A value that is no list is its row's one item."""
    if kind_of(values.type) != "list":
        return np.arange(len(values)), values
    lengths = pc.list_value_length(values).fill_null(0).to_numpy()
    items = values.flatten()
    return np.arange(len(values)).repeat(lengths), (
        items.dictionary_decode() if pa.types.is_dictionary(items.type) else items
    )


def hash_names(rows: np.ndarray, names: pa.Array, count: int, most: int) -> Ragged:
    """`rows` tells to which of `count` rows each name belongs. Null names are left out."""
    return _as_sets(rows[np.asarray(names.is_valid())], _keys(names.drop_null()), count, most)


def hash_words(values: pa.Array, column: str, most: int) -> Ragged:
    """Splits texts, or lists of them, into words. Letter case and punctuation do not count."""
    text_rows, texts = items_of(values)
    texts = pc.utf8_lower(pc.utf8_normalize(read_text(texts, column), "NFKD"))
    texts = pc.replace_substring_regex(texts, _NO_PART_OF_A_WORD, " ")
    texts = pc.replace_substring_regex(texts, rf"([{_UNSPACED}\p{{So}}]\p{{M}}*)", r" \1 ")
    text_of_word, words = items_of(pc.ascii_split_whitespace(texts))
    is_word = np.asarray(pc.not_equal(words, ""))
    rows, words = text_rows[text_of_word[is_word]], words.filter(is_word)
    keys, is_unspaced = _keys(words), np.asarray(pc.match_substring_regex(words, f"^[{_UNSPACED}]"))
    firsts = np.flatnonzero(is_unspaced[:-1] & is_unspaced[1:] & (rows[:-1] == rows[1:]))
    pairs = pair_keys(keys[firsts], ~keys[firsts + 1])  # inverted, so that their order counts
    return _as_sets(np.r_[rows, rows[firsts]], np.r_[keys, pairs], len(values), most)


def to_slots(tokens: Ragged, slots: int) -> np.ndarray:
    """Returns a float32 matrix with each row's hashes, and NaN after them."""
    matrix = np.full((len(tokens.offsets) - 1, slots), np.nan, np.float32)
    matrix[np.arange(slots) < np.diff(tokens.offsets)[:, None]] = tokens.values
    return matrix


def from_slots(matrix: np.ndarray) -> Ragged:
    is_set = ~np.isnan(matrix)
    return Ragged(offsets_of(is_set.sum(axis=1)), matrix[is_set].astype(np.int32))
