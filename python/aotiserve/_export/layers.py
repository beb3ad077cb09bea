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
_ADD_PRODUCT = torch.ops.aten.addmm.default

# Changes a graph in place.
Rewrite = Callable[[GraphModule], None]


class Replacement(torch.nn.Module):
    """What a rewrite puts into a graph. `inspect` shows its `optimisation`."""

    def __init__(self, optimisation: str) -> None:
        super().__init__()
        self.optimisation = optimisation


@dataclasses.dataclass(frozen=True)
class Layer:
    node: Node
    name: str  # Of the weight, such as "encoder.dense.weight".
    weight: torch.Tensor
    bias: torch.Tensor | None
    options: dict[str, Any]  # The operator's other arguments.

    @property
    def input(self) -> Any:
        return self.node.args[0]

    @property
    def identity(self) -> tuple[Any, ...]:
        """The same for each call of one layer."""
        bias = None if self.bias is None else self.bias.data_ptr()
        return self.name, bias, repr(self.options)


def arguments_of(node: Node) -> dict[str, Any]:
    """By name, with the defaults."""
    target: Any = node.target
    call: Any = normalize_function(
        target, node.args, node.kwargs, normalize_to_only_use_kwargs=True
    )
    return dict(call.kwargs)


def find_layers(module: GraphModule, target: Any) -> Iterator[Layer]:
    for node in module.graph.find_nodes(op="call_function", target=target):
        if not node.args or node.meta["val"].dtype != torch.float32:
            continue
        options = arguments_of(node)
        _, weight, bias = (options.pop(key) for key in ("input", "weight", "bias"))
        if any(each.op != "get_attr" for each in (weight, bias) if each is not None):
            continue
        values = (x and operator.attrgetter(x.target)(module).detach() for x in (weight, bias))
        layer = Layer(node, weight.target, next(values), next(values), options)
        if layer.weight.dim() >= 2 and layer.weight.numel() > 0:
            yield layer


def find_linears(module: GraphModule) -> list[Layer]:
    """Also those that GPT-2 writes as addmm, which become linear layers here."""
    for node in module.graph.find_nodes(op="call_function", target=_ADD_PRODUCT):
        bias, x, weight = node.args
        if node.kwargs or (bias.op, weight.op) != ("get_attr", "get_attr"):
            continue
        name = f"{weight.name}_transposed"
        module.register_buffer(name, operator.attrgetter(weight.target)(module).detach().T)
        with module.graph.inserting_before(node):
            node.target, node.args = LINEAR, (x, module.graph.get_attr(name), bias)
    layers = find_layers(module, LINEAR)
    return [x for x in layers if x.bias is None or x.bias.shape == x.weight.shape[:1]]


def replace(
    module: GraphModule,
    groups: Iterable[Sequence[Layer]],
    make: Callable[..., Replacement],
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
        results = graph.call_module(name, (layers[0].input,))
        picked = [graph.call_function(operator.getitem, (results, i)) for i in range(len(layers))]
    for layer, result in zip(layers, picked, strict=True):
        layer.node.replace_all_uses_with(result, propagate_meta=True)
        graph.erase_node(layer.node)
