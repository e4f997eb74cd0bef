"""Passes for coremltools' converter. This module needs `pip install 'nibfold[coreml]'`."""

import copy

from coremltools import PassPipeline

from ._bias import FUSE_BIAS
from ._fold import FOLD, ORIENT

__all__ = ["pipeline"]

_IN_PLACE_OF = {
    "common::fuse_matmul_weight_bias": ["common::dead_code_elimination", FOLD, FUSE_BIAS],
    "common::fuse_linear_bias": [FUSE_BIAS],
    # Passes in between give weights new shape ops.
    "common::expand_dynamic_linear": [FOLD, "common::expand_dynamic_linear"],
}
# After every pass that could set a flag or make two weights one, so it sees what nibfold-fix would.
_LAST = [ORIENT, "common::dead_code_elimination"]


def pipeline(base: PassPipeline | None = None) -> PassPipeline:
    """For `ct.convert(..., pass_pipeline=...)`: a copy of `base`, or of the default pipeline, that
    folds shape ops into compressed weights before a matmul's flag can take them, has nibfold's
    bias fusions in place of its own, and ends by turning weights as `nibfold.fix` would."""
    result = PassPipeline() if base is None else copy.deepcopy(base)
    names: list[str] = []
    for name in result.passes:
        names += [
            new for new in _IN_PLACE_OF.get(name, [name]) if [new] != names[-1:] or new == name
        ]
    result.passes = names if names[-len(_LAST) :] == _LAST else names + _LAST
    return result
