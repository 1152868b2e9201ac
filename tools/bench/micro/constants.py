"""Prints `isa/src/gpu/h100.rs`: the constants of the cycle model, from the measurements in `h100.csv`.

With `--check`, it fails instead if that file says anything else.
"""

import csv
import math
import statistics
import sys
from pathlib import Path

from asynchronous import COLUMNS
from kernel import MULTIPROCESSORS, ROOT
from memory import MIB
from suite import BENCHES

ROWS = {row["name"]: row for row in csv.DictReader(Path(__file__).with_name("h100.csv").read_text().splitlines())}
SCHEDULERS = 4
# From NVIDIA's whitepaper on the H100 and its data sheet.
PUBLISHED = {"megahertz": "1980.0", "schedulers": str(SCHEDULERS), "registers": "65536", "l1_bytes": "256 << 10"}
L2_MIB = 50
# The fraction of their bytes that `read-8` and `read-16` take from DRAM, by Nsight Compute's `dram__bytes_read.sum`.
LOST = {8: 0.20, 16: 0.62}


def total(name: str) -> float:
    return float(ROWS[name]["cycles"])


def cycles_each(name: str) -> float:
    """The cycles that one warp takes for one measured operation."""
    return (total(name) - total("first-parameter")) / (BENCHES[name].operations * BENCHES[name].trips)


def gap(name: str) -> float:
    """The cycles between two measured operations in one multiprocessor."""
    return cycles_each(name) / BENCHES[name].warps


def cost(name: str, other_latency: float = 0, slots: float = 1) -> str:
    """The `Cost` of an instruction. `other_latency` is the latency of the other instructions in the chain."""
    latency = cycles_each(f"{name}-latency") - other_latency
    interval = SCHEDULERS * gap(f"{name}-interval")
    return f"Cost {{ latency: {latency:.1f}, interval: {interval:.1f}, slots: {slots:.1f} }}"


def routine(name: str) -> str:
    bench = BENCHES[f"{name}-latency"]
    return cost(name, slots=int(ROWS[bench.name]["instructions"]) / (bench.operations * bench.trips))


def slow_path(name: str, usual: str) -> str:
    """What a slow path adds. Its benchmark has one more instruction, which makes the zero."""
    bench = BENCHES[f"{name}-latency"]
    latency = cycles_each(bench.name) - cycles_each(f"{usual}-latency") - cycles_each("logic-latency")
    more = int(ROWS[bench.name]["instructions"]) - int(ROWS[f"{usual}-latency"]["instructions"])
    slots = more / (bench.operations * bench.trips) - 1
    return f"Cost {{ latency: {latency:.1f}, interval: {slots:.1f}, slots: {slots:.1f} }}"


def jump_cycles() -> float:
    """What a trip of a loop takes beyond its 128 instructions of two cycles each."""
    return cycles_each("logic-alone") * 128 - 2 * 128


def arithmetic() -> dict[str, str | float]:
    step = cycles_each("logic-latency")
    crossing = cycles_each("float-and-logic-latency") / 2 - step
    guard = cycles_each("guard-latency") - cycles_each("float-and-logic-latency")
    jump = jump_cycles()
    branch = cycles_each("branch-not-taken") - step - crossing - guard
    # Eight instructions of two cycles each, of which the last overlaps the product by one.
    slots = SCHEDULERS * gap("mma-beside-logic-16-warps") - 8 * 2 + 1
    per_warp = (cycles_each("barrier-32-warps") - cycles_each("barrier-4-warps")) / 28
    register = cycles_each("register-latency") - jump - 4 * step
    fetch = cycles_each("fetch-looped-4096")
    # `ptxas` puts additions beside each wide product, which take a cycle each.
    wide = BENCHES["multiply-wide-interval"]
    additions = int(ROWS[wide.name]["instructions"]) / (wide.operations * wide.trips * wide.warps) - 1
    wide_slots = SCHEDULERS * gap(wide.name) - additions
    operand = SCHEDULERS * gap("float-of-three") / 3
    return {
        **{name: cost(name) for name in ["float", "half", "double", "multiply", "logic", "special"]},
        "wide": f"Cost {{ latency: {step:.1f}, interval: {math.ceil(wide_slots):.1f}, slots: {wide_slots:.1f} }}",
        "vote": f"Cost {{ latency: {cycles_each('vote-latency') - step:.1f}, interval: 2.0, slots: 1.0 }}",
        "reduce": cost("redux", other_latency=2 * step),
        "register": f"Cost {{ latency: {register:.1f}, interval: 1.0, slots: 1.0 }}",
        **{name.replace("-", "_"): routine(name) for name in ["divide-f32", "divide-f64", "divide-64"]},
        "slow_division": slow_path("divide-zero", "divide-f32"),
        "slow_root": slow_path("root-zero", "root-f32"),
        "mma": cost("mma-f16", slots=slots),
        "short_mma": cost("mma-f16-k8", slots=slots / 2),
        "sparse_mma": cost("mma-sparse", slots=slots),
        "double_mma": cost("mma-f64"),
        "int4_mma": routine("mma-int4"),
        "narrow_accumulator_fraction": 1.0,
        "operand_reads": f"[{operand:.2f}, {SCHEDULERS * gap('float-of-tile') - 2 * operand:.2f}]",
        "crossing": crossing,
        "guard": guard,
        "branch": branch,
        "jump": jump,
        "call": (cycles_each("call") - step) / 2,
        "divergence": (cycles_each("branch-parted") - 13 * step - branch) / 2,
        "barrier": cycles_each("barrier-4-warps") - 4 * per_warp,
        "barrier_per_warp": per_warp,
        # The loop has an addition, a comparison and a branch besides.
        "release": cycles_each("shared-store-again") - 2 * (step + crossing) - guard - jump,
        "block_fence": cycles_each("fence-block"),
        "device_fence": cycles_each("fence"),
        # Between the longest loop that runs at full speed and the shortest that does not.
        "cached_instructions": (BENCHES["fetch-looped-1024"].operations * BENCHES["fetch-looped-4096"].operations)
        ** 0.5,
        "fetch": fetch,
        "fetch_latency": (total("fetch-jump") - total("first-parameter")) / 16 - cycles_each("branch-taken"),
    }


def memory() -> dict[str, str | float]:
    step = cycles_each("logic-latency") + 1
    wavefront = (cycles_each("shared-b32-128-latency") - cycles_each("shared-b32-4-latency")) / 31
    overlapped = 4 * 48 * 32 - (cycles_each("queue-48-4-warps") - cycles_each("queue-0-1-warps"))
    l2_latency = cycles_each("l2-latency") - 3 * step
    sector_out = gap("store-16-rows-of-128") / 16
    stage_loads = 8 * 16 * gap("shared-matrix-16-16-warps")
    return {
        "shared_latency": cycles_each("shared-b32-4-latency") - step,
        "shuffle_latency": cycles_each("shuffle-latency"),
        "request_interval": cycles_each("shared-store-b32-1-warps"),
        "wavefront_interval": wavefront,
        "request_gap": cycles_each("shared-matrix-16-1-warps") - 4 * wavefront,
        "queue": overlapped / 32,
        "constant_latency": cycles_each("constant-latency") - step,
        "constant_interval": gap("constant-32-interval"),
        "constant_replay": (cycles_each("constant-scattered-latency") - cycles_each("constant-latency")) / 31,
        "constant_miss": total("first-parameter") - total("empty-1-warps") - cycles_each("guard-latency") - 2 * step,
        "l1_latency": cycles_each("l1-latency") - 3 * step,
        "l2_latency": l2_latency,
        "l2_distance": cycles_each("batch-1-common-on-132") - cycles_each("batch-1-common-on-1"),
        "dram_latency": cycles_each("dram-latency") - 3 * step,
        "atomic_latency": cycles_each("atomic-latency") - 3 * step,
        # Copies, since loads have too few registers to keep enough in flight.
        "sector_in": gap("copy-16-rows-of-128") / 16,
        "line_in": gap("load-4-rows-of-4") / 32,
        "lines_at_once": str(round(32 / gap("l1-rows-of-4-at-1028"))),
        "copy": (gap("copy-beside-matrix") * 8 - 16 * gap("shared-matrix-16-16-warps")) / 8,
        "copy_pass": gap("copy-16-rows-of-64") / 8,
        # A stage takes less than its copies and its loads would in turn.
        "copy_queue": 64 * gap("copy-16-rows-of-64-into-80") + stage_loads - 64 * gap("copy-before-matrix-80"),
        "cached_copy": gap("copy-4-rows-of-128"),
        "sector_out": sector_out,
        "partial_sector_out": gap("store-4-rows-of-4") / 32,
        "line_out": gap("store-8-rows-of-32") / 8,
        "store_buffer": total("first-store") + 4 * 64 * 16 * sector_out - total("store-burst-64"),
    }


def whole_gpu() -> dict[str, str | float]:
    l2_reads = 512 * MULTIPROCESSORS / gap("load-16-on-132")
    l2_writes = 512 * MULTIPROCESSORS / gap("store-16-on-132")
    dram = 192 * MIB / (total("stream-256") - total("stream-64"))

    def traffic(name: str, size: int, read: float, written: float) -> str:
        """The bytes of DRAM for each of the footprint. They count as 0 if the L2 cache explains most of the time."""
        cycles = total(f"{name}-{size}") - (total("read-2") - 2 * MIB / l2_reads) * bool(read)
        in_l2 = size * MIB * (read / l2_reads + written / l2_writes)
        return f"{cycles * dram / (size * MIB) if cycles > 1.15 * in_l2 else 0:.2f}"

    def scaling(name: str, blocks: int) -> float:
        """The power of the active fraction that the whole rate of so many blocks is of that of all."""
        fraction = blocks / MULTIPROCESSORS
        return math.log(fraction * gap(f"{name}-on-132") / gap(f"{name}-on-{blocks}"), fraction)

    def row(size: int) -> str:
        """The largest footprints are alike, and stand in for each other."""
        sizes = {"write": size, "stream": min(size, 64), "read": size, "update": size}
        shares = {"write": (0, 1), "stream": (0.5, 0.5), "read": (1, 0), "update": (1, 1)}
        cells = [traffic(name, sizes[name], *shares[name]) for name in sizes]
        return f"        ({size / L2_MIB:.2f}, [{', '.join(cells)}]),\n"

    # The smallest footprint stays in the L2 cache, and its time is all latency.
    rows = [f"        ({1 / L2_MIB:.2f}, [0.00; 4]),\n", *map(row, [4, 8, 12, 16, 24, 32, 96])]
    # Of so many consecutive blocks, 11 read different tiles.
    neighbours = 11 * total("boxes-of-row-of-1") / total("boxes-of-column-of-12")
    # With a quarter of the warps, a footprint takes as long for each byte as a smaller one does with all.
    sparse = BENCHES["read-32-by-16-warps"]
    sparse_mib = sparse.data / MIB
    times = [total(f"read-{size}") / size for size in [12, 16]]
    alike = 12 + 4 * (total(sparse.name) / sparse_mib - times[0]) / (times[1] - times[0])
    slope = (LOST[16] - LOST[8]) / 8
    none_lost = 8 - LOST[8] / slope
    prefetch = (total("start-1024-all") - total("start-1024") - total("empty-all") + total("empty-1-warps")) / 1024
    # A hop has a poll, and two comparisons with their branches.
    poll = cycles_each("l2-latency") + 2 * cycles_each("branch-not-taken")
    # A batch of four loads is late if any of them misses.
    penalty = cycles_each("dram-latency") - cycles_each("l2-latency")
    late = (cycles_each("batch-4-own-on-132") - cycles_each("batch-4-common-on-132")) / penalty
    return {
        "stray_misses": f"{1 - (1 - late) ** (1 / 4):.3f}",
        "first_miss": total("read-2") - total("first-load-all") - 2 * MIB / l2_reads - penalty,
        "exposed_bytes": float(2 * MIB),
        "fence_contention": cycles_each("fence-sc-alone-on-132") - cycles_each("fence-sc-alone-on-1"),
        "fetch_contention": cycles_each("fetch-once-1024-all") - cycles_each("fetch-once-1024") - prefetch,
        "code_prefetch": prefetch,
        "jump_contention": (total("fetch-jump-all") - total("first-parameter-all")) / 16 - cycles_each("fetch-jump"),
        "atomic_interval": gap("reduce-one-line") / MULTIPROCESSORS / 4,
        "returning_atomic": gap("atomic-one-word") / MULTIPROCESSORS,
        "signal": (cycles_each("signal-store") + cycles_each("signal-atomic")) / 2 - poll,
        "l2_scaling": statistics.mean(scaling(name, n) for name in ["load-16", "store-16"] for n in [33, 50, 66, 88]),
        "l2_sector_scaling": scaling("store-pieces-of-32", 66),
        "l2_reads": l2_reads,
        "l2_writes": l2_writes,
        "l2_sector_writes": 256 * MULTIPROCESSORS / gap("store-pieces-of-32-on-132"),
        "l2_atomics": 512 * MULTIPROCESSORS / gap("reduce-vectors-on-132"),
        "neighbours": str(round(neighbours)),
        "losing_footprints": f"[{none_lost / L2_MIB:.3f}, {(none_lost + 1 / slope) / L2_MIB:.3f}]",
        "evicted_by_warps": (sparse_mib - alike) / (1 - 1 / 4) / L2_MIB,
        "dram_traffic": f"[\n{''.join(rows)}    ]",
        "dram": dram,
    }


def asynchronous() -> dict[str, str | float]:
    """These benchmarks were timed on an H200, which has the H100's chip."""
    step = cycles_each("logic-latency")
    jump = jump_cycles()
    # A wait for an mbarrier loads from shared memory, and branches.
    wait = cycles_each("shared-b32-4-latency") + jump
    wgmma = (cycles_each("wgmma-17") - cycles_each("wgmma-1")) / 16
    load = cycles_each("tensor-load-1")
    load_interval = (cycles_each("tensor-load-17") - load) / 16
    mbarrier = cycles_each("mbarrier-to-and-fro") - wait
    wgmma_latency = cycles_each("wgmma-1") - wgmma - jump
    load_latency = load - load_interval - mbarrier - wait - jump
    stores = [cycles_each(f"tensor-store-{name}") - load_interval - jump for name in ["read", "complete"]]
    # The multiplications that are left when the `wgmma`s have ended go on at their own rate.
    multiply = cycles_each("multiply-without-wgmma")
    overlap = 17 * wgmma
    overlapped = (
        BENCHES["multiply-without-wgmma"].operations - (cycles_each("wgmma-beside-multiply") - overlap) / multiply
    )
    return {
        "multiply_beside_wgmma": overlap / overlapped / multiply,
        "wgmma": f"Cost {{ latency: {wgmma_latency:.1f}, interval: {wgmma / (COLUMNS / 8):.1f}, slots: 1.0 }}",
        "bulk_copy": f"Cost {{ latency: {load_latency:.1f}, interval: {load_interval:.1f}, slots: 1.0 }}",
        "bulk_row": (cycles_each("tensor-load-rows-of-16") - load) / 255,
        "bulk_sector": (cycles_each("tensor-load-rows-of-128") - load) / (4 * 255),
        "bulk_store": f"[{stores[0]:.1f}, {stores[1]:.1f}]",
        "tensor_map_miss": total("first-tensor-load") - total("first-bulk-load"),
        "mbarrier": mbarrier,
        "cluster_barrier": cycles_each("cluster-barrier-relaxed"),
        "cluster_release": cycles_each("cluster-barrier-alone-on-2") - cycles_each("cluster-barrier-relaxed"),
        "peer_latency": (cycles_each("peer-loads-33") - cycles_each("peer-loads-1")) / 32 - step,
        "light_fence": cycles_each("fence-proxy") - step,
    }


def launches() -> dict[str, str | float]:
    def per_block(warps: int) -> float:
        return (total(f"empty-waves-{warps}-warps") - total(f"empty-{warps}-warps")) / 63

    def per_wave(name: str) -> float:
        return (total(f"{name}-32-waves") - total(f"{name}-8-waves")) / 24

    per_warp = (per_block(32) - per_block(1)) / 31
    # A multiprocessor that holds one block is not active between blocks, and one that holds two is.
    turnaround = 2 * per_wave("turnaround-1-warps") - per_wave("turnaround-alone")
    # Of 32 blocks, 8 fit at once. The ninth follows the first, and the others follow the ninth.
    ninth = total("dispatch-8-warps-1-waves") + turnaround + per_block(8)
    stay = total("dispatch-8-warps-4-waves") - total("empty-all")
    return {
        "launch": total("empty-1-warps"),
        "launch_contention": total("empty-all") - total("empty-1-warps"),
        "turnaround": turnaround,
        "dispatch": (total("dispatch-8-warps-32-waves") - ninth - stay) / 23,
        "cluster_dispatch": (total("dispatch-8-warps-clusters") - total("dispatch-8-warps-1-waves")) / 31,
        "block_launch": per_block(1) - per_warp,
        "warp_launch": per_warp,
    }


def source() -> str:
    fields = {**PUBLISHED, "l2_bytes": f"{L2_MIB} << 20", **arithmetic(), **memory(), **whole_gpu()}
    fields |= asynchronous() | launches()
    lines = (f"    {name}: {x if isinstance(x, str) else round(x, 2)},\n" for name, x in fields.items())
    return (
        "//! Written by `tools/bench/micro/constants.py`. The first five figures are published, the rest measured.\n\n"
        f"use super::{{Cost, Speeds}};\n\npub(super) const H100: Speeds = Speeds {{\n{''.join(lines)}}};\n"
    )


if __name__ == "__main__":
    if sys.argv[1:] != ["--check"]:
        print(source(), end="")
    elif (ROOT / "isa/src/gpu/h100.rs").read_text() != source():
        sys.exit("isa/src/gpu/h100.rs is not what the measurements give")
