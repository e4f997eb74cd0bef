"""Results against their targets, as a table and as tab-separated values."""

from dataclasses import dataclass

from cases import Case

PEERS = ("ggml", "onnxruntime")
TIMES = ("nibfold", "ggml-repacked", "ggml-plain", "onnxruntime", "read-limit", "multipliers")
LEAST_OF_BASELINE = 0.97  # no slower, with an allowance for noise


@dataclass(frozen=True)
class Result:
    """By contender. "ggml" repeats the faster of its two buffers."""

    case: Case
    threads: int
    ms: dict[str, float]
    ratio: dict[str, float]  # to nibfold's time
    error: dict[str, float]


def verdict(value: float | None, target: float, style: str) -> str:
    if value is None:
        return "-"
    if not target:
        return style.format(value)
    return (
        f"{style.format(value)} ({'met' if value >= target else 'MISSED'}: {style.format(target)})"
    )


def verdicts(result: Result) -> list[str]:
    """On the lead and on the limit. No lead is asked for that would have to beat the limit."""
    case, share = result.case, result.ratio.get("read-limit", result.ratio.get("multipliers"))
    lead = min((result.ratio[peer] for peer in PEERS if peer in result.ratio), default=None)
    if lead and share and case.limit and lead / share < case.lead:
        return [f"{lead:.2f}x (limit decides)", verdict(share, case.limit, "{:.0%}")]
    limit = 0 if case.limit_is_fallback else case.limit
    return [verdict(lead, case.lead, "{:.2f}x"), verdict(share, limit, "{:.0%}")]


def table_row(cells: list[str]) -> str:
    style = "{:<18} {:>7} {:>8} {:>13} {:>10} {:>11} {:>10} {:>11}  {:<21}  {:<18} {:>7} {:>7}  {}"
    return style.format(*cells).rstrip()


def heading(baseline: bool) -> str:
    judged = ["lead on faster peer", "of the limit", "error", "ggml's"]
    return table_row(["case (ms)", "threads", *TIMES, *judged, "lead on baseline" * baseline])


def describe(result: Result) -> str:
    baseline = result.ratio.get("baseline")
    return table_row(
        [result.case.name, str(result.threads)]
        + [f"{result.ms[name]:.1f}" if name in result.ms else "-" for name in TIMES]
        + verdicts(result)
        + [f"{result.error[n]:.1e}" if n in result.error else "-" for n in ("nibfold", "ggml")]
        + [verdict(baseline, LEAST_OF_BASELINE, "{:.2f}x") if baseline else ""]
    )


def tab_separated(results: list[Result]) -> str:
    lines = ["case\tthreads\tcontender\tms\tratio\terror"]
    for r in results:
        for name, ms in r.ms.items():
            error = f"{r.error[name]:.1e}" if name in r.error else "-"
            cells = [r.case.name, str(r.threads), name, f"{ms:.2f}", f"{r.ratio[name]:.3f}", error]
            lines.append("\t".join(cells))
    return "\n".join(lines) + "\n"
