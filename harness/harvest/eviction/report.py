"""Lays out the answers about a cache: its workload, its hit rates and a learned policy."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from harvest.report.findings import Table

if TYPE_CHECKING:
    from harvest.eviction.estimate.hit_rates import HitRates
    from harvest.eviction.estimate.workload import Workload
    from harvest.eviction.learn.training import TrainedEvictor

RATE_HEADER = ["Policy", "Hit rate", "95% interval", "Byte hit rate"]


def in_bytes(count: float) -> str:
    """In the units of redis.conf, so that it can be typed back."""
    power = min(max(int(count).bit_length() - 1, 0) // 10, 4)
    return f"{count / 1024**power:.4g} {['B', 'KB', 'MB', 'GB', 'TB'][power]}"


def workload_tables(found: "Workload") -> list[Table]:
    facts = found.facts
    rows = [
        ["Reads", f"{facts['reads']:,}"],
        ["Writes that fill no miss", f"{facts['writes']:,}"],
        ["Removals", f"{facts['removals']:,}"],
        ["Seconds", f"{facts['duration']:,.1f}"],
        ["Keys", f"{facts['keys']:,}"],
        ["Keys read just once", f"{facts['keys_read_once']:.1%}"],
        ["Keys with a TTL", f"{facts['keys_with_ttl']:.1%}"],
        ["Median size", in_bytes(facts["median_size"])],
        ["All values together", in_bytes(facts["unique_bytes"])],
    ]
    if facts["logged_hit_rate"] is not None:
        rows.append(["Hit rate as logged", f"{facts['logged_hit_rate']:.1%}"])
    sizes = [
        [in_bytes(row["up_to"]), *(f"{row[name]:.1%}" for name in ("keys", "bytes", "reads"))]
        for row in found.sizes.to_dict("records")
    ]
    advice = "Weighing sizes pays where a class has far more of the bytes than of the reads."
    return [
        Table(f"A trace in the {facts['format']} format", ["", ""], rows, found.notes),
        Table("Values by size", ["Up to", "Keys", "Bytes", "Reads"], sizes, [advice]),
    ]


def hit_rate_tables(found: "HitRates") -> list[Table]:
    facts, results = found.facts, found.results.to_dict("records")
    kind = "maxmemory" if "maxmemory" in facts else "capacity"
    notes = [f"Replay of {facts['reads']:,} reads, after {facts['warmup_reads']:,} of warm-up."]
    if facts["logged_hit_rate"] is not None:
        notes.append(f"The logged cache had a hit rate of {facts['logged_hit_rate']:.1%}.")
    if "belady" in found.results["policy"].tolist():
        notes.append("belady knows the future, and shows how much room there is to improve.")
    reasons = {row["reason"]: None for row in results if row["reason"]}
    notes += [f"Extrapolated: {reason}." for reason in reasons]
    if saving := found.saving:
        notes.append(
            f"{saving.policy} matches {saving.baseline} with {in_bytes(saving.memory)}, "
            f"which saves {saving.saved:.0%}."
        )
    rows = [[*_rate_cells(row), row["verdict"]] for row in results]
    title = f"Hit rates with a {kind} of {in_bytes(facts[kind])}"
    tables = [Table(title, [*RATE_HEADER, "Verdict"], rows, notes + found.notes, wordy=(0, 4))]

    sizes = found.curve["memory"].unique().tolist()
    if len(sizes) > 1:
        curves = [
            [str(name), *(f"{rate:.1%}" for rate in points.drop_duplicates("memory")["hit_rate"])]
            for name, points in found.curve.groupby("policy", sort=False)
            if len(points) > 1
        ]
        tables.append(Table(f"Hit rate by {kind}", ["Policy", *map(in_bytes, sizes)], curves))
    return tables


def training_tables(found: "TrainedEvictor", out: Path) -> list[Table]:
    rows = [_rate_cells(row) for row in found.validation.to_dict("records")]
    title = f"Validation on the last {found.held_out_reads:,} reads, which were held out"
    if found.better:
        finding = f"Wrote {found.chosen} to {out}."
    else:
        finding = (
            f"Nothing is clearly better than what you can run today, so {out} was not written."
        )
    return [Table(title, RATE_HEADER, rows, [finding, *found.notes])]


def _rate_cells(row: dict[Any, Any]) -> list[str]:
    interval = f"{100 * row['low']:.1f} to {row['high']:.1%}"
    return [row["policy"], f"{row['hit_rate']:.1%}", interval, f"{row['byte_hit_rate']:.1%}"]
