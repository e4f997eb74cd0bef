"""Models that real converters make, palettized on the way by coremltools."""

import coremltools as ct
import nibfold
import numpy as np
import pytest
from coreml_models import K, M, N, assert_close, evaluate, inputs_of, needs_weight_files, reload
from coremltools.optimize.coreml import OpPalettizerConfig, OptimizationConfig
from nibfold.coreml import pipeline

pytestmark = needs_weight_files

# Sixteen values, so that a palette holds them exactly, and few enough bits for exact sums.
UP, HEADS = (
    np.random.default_rng(9).integers(-8, 8, shape).astype(np.float32) / 8
    for shape in [(K, N), (N, 2, 8)]
)


def from_jax(passes):
    stablehlo_coreml = pytest.importorskip("stablehlo_coreml")
    import jax

    def model(x):
        return jax.numpy.einsum("mn,nhd->mhd", x @ UP + 1, HEADS)

    module = jax.jit(model).lower(np.zeros((M, K), np.float32)).compiler_ir()
    program = stablehlo_coreml.convert(module, minimum_deployment_target=ct.target.iOS18)
    return program, stablehlo_coreml.build_pass_pipeline(passes)


def from_pytorch(passes):
    torch = pytest.importorskip("torch")

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.up = torch.nn.Parameter(torch.tensor(UP))
            self.heads = torch.nn.Parameter(torch.tensor(HEADS).flatten(1))

        def forward(self, x):
            x = torch.addmm(torch.ones(N), x, self.up)  # as GPT-2 has it
            return (x[None, None] @ self.heads).view(M, 2, 8)  # four axes, so it stays a matmul

    exported = torch.export.export(Model().eval(), (torch.zeros(M, K),))
    return exported.run_decompositions({}), passes


def save(converter, path, adapt=lambda passes: passes):
    passes = ct.PassPipeline.DEFAULT_PALETTIZATION
    config = OptimizationConfig(OpPalettizerConfig(mode="unique", weight_threshold=100))
    passes.set_options("compression::palettize_weights", {"config": config})
    source, passes = converter(passes)
    ct.convert(
        source,
        minimum_deployment_target=ct.target.iOS18,
        compute_precision=ct.precision.FLOAT32,
        pass_pipeline=adapt(passes),
        skip_model_load=True,
    ).save(str(path))
    return path


def assert_folded(path):
    assert nibfold.fix(path).weights == []
    program = reload(path)
    palettes = program.find_ops(op_type="constexpr_lut_to_dense")
    assert sorted(op.outputs[0].shape for op in palettes) == [(16, N), (N, K)]
    (x,) = inputs_of(program.functions["main"]).values()
    assert_close(evaluate(program), [np.tensordot(x @ UP + 1, HEADS, 1)])


@pytest.mark.parametrize("converter", [from_jax, from_pytorch])
def test_nibfold_fix_folds_what_the_converter_leaves(converter, tmp_path):
    path = save(converter, tmp_path / "a.mlpackage")
    assert [entry.status for entry in nibfold.fix(path, path).weights] == ["folded"] * 2
    assert_folded(path)


@pytest.mark.parametrize("converter", [from_jax, from_pytorch])
def test_the_pipeline_leaves_nothing(converter, tmp_path):
    assert_folded(save(converter, tmp_path / "a.mlpackage", pipeline))
