"""ONNX Runtime cannot load a subgraph that dequantizes a constant of an outer graph and multiplies
by it: its fusion looks for the constant in the subgraph alone."""

import copy

from .graph import Graph, Node, Scope, Value


def _move_in(graph: Graph, node: Node) -> None:
    for index, given in enumerate(node.inputs):
        if given and (value := given.origin()).scope is not node.scope:
            stored, private = (
                value.tensor(),
                value.readers == [(node, index)] and not value.is_output,
            )
            assert stored
            name = value.name if private else graph.fresh_name(value.name)
            local, tensor = node.scope.add_initializer(name)
            tensor.CopyFrom(stored)
            tensor.name = name
            node.rewire(index, local)


def _within(scope: Scope, node: Node) -> Node | None:
    """The node of that scope that is this one, or has it in a subgraph."""
    owner = node.scope.owner
    return node if node.scope is scope else owner and _within(scope, owner)


def _move_out(graph: Graph, ops: list[Node]) -> None:
    """To the innermost graph that holds them all."""
    first, scope = ops[0], ops[0].scope
    while scope.owner and not all(_within(scope, op) for op in ops):
        scope = scope.owner.scope
    anchor = min(filter(None, (_within(scope, op) for op in ops)), key=lambda node: node.position)
    moved, result = copy.copy(first.proto), Value(graph.fresh_name(f"{first.name}_values"), scope)
    moved.name = moved.output[0] = result.name
    anchor.prelude.append(moved)
    for index, given in enumerate(first.inputs):
        if given:
            moved.input[index] = given.origin().name
            given.origin().readers.append((anchor, -1))
    for op in ops:
        op.rewire(0, result)
        op.become_identity()


def reunite(graph: Graph, ops: list[Node]) -> str:
    """Puts the ops that dequantize one weight in a graph with its constants. Returns why the
    runtime will then not fuse it, or ""."""
    if all(value.origin().scope is op.scope for op in ops for value in op.inputs if value):
        return ""
    if len(ops) == 1:
        _move_in(graph, ops[0])
        return ""
    _move_out(graph, ops)
    return "it has several users; try --matmulnbits"
