"""Finds the layers of an exported graph that have fixed float32 weights, and replaces them."""

import dataclasses
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.operator_schemas import normalize_function

LINEAR = torch.ops.aten.linear.default
CONVOLUTION = torch.ops.aten.conv2d.default

# Changes a graph in place.
Rewrite = Callable[[GraphModule], None]


@dataclasses.dataclass(frozen=True)
class Layer:
    node: Node
    name: str  # Of the weight, such as "encoder.dense.weight".
    weight: torch.Tensor
    bias: torch.Tensor | None
    options: dict[str, Any]  # The operator's other arguments.

    @property
    def identity(self) -> tuple[Any, ...]:
        """The same for each call of one layer."""
        return self.name, None if self.bias is None else self.bias.data_ptr(), repr(self.options)


def find_layers(module: GraphModule, target: Any) -> Iterator[Layer]:
    for node in list(module.graph.nodes):
        if node.target is not target or not node.args or node.meta["val"].dtype != torch.float32:
            continue
        call: Any = normalize_function(
            target, node.args, node.kwargs, normalize_to_only_use_kwargs=True
        )
        options = dict(call.kwargs)
        _, weight, bias = (options.pop(key) for key in ("input", "weight", "bias"))
        if any(each.op != "get_attr" for each in (weight, bias) if each is not None):
            continue
        values = (x and operator.attrgetter(x.target)(module).detach() for x in (weight, bias))
        layer = Layer(node, weight.target, next(values), next(values), options)
        if layer.weight.dim() >= 2:
            yield layer


def replace(
    module: GraphModule,
    groups: Iterable[Sequence[Layer]],
    make: Callable[..., torch.nn.Module],
) -> None:
    """A group's layers share their input. `make(*group)` takes it, and returns a result for each.

    A group that is called many times is made once, so that its weights are stored once.
    """
    names: dict[Any, str] = {}
    for group in groups:
        key = tuple(layer.identity for layer in group)
        if key not in names:
            names[key] = f"{group[0].node.name}_replaced"
            module.add_submodule(names[key], make(*group))
        _call_instead(module.graph, group, names[key])
    module.recompile()


def _call_instead(graph: Graph, layers: Sequence[Layer], name: str) -> None:
    with graph.inserting_before(layers[0].node):
        results = graph.call_module(name, (layers[0].node.args[0],))
        picked = [graph.call_function(operator.getitem, (results, i)) for i in range(len(layers))]
    for layer, result in zip(layers, picked, strict=True):
        layer.node.replace_all_uses_with(result, propagate_meta=True)
        graph.erase_node(layer.node)
