"""Labels that can be read, but probably do not mean what they would be trained as."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from lgcn_dist.graph.labels import Label, LabelInfo
from lgcn_dist.tables.label_forms import Fractions
from lgcn_dist.tables.label_values import INTEGER, MARKERS, NUMBER, plain_spelling
from lgcn_dist.tables.problems import describe, listing

_FEWEST_TO_JUDGE = 20
_MANY_CODES = 50
_FILLED = 0.8  # of the numbers up to the largest, by classes that are numbered: a sample may lack a few
_FEW_WILD = 0.01  # of the training labels. So few do not hurt a model of a quantity
_PLACEHOLDER = re.compile(
    r"\W*(unk(nown)?|unlabell?ed|missing|undefined|unspecified|null|nan|n/a|tbd"
    r"|not?[ _-](label(l?ed)?|data|known|available))\W*|<na>|\\n|\?+|-{2,}|"
)
_YES_AND_NO = (("yes", "no"), ("y", "n"), ("true", "false"), ("t", "f"))
_BRACKETS = re.compile(r"\[.*\]|\{.*\}", re.DOTALL)


def _some(labels: Iterable[object]) -> str:
    return ", ".join(describe(list(labels)[:5]))


def _unknown_fix(values: Iterable[object]) -> str:
    words = [str(value) for value in values]
    is_plain = all(re.fullmatch(r"[\w./-]+", word) and word != "null" for word in words)
    return f"set data.unknown_labels={','.join(words) if is_plain else f'"{words}"'}"


def _names_fix(labels: LabelInfo, subject: str) -> str:
    return f"If {subject}, set data.target={labels.kind}."


def _quantity_fix(labels: LabelInfo) -> str:
    unpack = "" if labels.kind == "classes" else "take it out of its list and "
    return f"If it is one, {unpack}set data.target=regression. {_names_fix(labels, 'they are classes')}"


def _odd_numbers(labels: LabelInfo, train: Mapping[int, int], everywhere: Mapping[int, int]) -> Iterator[str]:
    """Finds a number that stands apart from classes, as one that means unknown does."""
    for counts, rows in ((train, "training rows"), (everywhere, "rows")):
        numbers = sorted(counts)
        if len(numbers) < 3:  # -1 and 1, or 0 and 255, are common binary labels
            continue
        first, second, last_but_one, last = *numbers[:2], *numbers[-2:]
        is_only_negative = first < 0 <= second
        is_low_marker = first in MARKERS and first < 0 and second - first > last - second
        if is_low_marker or (is_only_negative and (counts is train or first in MARKERS)):
            odd = first
        elif last in (*MARKERS, 255) and 0 <= 2 * last_but_one < last:
            odd = last
        else:
            continue
        numbers.remove(odd)
        yield (
            f"has {odd} beside {numbers[0]}..{numbers[-1]} in {counts[odd]:,} {rows}. If {odd} means "
            f"unknown, {_unknown_fix([odd])}. {_names_fix(labels, 'it is a class')}"
        )


def _counts_of_things(labels: LabelInfo, counts: Mapping[int, int]) -> Iterator[str]:
    """Finds many whole numbers that do not number classes from 0 or 1."""
    least, most = min(counts), max(counts)
    is_numbering = least in (0, 1) and len(counts) >= _FILLED * (most + 1)
    has_thin_tail = len(counts) >= _FEWEST_TO_JUDGE and min(counts.values()) <= 2
    if not is_numbering and (len(counts) >= _MANY_CODES or has_thin_tail):
        yield (
            f"has {len(counts):,} distinct numbers from {least} to {most} (such as {_some(sorted(counts))}), "
            f"which looks like a quantity. {_quantity_fix(labels)}"
        )


def _nearly_unique(labels: LabelInfo, everywhere: Mapping[Label, int], are_numbers: bool) -> Iterator[str]:
    train = labels.present("train")
    rows = sum(train.values())
    if rows < _FEWEST_TO_JUDGE or 2 * len(train) <= rows or 2 * len(everywhere) <= sum(everywhere.values()):
        return
    found = f"in {rows:,} training rows (such as {_some(train)}), which looks like"
    if are_numbers:
        yield f"has {len(train):,} distinct numbers {found} a quantity. {_quantity_fix(labels)}"
    else:
        yield (
            f"has {len(train):,} distinct values {found} ids or free text. Name another column with "
            f"data.columns.label, or group the values. {_names_fix(labels, 'they are classes')}"
        )


def _placeholders(spellings: Mapping[str, str]) -> list[str]:
    """Returns the names that probably mean unknown. `spellings` gives the plain spelling of each name."""
    words = [name for name, plain in spellings.items() if not re.fullmatch(f"{NUMBER}|true|false", plain)]
    if len(words) == 1 and len(spellings) > 2 and not re.search(r"\d|other|rest", spellings[words[0]]):
        return words
    found = [name for name, plain in spellings.items() if _PLACEHOLDER.fullmatch(plain)]
    others = [name for name in words if name not in (*found, "NA", "None", "-")]
    # These are real classes as often as not: North America, no symptoms, a sign.
    if not any(name != name.lower() for name in others):
        found += [name for name in ("NA", "None") if name in spellings]
    if "+" not in spellings:
        found += [name for name in ("-",) if name in spellings]
    numbers = [name for name in spellings if name not in words]
    if len(numbers) == 1 and len(words) > 1 and re.fullmatch(r"-1|-9{2,}", spellings[numbers[0]]):
        found += numbers
    return found


def _respelt(counts: Mapping[str, int], spellings: Mapping[str, str]) -> list[list[str]]:
    """Returns the groups of names that differ only in letter case, spaces or a trailing `.0`."""
    groups = defaultdict(list)
    for name, plain in spellings.items():
        groups[unicodedata.normalize("NFC", " ".join(plain.split()))].append(name)

    def are_symbols(names: list[str]) -> bool:
        """In letters and genotypes the case has a meaning, and then both cases are common."""
        sizes = [counts[name] for name in names]
        return all(len(name) <= 2 and name.isalpha() for name in names) and 10 * min(sizes) > max(sizes)

    return [names for names in groups.values() if len(names) > 1 and not are_symbols(names)]


def _are_lists(names: Iterable[str]) -> bool:
    """Whether the names are combinations of fewer items. Intervals and `City, State` are not."""
    names = [name.strip() for name in names]
    in_brackets = sum(bool(_BRACKETS.fullmatch(name)) for name in names) > len(names) / 2
    if in_brackets and any(re.match(r""".\s*(['"]|.$)""", name) for name in names):
        return True
    lists = [
        re.findall(r"[^\s,;|]+" if re.fullmatch(r"[-\d.\s]*", inside) else r"[^\s,;|][^,;|]*", inside)
        for inside in (name.strip("[]{}()") for name in names)
    ]
    items = {item.strip() for each in lists for item in each}
    return len(items) < len(names) and (in_brackets or len(set(map(len, lists))) > 1)


def _of_names(labels: LabelInfo, counts: Mapping[str, int], has_one_each: bool) -> Iterator[str]:
    plain_names = plain_spelling(pa.array(list(counts), pa.string())).to_pylist()
    spellings = dict(zip(counts, plain_names, strict=True))
    if not has_one_each and any({*pair} <= {*plain_names} and len(counts) <= 3 for pair in _YES_AND_NO):
        yield (
            f"has lists of {_some(counts)}, which look like a flag for each label. Write flags as 0 and 1. "
            f"{_names_fix(labels, 'they are the names of labels')}"
        )
    if has_one_each and (found := _placeholders(spellings)):
        yield (
            f"has {_some(found)} in {sum(counts[name] for name in found):,} rows. If that means unknown, "
            f"{_unknown_fix(found)}. {_names_fix(labels, 'it is a class')}"
        )
    if groups := _respelt(counts, spellings):
        shown = listing([" and ".join(describe(names)) for names in groups], 3)
        rows = sum(counts[name] for names in groups for name in names)
        yield (
            f"has the same class in several spellings in {rows:,} rows ({shown}). Give each class one "
            f"spelling. {_names_fix(labels, 'they are different classes')}"
        )
    if labels.kind == "classes" and _are_lists(counts):
        longest = sorted(counts, key=len, reverse=True)
        yield (
            f"has lists written as text, in {len(counts):,} combinations (such as {_some(longest)}). "
            f'Export the column as lists, or in CSV write ["a", "b"] or [1, 2]. '
            f"{_names_fix(labels, 'each combination is a class')}"
        )
    if not has_one_each:
        return
    numbers = {name: float(plain) for name, plain in spellings.items() if re.fullmatch(NUMBER, plain)}
    if len(numbers) < len(counts):
        yield from _nearly_unique(labels, dict(counts.items()), are_numbers=False)
        return
    fractions = Fractions()
    fractions.add(np.array(list(numbers.values())), np.array(list(counts.values())))
    if fractions.mean_a_quantity:
        yield (
            f"has {len(counts):,} distinct numbers written as text (such as {_some(counts)}), which looks "
            f"like a quantity. {_quantity_fix(labels)}"
        )
    elif all(re.fullmatch(INTEGER, plain) for plain in spellings.values()):
        train = {int(spellings[str(name)]): count for name, count in labels.present("train").items()}
        yield from _of_integers(labels, train, {int(spellings[name]): counts[name] for name in counts})
    else:
        yield from _nearly_unique(labels, dict(counts.items()), are_numbers=False)


def _of_integers(labels: LabelInfo, train: Mapping[int, int], everywhere: Mapping[int, int]) -> Iterator[str]:
    yield from _odd_numbers(labels, train, everywhere)
    yield from _nearly_unique(labels, dict(everywhere.items()), are_numbers=True)
    yield from _counts_of_things(labels, everywhere)


def doubts_about_classes(labels: LabelInfo) -> Iterator[str]:
    """Yields each doubt as the rest of a sentence about the column, with the ways on."""
    counts: Counter[Any] = sum((Counter(labels.present(split)) for split in labels.counts), Counter())
    train: dict[Any, int] = labels.present("train")
    if labels.is_flags or not counts or isinstance(labels.classes[0], bool):
        return
    has_one_each = labels.kind == "classes" or labels.has_one_each
    if isinstance(labels.classes[0], str):
        yield from _of_names(labels, dict(sorted(counts.items())), has_one_each)
    elif has_one_each:
        yield from _of_integers(labels, train, counts)
    else:
        yield from _odd_numbers(labels, train, counts)


def doubts_about_quantity(labels: LabelInfo, is_declared: bool) -> Iterator[str]:
    """Yields the same for numbers such as -999 that lie apart from all other labels.

    Where `data.target` declares a quantity, -1 and 999 are taken as they are.
    """
    if not labels.unmarked:
        return
    least, most = labels.unmarked
    for marker in labels.markers:
        value, rows = marker.value, marker.train + marker.held_out
        is_far = not least - (most - least) <= value <= most + (most - least)
        has_other_sign = value < 0 <= least
        is_plausible = value in (-1, -100) or 0 < value < 99_999
        is_harmless = is_far and not marker.held_out and marker.train <= _FEW_WILD * labels.examples["train"]
        if not (is_far or has_other_sign) or is_harmless or (is_plausible and (is_declared or rows < 2)):
            continue
        shown = str(int(value)) if value.is_integer() else f"{value:.6g}"
        fix = "set data.target=regression" if is_plausible else "change its last digit"
        yield (
            f"has {shown} in {rows:,} row{'s' * (rows > 1)}, apart from its other labels, which run from "
            f"{least:g} to {most:g}. If {shown} means unknown, {_unknown_fix([shown])}. "
            f"If it is a real value, {fix}."
        )
