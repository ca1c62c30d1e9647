"""A new model that begins as an earlier one, on a graph with more classes, categories or null columns."""

from typing import Any

import numpy as np
import safetensors.numpy

from lgcn_dist.errors import InputError
from lgcn_dist.graph.labels import Label
from lgcn_dist.training.checkpoints import SavedModel, Weights
from lgcn_dist.training.curves import Curve
from lgcn_dist.training.model_card import ModelCard
from lgcn_dist.training.preprocessing import MOST_TOKEN_INPUTS, Preprocessing
from lgcn_dist.training.token_inputs import TokenInputs

_STALE_SCALING = 4.0  # a column that moved by so many deviations, or such a factor, is scaled afresh
_ORDINARY, _STALE_CURVE = 2.0, 1.0  # in deviations
_COMMONEST = 32
_Shapes = dict[str, tuple[int, ...]]


def _appended(old: list[Any], new: list[Any]) -> list[Any]:
    return list(dict.fromkeys([*old, *new]))


def with_earlier_classes(card: ModelCard, earlier: list[Label]) -> ModelCard:
    if (earlier or card.classes) and set(earlier).isdisjoint(card.classes):
        raise InputError(
            f"The labels have the classes {card.classes[:5]}, and earlier versions have {earlier[:5]}, with "
            "none in common. Check the label column, or choose a new output for another target."
        )
    return card.model_copy(update={"classes": _appended(earlier, card.classes)})


def _is_stale(old_shift: Any, old_scale: Any, shift: Any, scale: Any) -> Any:
    return (scale > 0) & (
        (np.maximum(scale, old_scale) > _STALE_SCALING * np.minimum(scale, old_scale))
        | (abs(shift - old_shift) * scale > _STALE_SCALING)
    )


def _value_at(fitted: Preprocessing, curve: Curve | None, column: int, numbers: np.ndarray) -> np.ndarray:
    if curve:
        return np.interp(numbers, curve.knots, curve.levels)
    return (numbers - fitted.shift[column]) * fitted.scale[column]


def _has_stale_curves(old: Preprocessing, new: Preprocessing) -> bool:
    """Whether the old model would give a column's ordinary numbers quite other values than a new one."""
    old_curves, new_curves = ({curve.column: curve for curve in its.curves} for its in (old, new))
    for column in old_curves | new_curves:
        then, now = old_curves.get(column), new_curves.get(column)
        if now:
            numbers = np.array(now.knots)[np.abs(now.levels) <= _ORDINARY]
        else:
            numbers = new.shift[column] + np.array([-1, 1] if new.scale[column] else []) / new.scale[column]
        moves = _value_at(old, then, column, numbers) - _value_at(new, now, column, numbers)
        if (np.abs(moves) > _STALE_CURVE).any():
            return True
    return False


def _extended_tokens(old: TokenInputs, new: TokenInputs) -> TokenInputs:
    return TokenInputs(
        buckets=old.buckets, known=_appended(old.known, new.known)[: MOST_TOKEN_INPUTS - old.buckets]
    )


def _has_outgrown(old: Preprocessing, new: Preprocessing) -> bool:
    """Whether the new graph calls for inputs that the old weights cannot be carried over to."""
    needs_buckets = (
        now.buckets > _STALE_SCALING * then.buckets for then, now in zip(old.tokens, new.tokens, strict=True)
    )
    return _has_stale_curves(old, new) or any(needs_buckets) or not set(new.cycles) <= set(old.cycles)


def _has_outgrown_edges(old: Preprocessing, new: Preprocessing) -> bool:
    """The edges' inputs cannot grow, so a new tag or category of theirs needs a cold start."""
    has_new = any(
        not set(now.known[:_COMMONEST]) <= set(then.known)
        for then, now in zip(old.tokens, new.tokens, strict=True)
    )
    is_stale = _is_stale(*map(np.array, (old.shift, old.scale, new.shift, new.scale)))
    is_stale[[curve.column for curve in old.curves]] = False
    return has_new or bool(is_stale.any()) or _has_outgrown(old, new)


def _extended(old: Preprocessing, new: Preprocessing) -> Preprocessing:
    old_shift, old_scale, shift, scale = map(np.array, (old.shift, old.scale, new.shift, new.scale))
    is_stale = _is_stale(old_shift, old_scale, shift, scale)
    is_stale[[curve.column for curve in old.curves]] = False
    return new.model_copy(
        update={
            "shift": np.where(is_stale, shift, old_shift).tolist(),
            "scale": np.where(is_stale, scale, old_scale).tolist(),
            "curves": old.curves,
            "cycles": old.cycles,
            "tokens": list(map(_extended_tokens, old.tokens, new.tokens)),
            "nullable": _appended(old.nullable, new.nullable),
            "vocabularies": list(map(_appended, old.vocabularies, new.vocabularies)),
        }
    )


def _places_of_inputs(old: Preprocessing, new: Preprocessing, extra: int) -> np.ndarray:
    """Where each of the old inputs is among the new ones. Each group of inputs has grown at its end."""
    old_sizes, sizes = [*old.group_sizes, extra], [*new.group_sizes, extra]
    starts = np.cumsum([0, *sizes[:-1]])
    return np.concatenate([start + np.arange(size) for start, size in zip(starts, old_sizes, strict=True)])


def _shapes(card: ModelCard) -> _Shapes:
    import torch  # an unchanged round never comes here

    from lgcn_dist.training.networks import network_of

    with torch.random.fork_rng([]):
        network = network_of(card)
    return {name: tuple(value.shape) for name, value in network.state_dict().items()}


def _grow(weights: dict[str, np.ndarray], before: _Shapes, after: _Shapes, places: np.ndarray) -> bool:
    """Moves the entries of each axis that grew to `places`. Zeros fill the rest, so no output changes."""
    for name, shape in after.items():
        for axis, (old_size, size) in enumerate(zip(before[name], shape, strict=True)):
            if old_size == size:
                continue
            if name not in weights or not old_size == weights[name].shape[axis] == len(places):
                return False
            old = np.moveaxis(weights[name], axis, 0)
            grown = np.zeros((size, *old.shape[1:]), old.dtype)
            grown[places] = old
            weights[name] = np.ascontiguousarray(np.moveaxis(grown, 0, axis))
    return True


def warm_start(earlier: SavedModel, card: ModelCard) -> SavedModel | None:
    """`card` fits the new graph, and its classes begin with the earlier ones. None means a cold start."""
    old = earlier.card

    def reads(card: ModelCard) -> tuple[object, ...]:
        columns = (*card.preprocessing.columns, *card.edge_preprocessing.columns)
        extras = card.model.degree_features, card.model.node_embedding
        target = card.target and (card.target.kind, card.target.transform)
        return (
            card.model.scaling,
            card.preprocessing.damps,
            extras,
            target,
            [(c.name, c.kind.replace("date", "number"), c.width) for c in columns],
        )

    if reads(old) != reads(card) or _has_outgrown(old.preprocessing, card.preprocessing):
        return None
    inputs = {"preprocessing": _extended(old.preprocessing, card.preprocessing)}
    # The edges' flags keep their meaning only with the preprocessing that gave it to them.
    if old.edge_preprocessing.limit or old.edge_preprocessing.tokens:
        if card.model.takes_edge_features and _has_outgrown_edges(
            old.edge_preprocessing, card.edge_preprocessing
        ):
            return None
        inputs["edge_preprocessing"] = old.edge_preprocessing
    card = card.model_copy(update=inputs)
    then, now = old.target, card.target
    if then and now and not _is_stale(then.shift, 1 / then.scale, now.shift, 1 / now.scale):
        card.target = now.model_copy(update={"shift": then.shift, "scale": then.scale})
    # One thing changes at a time, so an axis that grows is known to be the inputs' or the classes'.
    same_sizes = card.model_copy(update={"preprocessing": old.preprocessing, "classes": old.classes})
    more_inputs = card.model_copy(update={"classes": old.classes})
    stored, first, second, third = map(_shapes, (old, same_sizes, more_inputs, card))
    weights = safetensors.numpy.load(earlier.weights.network)
    extra = old.in_channels - old.preprocessing.width
    places = _places_of_inputs(old.preprocessing, card.preprocessing, extra)
    if (
        stored == first
        and _grow(weights, first, second, places)
        and _grow(weights, second, third, np.arange(len(old.classes)))
    ):
        return SavedModel(card, Weights(safetensors.numpy.save(weights), earlier.weights.vectors))
    return None
