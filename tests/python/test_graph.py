import gc

import nibfold
import numpy as np
import pytest
from golden import same_bits

rng = np.random.default_rng(3)


def test_a_mirrored_layer_becomes_one_linear():
    weight, bias = nibfold.quantize(rng.normal(size=(32, 8)), block=(32, 1)), rng.random(8, "f")
    dense, graph = weight.dequantize(), nibfold.Graph()
    x, w = graph.input([None, 32], name="x"), graph.constant(weight, name="w")
    product = graph.matmul(x, graph.transpose(w, (1, 0)), transpose_y=True)
    graph.output(graph.sub(graph.constant(nibfold.Tensor(bias)), product, name="y"))
    del weight
    gc.collect()
    done = {finding.pass_name for finding in graph.optimize() if finding.rewrote}
    assert done == {"fold-quantized", "matmul-bias", "dead-code"}
    (y,) = (node for node in graph if node.is_output)
    assert (y.kind, y.name, y.shape, y.operands[0]) == ("linear", "y", (None, 8), x)
    folded = graph.tensor(y.operands[1])
    assert "linear" in str(graph)
    del graph
    assert folded.type == "i4" and same_bits(folded.dequantize(), -dense.T)


def test_nodes_describe_themselves():
    graph = nibfold.Graph()
    x = graph.input([None, 1, 6])
    cast = graph.node(graph.cast(graph.squeeze(x, 1), "f16"))
    assert (cast.kind, cast.type, cast.shape) == ("cast", "f16", (None, 6))
    piece = graph.node(graph.slice(x, 2, 1, 4))
    assert (piece.kind, piece.axis, piece.first, piece.shape) == ("slice", 2, 1, (None, 1, 4))
    assert graph.node(graph.concat([x, x], 1)).operands == (x, x)
    assert graph.node(graph.transpose(x, (-1, 0, 1))).args == (2, 0, 1)
    other = graph.node(graph.opaque("gelu", [x], [None, 6]))
    assert (other.kind, other.label) == ("opaque", "gelu")


def test_a_decline_is_a_finding():
    graph = nibfold.Graph()
    w = graph.constant(nibfold.quantize(rng.normal(size=(4, 100))))
    graph.output(graph.reshape(w, 400))
    (finding,) = graph.optimize(["fold-quantized"])
    assert not finding.rewrote and "ragged" in finding.text


def test_errors_name_the_cause():
    graph = nibfold.Graph()
    x = graph.input([2, 3])
    with pytest.raises(nibfold.Invalid, match="3.*2"):
        graph.matmul(x, x)
    with pytest.raises(nibfold.Invalid, match="another graph"):
        graph.node(77)
    with pytest.raises(nibfold.Invalid, match="a pass is 'inline'"):
        graph.optimize(["inline"])
