"""Lays out the answers about a cache: its workload, its hit rates and a learned policy."""

from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harvest.report.findings import Table

if TYPE_CHECKING:
    from harvest.eviction.estimate.hit_rates import HitRates
    from harvest.eviction.estimate.workload import Workload
    from harvest.eviction.learn.training import TrainedEvictor

SCORE_HEADER = ["Policy", "Hit rate", "95% interval", "Byte hit rate"]
BYTE_UNITS = ("B", "KB", "MB", "GB", "TB")


def in_bytes(count: float) -> str:
    """Write an amount of memory in the units of redis.conf, so that it can be typed back."""
    power = 0
    while count >= 1024 ** (power + 1) and power + 1 < len(BYTE_UNITS):
        power += 1
    return f"{count / 1024**power:.4g} {BYTE_UNITS[power]}"


def workload_tables(found: "Workload") -> list[Table]:
    """Return what `inspect` prints."""
    facts = found.facts
    counts = [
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
        counts.append(["Hit rate as logged", f"{facts['logged_hit_rate']:.1%}"])
    sizes = [
        [in_bytes(row["up_to"]), f"{row['keys']:.1%}", f"{row['bytes']:.1%}", f"{row['reads']:.1%}"]
        for row in found.sizes.to_dict("records")
    ]
    advice = "Weighing sizes pays where a class has far more of the bytes than of the reads."
    return [
        Table(f"A trace in the {facts['format']} format", ["", ""], counts, found.notes),
        Table("Values by size", ["Up to", "Keys", "Bytes", "Reads"], sizes, [advice]),
    ]


def hit_rate_tables(found: "HitRates") -> list[Table]:
    """Return what `evaluate` prints."""
    if "maxmemory" in found.facts:
        limit = "maxmemory"
        size = found.facts["maxmemory"]
    else:
        limit = "capacity"
        size = found.facts["capacity"]
    title = f"Hit rates with a {limit} of {in_bytes(size)}"
    rows = [[*_score_cells(row), row["verdict"]] for row in found.results.to_dict("records")]
    tables = [Table(title, [*SCORE_HEADER, "Verdict"], rows, _hit_rate_notes(found), wordy=(0, 4))]
    if found.curve["memory"].nunique() > 1:
        tables.append(_curve_table(found, limit))
    return tables


def training_tables(found: "TrainedEvictor", out: Path) -> list[Table]:
    """Return what `train` prints."""
    title = f"Validation on the last {found.held_out_reads:,} reads, which were held out"
    rows = [_score_cells(row) for row in found.validation.to_dict("records")]
    if found.better:
        finding = f"Wrote {found.chosen} to {out}."
    else:
        finding = (
            f"Nothing is clearly better than what you can run today, so {out} was not written."
        )
    return [Table(title, SCORE_HEADER, rows, [finding, *found.notes])]


def _hit_rate_notes(found: "HitRates") -> list[str]:
    facts = found.facts
    notes = [f"Replay of {facts['reads']:,} reads, after {facts['warmup_reads']:,} of warm-up."]
    if facts["logged_hit_rate"] is not None:
        notes.append(f"The logged cache had a hit rate of {facts['logged_hit_rate']:.1%}.")
    if "belady" in found.results["policy"].tolist():
        notes.append("belady knows the future, and shows how much room there is to improve.")
    notes += [f"Extrapolated: {reason}." for reason in found.results["reason"].unique() if reason]
    if saving := found.saving:
        notes.append(
            f"{saving.policy} matches {saving.baseline} with {in_bytes(saving.memory)}, "
            f"which saves {saving.saved:.0%}."
        )
    return notes + found.notes


def _curve_table(found: "HitRates", limit: str) -> Table:
    sizes = found.curve["memory"].unique().tolist()
    rows = []
    for name, points in found.curve.groupby("policy", sort=False):
        if len(points) > 1:
            # In a tiny cache, two scales may round to one size.
            rates = points.drop_duplicates("memory")["hit_rate"]
            rows.append([str(name), *(f"{rate:.1%}" for rate in rates)])
    return Table(f"Hit rate by {limit}", ["Policy", *map(in_bytes, sizes)], rows)


def _score_cells(row: Mapping[Hashable, Any]) -> list[str]:
    interval = f"{100 * row['low']:.1f} to {row['high']:.1%}"
    return [row["policy"], f"{row['hit_rate']:.1%}", interval, f"{row['byte_hit_rate']:.1%}"]
