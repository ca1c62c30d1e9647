"""A stack of the user's own PyG layer, named as `package.module:Class`."""

import inspect
import os
import pkgutil
import sys
from typing import Any
from unittest import mock

from torch import nn

from lgcn_dist.errors import InputError
from lgcn_dist.nn.network import Layer
from lgcn_dist.nn.pyg import PygLayer
from lgcn_dist.nn.stack import Stack


def _find_class(name: str) -> type[nn.Module]:
    try:
        # A console script, unlike `python`, does not look in the working folder.
        with mock.patch.object(sys, "path", [*sys.path, os.getcwd()]):
            found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"model.name={name} cannot be imported: {error}. It must be installed, or in the working folder, "
            "on every host."
        ) from None
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise InputError(f"model.name={name} is not a subclass of torch.nn.Module.")
    return found


class Custom(Stack):
    """Each layer is `Class(in_channels, out_channels)`, with `edge_dim` too if it takes that."""

    takes_features = False

    def __init__(self, *args: int, name: str, edge_channels: int = 0, **options: Any) -> None:
        self.name, self.edge_channels = name, edge_channels
        super().__init__(*args, **options)

    def layer_from(self, in_channels: int, out_channels: int) -> Layer:
        conv = self._conv_of(in_channels)
        return PygLayer(conv, in_channels, self.edge_channels)

    def _conv_of(self, channels: int) -> nn.Module:
        layer = _find_class(self.name)
        takes_edges = self.edge_channels and "edge_dim" in inspect.signature(layer).parameters
        self.edge_channels *= bool(takes_edges)
        try:
            return layer(channels, channels, **({"edge_dim": self.edge_channels} if takes_edges else {}))
        except (TypeError, AttributeError) as error:
            raise InputError(
                f"model.name={self.name} cannot be built as Class({channels}, {channels}): {error}"
            ) from None
