"""Time and peak memory of everything that an operator waits for. Run it on an idle Linux machine.

    python -m benchmarks [CASE ...]

Each case runs in its own process and directory, on generated scenes, beside its baseline or
its physical limit. The exit status is 1 if a case exceeds one of its limits.
"""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context

from benchmarks.cases import CASES, run_case


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", help=", ".join(CASES))
    names = parser.parse_args().cases or list(CASES)
    if unknown := set(names) - CASES.keys():
        parser.error(f"unknown case: {', '.join(unknown)}")

    has_failure = False
    print("| Case | ms | Peak GB | Against | Ratio | Limit |\n|---|---|---|---|---|---|")
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        get_result = cache(lambda name: pool.submit(run_case, name).result())
        for name in names:
            case, (seconds, own_baseline_s, peak_gb) = CASES[name], get_result(name)
            baseline_s = get_result(case.baseline)[0] if case.baseline in CASES else own_baseline_s
            ratio = seconds / case.pixel_ratio / baseline_s if baseline_s else 0
            limits = [
                (ratio, case.max_ratio, _format_ratio(case.max_ratio)),
                (seconds, case.max_s, f"{case.max_s:g} s"),
                (peak_gb, case.max_gb, f"{case.max_gb:g} GB"),
            ]
            has_failure |= any(value > limit for value, limit, _ in limits)
            limit_texts = (
                text + ", **missed**" * (value > limit)
                for value, limit, text in limits
                if limit < float("inf")
            )
            baseline = case.baseline + ", a pixel" * (case.pixel_ratio != 1)
            cells = (
                f"{1e3 * seconds:,.0f}",
                f"{peak_gb:.2f}",
                baseline,
                _format_ratio(ratio),
                "; ".join(limit_texts),
            )
            print("|", name, "|", " | ".join(cells), "|", flush=True)
    return int(has_failure)


def _format_ratio(ratio: float) -> str:
    return "" if not ratio else f"1/{1 / ratio:.3g}" if ratio < 0.35 else f"{ratio:.3g}"


if __name__ == "__main__":
    sys.exit(main())
