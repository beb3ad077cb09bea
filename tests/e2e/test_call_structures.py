"""Names and order of inputs, for random calls, against Python's own pytree.

Compiling takes seconds, so each call is written into the source of one real package. `inspect`
then shows what it reads, though that package cannot run the call.
"""

import collections
import itertools
import random
import re
import zipfile

import pytest
import torch
from torch.utils import _pytree as pytree

from aotiserve._call import Call
from tests.e2e.harness import inspect
from tests.models.case import package
from tests.models.signatures import Features, Pair, Typed

TENSORS = 11  # As many as Typed has.
KEYS = ["a", "b", "z", "two words", "größe", 'quo"te', "it's", "back\\slash", "[0]", "名前", 7, -1]


def draw_tree(rng, leaves):
    """A container, or the leaf itself, that holds exactly these leaves in this order."""
    if len(leaves) == 1 and rng.random() < 0.6:
        return leaves[0]
    children = draw_children(rng, leaves)
    kinds = [list, tuple, dict, collections.OrderedDict]
    kind = rng.choice(kinds + ([Features, Pair] if len(children) == 2 else []))
    if kind in (Features, Pair):
        return kind(*children)
    if kind in (list, tuple):
        return kind(children)
    return kind(zip(rng.sample(KEYS, len(children)), children, strict=True))


def draw_children(rng, leaves):
    if not leaves:
        return []
    cuts = [0, *sorted(rng.sample(range(1, len(leaves)), rng.randrange(min(len(leaves), 3)))), None]
    children = [draw_tree(rng, leaves[a:b]) for a, b in itertools.pairwise(cuts)]
    if rng.random() < 0.2:
        children.insert(rng.randrange(len(children) + 1), rng.choice([[], (), {}]))
    return children


def draw_call(rng):
    leaves, cut = list(range(TENSORS)), rng.randint(0, TENSORS)
    keywords = draw_children(rng, leaves[cut:])
    names = rng.sample(["x", "mask", "ids", "größe", "alpha"], len(keywords))
    return tuple(draw_children(rng, leaves[:cut])), dict(zip(names, keywords, strict=True))


def name_of(call, path):
    words, node = [], call
    for step in path:
        if isinstance(step, pytree.GetAttrKey):
            words.append(node._fields.index(step.name) if isinstance(node, tuple) else step.name)
        else:
            words.append(step.key if isinstance(step, pytree.MappingKey) else step.idx)
        node = step.get(node)
    return ("input_" if words[0] == 0 else "") + ".".join(map(str, words[1:]))


def repack_with_call(file, call):
    spec = pytree.treespec_dumps(pytree.tree_structure(call)).encode()
    with zipfile.ZipFile(package(Typed)) as source, zipfile.ZipFile(file, "w") as copy:
        for name in source.namelist():
            data = source.read(name)
            if name.endswith(".wrapper.cpp"):
                data, count = re.subn(
                    rb'in_spec_ = R"\(.*\)";', lambda _: b'in_spec_ = R"(%s)";' % spec, data
                )
                assert count == 1
            # An empty library fails at once, which spares the probes.
            copy.writestr(name, b"" if name.endswith(".so") else data)


@pytest.mark.parametrize("seed", range(20))
def test_names_and_order_are_pytree_s(tmp_path, seed):
    call = draw_call(random.Random(seed))
    repack_with_call(tmp_path / "call.pt2", call)
    paths, _ = pytree.tree_flatten_with_path(call)
    wanted = [name_of(call, path) for path, _ in paths]
    assert [tensor["name"] for tensor in inspect(tmp_path / "call.pt2")["inputs"]] == wanted

    # The client flattens a call by itself, and must agree.
    args, kwargs = pytree.tree_map(torch.tensor, call)
    assert [tensor.name for tensor in Call("m", 0, (), 0, args, kwargs).request.inputs] == wanted
