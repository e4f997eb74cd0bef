"""What is compared, and the targets."""

from dataclasses import dataclass, replace

from weights import FORMATS

ROWS = {"decode": 1, "batch4": 4, "prefill": 128, "load": 1}
EXPERT_ROWS = {"decode": 1, "prefill": 512}


@dataclass(frozen=True)
class Case:
    name: str  # starts with a key of ROWS, or is "experts-" and one
    weights: str
    precision: str = "int8"
    lead: float = 0  # the target, in times the faster peer
    limit: float = 0  # the target, as a share of the read limit, or for prefill of the multipliers'
    limit_is_fallback: bool = False  # it counts only where the lead is out of reach

    @property
    def routed(self) -> bool:
        return self.name.startswith("experts-")

    @property
    def kind(self) -> str:
        return self.name.split("-")[self.routed]

    @property
    def m(self) -> int:
        return (EXPERT_ROWS if self.routed else ROWS)[self.kind]

    @property
    def waits_for_memory(self) -> bool:
        return self.kind in ("decode", "batch4")

    @property
    def is_plain_integers(self) -> bool:
        """Whether ONNX Runtime can run it."""
        return self.kind != "load" and "-int" in self.name

    def for_avx2(self) -> "Case":
        if self.is_plain_integers or self.routed:
            return replace(self, lead=0, limit=0)
        lead = {"decode": 1.3, "prefill": 1.5}.get(self.kind, self.lead)
        return replace(self, lead=lead, limit_is_fallback=True)


def decode(weights: str, lead: float, limit: float) -> Case:
    return Case(f"decode-{weights}", weights, lead=lead, limit=limit)


def prefill(weights: str) -> Case:
    return Case(f"prefill-{weights}", weights, lead=1.8 if weights == "q4_k" else 1.7)


SECTIONS = {
    "Q4_K_M": [decode("q4_k_m", 1.3, 0.85), prefill("q4_k_m")],
    "One GGUF type": [
        *(decode(weights, 1.3, 0.85) for weights in ("q4_k", "q5_k", "q6_k", "iq4_xs", "mxfp4")),
        *(decode(weights, 1.4, 0.7) for weights in ("q2_k", "q3_k")),
        *(prefill(weights) for weights in ("q4_k", "q6_k", "iq4_xs")),
    ],
    "Q4_0 and Q8_0": [
        Case("decode-int4", "q4_0", limit=0.85),
        Case("decode-int4-int16", "q4_0", "int16", lead=1),
        Case("batch4-int4", "q4_0", limit=0.7),
        Case("decode-int4-f32", "q4_0", "f32", lead=3),
        Case("decode-int8", "q8_0", limit=0.85),
        Case("prefill-int4", "q4_0", lead=2, limit=0.68),
        Case("prefill-int4-f32", "q4_0", "f32", lead=1),
        Case("prefill-int8", "q8_0", lead=1.6),
    ],
    "Experts in Q4_K": [
        Case("experts-decode", "q4_k", limit=0.85),
        Case("experts-prefill", "q4_k", lead=2),
    ],
    # Those that ggml repacks on some CPU. Each runs only where it does.
    "Loading": [
        Case(f"load-{weights}", weights, lead=1)
        for weights in ("q4_k", "q5_k", "q6_k", "q2_k", "iq4_nl", "mxfp4", "q4_0", "q8_0")
    ],
}
CASES = [case for section in SECTIONS.values() for case in section]


def least_of_read_limit(weights: str) -> float:
    kind = FORMATS[weights]
    return 0 if kind.is_lattice else 0.85 if 8 * kind.size >= 4 * kind.values else 0.7


TYPE_CASES = [
    *(Case(f"decode-type-{w}", w, lead=1, limit=least_of_read_limit(w)) for w in FORMATS),
    *(Case(f"prefill-type-{weights}", weights, lead=1) for weights in FORMATS),
]
