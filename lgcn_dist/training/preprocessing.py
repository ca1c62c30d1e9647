"""How the stored features become the input of a model."""

from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
from pydantic import BaseModel

from lgcn_dist.errors import InputError
from lgcn_dist.graph.manifest import FeatureInfo, PreparedGraph, token_array
from lgcn_dist.graph.sample import sample_edge_values, sample_nodes
from lgcn_dist.ops.rows import Column
from lgcn_dist.tables.features import FeatureColumn, origins_of, split_slots
from lgcn_dist.tables.problems import listing
from lgcn_dist.tables.splits import TRAIN
from lgcn_dist.tables.tokens import MOST_OF_AN_EDGE, hashes_of
from lgcn_dist.training.curves import LIMIT, Curve
from lgcn_dist.training.cycles import Cycle
from lgcn_dist.training.robust import MOST_DAMPED, fit_robust
from lgcn_dist.training.token_inputs import TokenInputs

_SAMPLED_FOR_TOKENS = 1 << 20
MOST_TOKEN_INPUTS = 1 << 17  # for a column. Each costs a row of weights, which every step updates.
_MOST_TOKEN_INPUTS_OF_EDGES = 256  # an edge's inputs are dense
_MANY_CATEGORIES = 64


class Preprocessing(BaseModel):
    """The model's input has these groups in turn: the scaled numbers, a flag for each of `nullable`, the
    categories one-hot, the flags of the curves and of the cycles, and the inputs of the hashed columns.
    """

    columns: list[FeatureColumn]
    shift: list[float]
    scale: list[float]
    by_row: bool
    nullable: list[int]
    vocabularies: list[list[str]]
    limit: float | None = None  # scaled numbers are clipped to it
    damps: bool = False  # whether a scaled number x becomes log2(1 + x), with its sign
    curves: list[Curve] = []  # these take the place of their columns' scaling
    cycles: list[Cycle] = []
    tokens: list[TokenInputs] = []  # for each hashed column

    @classmethod
    def of_nodes(cls, graph: PreparedGraph, scaling: str) -> Self:
        features = graph.manifest.features
        fitted = cls.fit(features, scaling)
        if scaling == "robust" and features.width:
            sample = sample_nodes(graph).columns
            is_training, labels = np.asarray(sample["split"] == TRAIN), graph.manifest.split_size("train")
            fitted._make_robust(features, sample["numbers"], is_training, labels, bends=True)
        has_many = any(len(known) > _MANY_CATEGORIES for known in fitted.vocabularies)
        if features.token_arrays or (scaling == "robust" and has_many):
            fitted._fit_tokens(graph, pools_rare=scaling == "robust")
        return fitted

    @classmethod
    def of_edges(cls, graph: PreparedGraph, scaling: str) -> Self:
        """`scaling` is that of the nodes. Unless it is `robust`, edges are scaled by column."""
        manifest, features = graph.manifest, graph.manifest.edge_features
        fitted, is_robust = cls.fit(features, "column"), scaling == "robust" and features.width
        if is_robust or features.token_arrays:
            tokens, numbers = split_slots(sample_edge_values(graph), features.columns, MOST_OF_AN_EDGE)
            coverage = max(1, len(numbers)) / max(1, manifest.stored_edges)
            fitted.tokens = [
                TokenInputs.fit(own.values, coverage, _MOST_TOKEN_INPUTS_OF_EDGES) for own in tokens
            ]
            if is_robust:
                is_training = np.ones(len(numbers), bool)
                fitted._make_robust(features, numbers, is_training, manifest.split_size("train"), bends=False)
        return fitted

    @classmethod
    def fit(cls, features: FeatureInfo, scaling: str) -> Self:
        """Fits what needs only the manifest."""
        shift, scale = np.zeros(features.width), np.ones(features.width)
        if scaling == "column":
            # Sparse features are not centred, since their zeros must stay zeros.
            spread = np.array(features.largest if features.sparse else features.deviation)
            shift = origins_of(features.columns) + (shift if features.sparse else np.array(features.mean))
            scale = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 1e-30)
        return cls(
            columns=features.columns,
            shift=shift.tolist(),
            scale=scale.tolist(),
            by_row=scaling == "row",
            nullable=np.flatnonzero(features.missing).tolist(),
            vocabularies=[
                sorted(set(values) - set(unseen))
                for values, unseen in zip(features.vocabularies, features.unseen_values, strict=True)
            ],
        )

    def _make_robust(
        self, features: FeatureInfo, sample: Column, is_training: np.ndarray, labels: int, *, bends: bool
    ) -> None:
        shift, scale, self.curves, self.cycles = fit_robust(features, sample, is_training, labels, bends)
        self.shift, self.scale = shift.tolist(), scale.tolist()
        self.limit, self.damps = MOST_DAMPED if features.sparse else LIMIT, features.sparse

    def _fit_tokens(self, graph: PreparedGraph, *, pools_rare: bool) -> None:
        """With `pools_rare`, a column of many categories is hashed too, if some are known to occur once."""
        sample = sample_nodes(graph, _SAMPLED_FOR_TOKENS, numbers=False)
        coverage = max(1, len(sample)) / max(1, graph.manifest.visible_nodes)
        stored = graph.manifest.features.vocabularies
        listed = zip(
            self.vocabularies, stored, np.transpose(sample.columns.get("categories", [])), strict=True
        )
        self.vocabularies = []
        for place, column in enumerate(self.columns):
            if column.is_hashed:
                hashes = sample.columns[token_array(place)][1]
            elif column.kind == "category":
                known, values, codes = next(listed)
                codes = codes[codes >= 0]
                if not (
                    pools_rare and coverage == 1 and len(known) > _MANY_CATEGORIES and 1 in np.bincount(codes)
                ):
                    self.vocabularies.append(known)
                    continue
                self.columns[place], hashes = column.hashed(), hashes_of(values)[codes]
            else:
                continue
            self.tokens.append(TokenInputs.fit(hashes, coverage, MOST_TOKEN_INPUTS))

    def for_edges(self) -> Self:
        """Returns what edges are encoded by. They have flags for nulls only where their scaling is robust."""
        return self if self.limit else self.model_copy(update={"nullable": []})

    @property
    def group_sizes(self) -> list[int]:
        """The number of inputs in each group, in their order."""
        flags = [curve.flags for curve in self.curves] + [cycle.flags for cycle in self.cycles]
        hashed = [tokens.width for tokens in self.tokens]
        return [len(self.scale), len(self.nullable), *map(len, self.vocabularies), *flags, *hashed]

    @property
    def width(self) -> int:
        return sum(self.group_sizes)

    def check_fits(self, columns: list[FeatureColumn], file: object, what: str = "features") -> None:
        """Columns may have new names. But one that the model knows by name must be where it was."""

        def describe(layout: list[FeatureColumn]) -> str:
            kinds = (
                f"{c.width} wide" if c.kind == "vector" else c.kind.replace("hashed", "category")
                for c in layout
            )
            return listing([f"'{c.name}' ({kind})" for c, kind in zip(layout, kinds, strict=True)]) or "none"

        then, now = dict(_places(self.columns)), dict(_places(columns))
        numbers = {column.name.casefold() for column in columns if column.kind == "number"}
        if (
            _shape(columns) != _shape(self.columns)
            or any(now.get(name, place) != place for name, place in then.items())
            or any(column.kind == "date" and column.name.casefold() in numbers for column in self.columns)
        ):
            raise InputError(
                f"{file} has the {what} {describe(columns)}, but the model was trained on "
                f"{describe(self.columns)}. Give it {what} of the same width, kind and order."
            )


def _shape(layout: Sequence[FeatureColumn]) -> tuple[int, list[str]]:
    """Returns the width of the matrix of numbers, and the kinds of the other columns."""
    return sum(column.width for column in layout), [own.hashed().kind for own in layout if not own.width]


def _places(layout: Sequence[FeatureColumn]) -> Iterator[tuple[str, tuple[int, int]]]:
    """Yields each name with its start and width, in the matrix of numbers or else among the other columns."""
    numbers = others = 0
    for column in layout:
        yield column.name.casefold(), (numbers if column.width else others, column.width)
        numbers, others = numbers + column.width, others + (not column.width)
