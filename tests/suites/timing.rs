//! `--timing` and `--trace`

mod common;

use std::collections::BTreeMap;
use std::fs;

use common::{Finished, lanescope, read_json, root, run};
use insta::assert_snapshot;
use serde_json::{Value, json};
use tempfile::TempDir;

const TIMING: [&str; 3] = ["--checks", "none", "--timing"];

/// A loop around `body`, whose trips the compiler cannot count. `%at` is the thread's word of the buffer, and `%s` its word of shared memory.
fn kernel(launch: &str, trips: u32, body: &str) -> TempDir {
    let ptx = format!(
        ".version 8.0\n.target sm_90\n.extern .shared .align 128 .b8 tile[];
        .entry k(.param .u64 data) {{
        .reg .pred %p, %q; .reg .b32 %t, %b, %i, %s, %u, %x<8>; .reg .b64 %data, %at, %to, %state;
        ld.param.u64 %data, [data]; mov.u32 %t, %tid.x; mov.u32 %b, %ctaid.x; shr.u32 %i, %t, 16; mov.u32 %x0, %t;
        mad.wide.u32 %at, %t, 4, %data; mov.u32 %s, tile; mad.lo.u32 %s, %t, 4, %s;
        again:
        {body}
        add.u32 %i, %i, 1; setp.lt.u32 %p, %i, {trips}; @%p bra again;
        setp.eq.u32 %p, %x0, 123456789; @%p st.global.u32 [%at], %x0;
        }}"
    );
    let mut keys: toml::Table = "grid = 1\nblock = 32\nshared = 8192".parse().unwrap();
    keys.extend(launch.parse::<toml::Table>().unwrap());
    let rest = "ptx = 'kernel.ptx'\nargs = ['data']\n[buffers]\ndata = { dtype = 'u32', shape = [262144] }";
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("kernel.ptx"), ptx).unwrap();
    fs::write(folder.path().join("launch.toml"), format!("{keys}{rest}")).unwrap();
    folder
}

fn timing(launch: &str, trips: u32, body: &str) -> Value {
    run(kernel(launch, trips, body).path().join("launch.toml"), &TIMING).report["timing"].take()
}

fn total_cycles(launch: &str, trips: u32, body: &str) -> f64 {
    timing(launch, trips, body)["cycles"].as_f64().unwrap()
}

/// The cycles of one more trip.
fn trip(launch: &str, body: &str) -> f64 {
    (total_cycles(launch, 48, body) - total_cycles(launch, 16, body)) / 32.0
}

#[track_caller]
fn assert_near(got: f64, want: f64, tolerance: f64) {
    assert!((got / want - 1.0).abs() <= tolerance, "{got} is not within {tolerance} of {want}");
}

fn worst_stall(timing: &Value) -> &str {
    timing["stalls"][0]["reasons"].as_object().unwrap().iter().max_by_key(|(_, cycles)| cycles.as_u64()).unwrap().0
}

const CHAIN: &str = "fma.rn.f32 %x0, %x0, %x0, %t;";
const MMA: &str =
    "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%x0,%x1,%x2,%x3}, {%t,%t,%t,%t}, {%t,%t}, {%x0,%x1,%x2,%x3};";

#[test]
fn cycles_are_near_those_of_an_h100() {
    let recorded = fs::read_to_string(root().join("tests/data/hardware/cycles.csv")).unwrap();
    let error = |row: &str| {
        let cells: Vec<_> = row.split(',').collect();
        let report = run(root().join("tests/data/fragments/right").join(cells[0]).join("launch.toml"), &TIMING).report;
        let error = (report["timing"]["cycles"].as_f64().unwrap() / cells[1].parse::<f64>().unwrap() - 1.0).abs();
        assert!(error <= 0.4, "{} is off by {error}", cells[0]);
        error
    };
    let mut errors: Vec<_> = recorded.lines().skip(1).map(error).collect();
    errors.sort_by(f64::total_cmp);
    assert!(errors.len() > 50 && errors[errors.len() / 2] <= 0.1, "{errors:?}");
}

#[test]
fn a_chain_is_bound_by_latency_until_warps_fill_the_pipe() {
    let products = MMA.repeat(64);
    assert_near(trip("", &products), 64.0 * 24.0, 0.03);
    assert_near(trip("block = 256", &products), 64.0 * 24.0, 0.03);
    assert_near(trip("block = 1024", &products), 64.0 * 8.0 * 6.0, 0.03);
    let (alone, full) = (timing("", 64, &products), timing("block = 1024", 64, &products));
    assert_eq!((&alone["bound"], worst_stall(&alone)), (&json!("latency"), "mma result"));
    assert_eq!(full["bound"], "tensor");
    // The four youngest warps of each scheduler fill its pipe, so the other four wait for half of the time.
    let waiting = full["stalls"][0]["reasons"]["tensor pipe"].as_f64().unwrap();
    assert_near(waiting, 16.0 * full["cycles"].as_f64().unwrap() / 2.0, 0.1);
}

#[test]
fn a_wide_product_holds_its_scheduler() {
    let step = "mul.wide.u32 %to, %x0, %t; mov.b64 {%x1, %x2}, %to; fma.rn.f32 %x0, %x1, %x2, %x1;";
    let cycles = |more: usize| trip("block = 1024", &format!("{step}{}", CHAIN.repeat(more)).repeat(32));
    // If the product left its scheduler free, two more instructions would fit its interval.
    assert_near(cycles(2) - cycles(0), 32.0 * 8.0 * 2.0, 0.25);
}

#[test]
fn a_barrier_does_not_wait_for_the_passes_of_copies() {
    let addresses = "shr.u32 %u, %t, 1; mad.wide.u32 %to, %u, 512, %data; and.b32 %u, %t, 1;
        mad.wide.u32 %to, %u, 16, %to; mad.lo.u32 %u, %t, 12, %s; setp.eq.u32 %q, %i, 0;";
    let copy = |index| format!("cp.async.cg.shared.global [%u+{}], [%to+{}], 16;", 2048 * index, 32 * index);
    let copies: String = (0..8).map(copy).collect();
    let rest =
        format!("cp.async.commit_group; bar.red.popc.u32 %x0, 0, %q; {} cp.async.wait_group 1;", CHAIN.repeat(256));
    let body = format!("{addresses}{copies}{rest} st.volatile.shared.u32 [%s+16384], %x0;");
    // That is what the microbenchmark `queued-copies-8` takes on an H100.
    assert_near(trip("block = 128\nshared = 32768", &body), 1133.0, 0.08);
}

#[test]
fn loads_wait_behind_a_long_queue_of_their_warps_copies() {
    let addresses = "shr.u32 %u, %t, 2; mad.wide.u32 %to, %u, 1024, %data; mul.lo.u32 %u, %u, 80; and.b32 %x5, %t, 3;
        mad.wide.u32 %to, %x5, 16, %to; mad.lo.u32 %u, %x5, 16, %u; mov.u32 %x6, tile; add.u32 %u, %u, %x6;
        and.b32 %x7, %t, 31; mad.lo.u32 %x6, %x7, 16, %x6;";
    let copy = |index| format!("cp.async.cg.shared.global [%u+{}], [%to+{}], 16;", 8192 * index, 128 * index);
    let load = |index| {
        let load = format!("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {{%x1,%x2,%x3,%x4}}, [%x6+{}];", 512 * index);
        format!("{load} xor.b32 %x0, %x0, %x1;")
    };
    let (copies, loads): (String, String) = ((0..8).map(copy).collect(), (0..16).map(load).collect());
    let body = format!("{addresses}{copies} cp.async.commit_group; {loads} cp.async.wait_group 1; bar.sync 0;");
    // That is what the microbenchmark `copy-before-matrix-80` takes on an H100. The copies alone take 950.
    assert_near(trip("block = 256\nshared = 65536", &body), 1419.0, 0.08);
}

#[test]
fn l1_looks_up_four_lines_at_once_unless_their_banks_conflict() {
    let load = |index| format!("ld.global.u32 %u, [%to+{}]; xor.b32 %x0, %x0, %u;", 128 * index);
    let loads: String = (0..8).map(load).collect();
    // Those are the times of the microbenchmarks `l1-rows-of-4-at-1028` and `l1-rows-of-4`.
    for (pitch, cycles) in [(1028, 8.03), (1152, 32.1)] {
        let address = "and.b32 %u, %t, 31; shr.u32 %x1, %i, 8; add.u32 %u, %u, %x1;";
        let body = format!("{address} mad.wide.u32 %to, %u, {pitch}, %data; {loads}");
        assert_near(trip("block = 512", &body) / 128.0, cycles, 0.05);
    }
}

#[test]
fn half_of_the_multiprocessors_do_not_reach_all_of_l2s_bandwidth() {
    let store = |index| format!("st.global.v4.u32 [%to+{}], {{%i, %i, %i, %i}};", 8192 * index);
    let body = format!("mad.wide.u32 %to, %t, 12, %at; {}", (0..8).map(store).collect::<String>());
    // Those are the times of the microbenchmarks `store-16-on-66` and `store-16-on-132`.
    for (blocks, cycles) in [(66, 22.9), (132, 32.8)] {
        assert_near(trip(&format!("grid = {blocks}\nblock = 512"), &body) / 128.0, cycles, 0.06);
    }
}

#[test]
fn reads_of_the_blocks_index_take_turns_and_those_of_the_threads_do_not() {
    let cycles = |register: &str| {
        let read = |axis| format!("mov.u32 %u, %{register}.{axis}; add.u32 %x0, %x0, %u;");
        total_cycles("grid = 264\nblock = 1024", 1, &(read("y") + &read("z")))
    };
    // In the microbenchmarks `full-block-registers` and `full-thread-registers`, the difference is 231.
    assert!((150.0..320.0).contains(&(cycles("ctaid") - cycles("tid"))), "{} {}", cycles("ctaid"), cycles("tid"));
}

#[test]
fn the_first_wave_runs_in_step_and_so_its_last_block_waits_for_l2_too() {
    let cycles = |body| total_cycles("grid = 1056\nblock = 256", 1, body);
    // The microbenchmark `full-load-8` takes 399 cycles more than `full-parameter-8`. A hit in L1 would take 35.
    let wait = cycles("ld.global.u32 %x0, [%at];") - cycles("cvt.u32.u64 %x0, %at;");
    assert!((200.0..450.0).contains(&wait), "{wait}");
}

#[test]
fn unused_and_repeated_instructions_cost_nothing() {
    let waste = "mul.lo.u32 %x5, %x0, %x0; mov.u32 %x6, %x5; mul.lo.u32 %x7, %x0, %x0;".repeat(20);
    assert_eq!(trip("", &format!("{CHAIN}{waste}")), trip("", CHAIN));
}

#[test]
fn shared_memory_takes_a_cycle_for_each_wavefront() {
    for (stride, wavefronts) in [(4, 2.0), (28, 8.0), (124, 32.0)] {
        let load = format!("and.b32 %u, %t, 31; mad.lo.u32 %u, %u, {stride}, %s;")
            + &"st.volatile.shared.u32 [%u], %i;".repeat(16);
        assert_near(trip("block = 512", &load), 16.0 * 16.0 * wavefronts, 0.05);
    }
}

#[test]
fn the_price_of_a_conflict_is_what_the_swizzle_saves() {
    let [plain, swizzled] = ["launch", "swizzled"]
        .map(|name| run(root().join(format!("scenarios/examples/gemm/{name}.toml")), &["--timing"]).report);
    let timing = &plain["timing"];
    let want = swizzled["timing"]["cycles"].as_f64().unwrap();
    assert_near(timing["cycles_without_conflicts"].as_f64().unwrap(), want, 0.1);
    assert_eq!(timing["conflicts"].as_array().unwrap().len(), plain["findings"].as_array().unwrap().len());
    let worst = timing["conflicts"][0]["cycles_without"].as_u64();
    assert!(timing["cycles_without_conflicts"].as_u64() <= worst && worst < timing["cycles"].as_u64());
    assert_eq!(swizzled["timing"]["cycles_without_conflicts"], swizzled["timing"]["cycles"]);
}

#[test]
fn loads_hit_in_l1_unless_they_pass_it() {
    let chase = |cache| format!("mad.wide.u32 %to, %x0, 4, %at; ld.global.{cache}.u32 %x0, [%to];").repeat(8);
    assert_near(trip("", &chase("ca")) / 8.0, 40.0, 0.1);
    assert_near(trip("", &chase("cg")) / 8.0, 290.0, 0.05);
}

#[test]
fn l1_keeps_what_is_stored() {
    let step = |store: &str| {
        let next = "mad.wide.u32 %at, %x0, 1, %at; add.u64 %at, %at, 4224;";
        trip("", &format!("{store} mad.wide.u32 %to, %x1, 4, %at; ld.global.u32 %x0, [%to]; {next}"))
    };
    let zero = "shr.u32 %x1, %i, 8;";
    // The microbenchmarks `l1-after-store-latency` and `l2-latency` take 54 and 296 cycles.
    assert_near(step(zero) - step(&format!("{zero} st.global.u32 [%at], %x1;")), 242.0, 0.1);
}

#[test]
fn a_zero_in_any_lane_takes_the_slow_path_of_a_division_or_a_root() {
    // Those are what the microbenchmarks `divide-zero-latency` and `root-zero-latency` take more than the usual ones.
    for (operation, cycles) in [("div.rn.f32 %x0, %x1, 0f40400000;", 204.0), ("sqrt.rn.f32 %x0, %x1;", 79.0)] {
        let with_least = |least: u32| {
            let operand = format!("shr.u32 %u, %x0, 31; add.u32 %u, %u, %t; add.u32 %u, %u, {least};");
            trip("", &format!("{operand} cvt.rn.f32.u32 %x1, %u; {operation}"))
        };
        assert_near(with_least(0) - with_least(1), cycles, 0.1);
    }
}

#[test]
fn only_consecutive_blocks_share_their_reads_of_l2() {
    let load =
        |index| format!("ld.global.cg.v4.u32 {{%x1,%x2,%x3,%x4}}, [%to+{}]; xor.b32 %x0, %x0, %x1;", 512 * index);
    let cycles = |tile: &str| {
        let address = "mad.wide.u32 %to, %u, 32768, %data; shr.u32 %u, %t, 5; mad.wide.u32 %to, %u, 1536, %to;
            mad.wide.u32 %to, %t, 16, %to; shr.u32 %u, %i, 8; mad.wide.u32 %to, %u, 16, %to;";
        trip("grid = 132\nblock = 512", &format!("{tile} {address} {}", (0..4).map(load).collect::<String>()))
    };
    // The microbenchmark `boxes-of-column-of-12` takes 2.1 times as long as `boxes-of-row-of-12`.
    assert_near(cycles("rem.u32 %u, %b, 11;") / cycles("div.u32 %u, %b, 12;"), 2.1, 0.25);
}

#[test]
fn a_register_that_is_written_again_after_a_loop_is_free_within_it() {
    let each = |text: &str| (0..40).map(|index| text.replace('#', &index.to_string())).collect::<String>();
    let body = format!(
        ".reg .b32 %a<40>, %c<40>; {} {} setp.eq.u32 %q, %t, 77; @%q bra end;
            inner: {} add.u32 %x1, %x0, %a0; setp.eq.u32 %q, %x1, 123456789; @%q bra inner; {} end: {}",
        each("mad.lo.u32 %a#, %i, #, %t;"),
        each("mov.u32 %c#, %t;"),
        each("mul.lo.u32 %a#, %a#, %a#;"),
        each("add.u32 %c#, %a#, %t;"),
        each("st.global.u32 [%at+#00], %c#;"),
    );
    let registers = timing("", 1, &body)["registers"].as_u64().unwrap();
    assert!((40..64).contains(&registers), "{registers}");
}

#[test]
fn uncoalesced_accesses_are_listed_with_their_sectors() {
    let body = "mad.wide.u32 %to, %t, 64, %data;\nst.global.u32 [%to], %i;\nst.global.u32 [%at+4096], %i;";
    let listed = timing("", 10, body)["uncoalesced"].take();
    let want = json!([{"op": "st", "ptx_lines": [10], "requests": 10, "sectors": 320, "ideal": 40,
        "locations": [{"ptx_line": 10, "inlined": false}]}]);
    assert_eq!(listed, want);
}

#[test]
fn groups_in_flight_hide_the_latency_of_copies() {
    let stage = |groups| {
        let addresses = "mad.wide.u32 %to, %t, 12, %at; mad.lo.u32 %u, %t, 12, %s;";
        format!(
            "{addresses} cp.async.cg.shared.global [%u], [%to], 16; cp.async.commit_group; cp.async.wait_group {groups};"
        )
    };
    assert_eq!(worst_stall(&timing("", 16, &stage(0))), "cp.async");
    assert_near(trip("", &stage(0)) / trip("", &stage(3)), 4.0, 0.1);
}

#[test]
fn a_barrier_makes_warps_take_turns() {
    let work = CHAIN.repeat(100);
    let turns = |between: &str| {
        let half = |test, label| format!("setp.{test}.u32 %q, %t, 32; @%q bra {label}; {work} {label}: {between}");
        trip("block = 64", &(half("lt", "first") + &half("ge", "second")))
    };
    assert_near(turns("bar.sync 0;") / turns(""), 2.0, 0.1);
}

#[test]
fn an_mbarrier_makes_a_warp_wait_for_another() {
    let body = format!(
        "setp.eq.u32 %q, %t, 0; @%q mbarrier.init.shared.b64 [tile], 64; bar.sync 0;
        setp.lt.u32 %q, %t, 32; @%q bra arrive; {} arrive: mbarrier.arrive.shared.b64 %state, [tile];
        wait: mbarrier.try_wait.shared.b64 %p, [tile], %state; @!%p bra wait;
        @!%q bra end; {0} end:",
        CHAIN.repeat(500)
    );
    assert_near(total_cycles("block = 64", 1, &body), 2.0 * 500.0 * 4.1 + 400.0, 0.1);
}

#[test]
fn the_rtx_4090_has_its_published_dense_rates() {
    const CYCLES_OF_ALL_MULTIPROCESSORS: f64 = 128.0 * 2.52e9;
    let mma =
        |form: &str, sums: &str| format!("mma.sync.aligned.{form} {{{sums}}}, {{%t,%t,%t,%t}}, {{%t,%t}}, {{{sums}}};");
    for (instruction, multiplications, rate) in [
        (MMA.into(), 16 * 8 * 16, 165e12),
        (mma("m16n8k16.row.col.f16.f16.f16.f16", "%x0,%x1"), 16 * 8 * 16, 330e12),
        (mma("m16n8k32.row.col.s32.s8.s8.s32", "%x0,%x1,%x2,%x3"), 16 * 8 * 32, 661e12),
        (mma("m16n8k64.row.col.s32.s4.s4.s32", "%x0,%x1,%x2,%x3"), 16 * 8 * 64, 1321e12),
        ("fma.rn.f16x2 %x0, %x0, %x0, %t;".into(), 32 * 2, 83e12),
    ] {
        let cycles = |trips| {
            let folder = kernel("block = 1024", trips, &instruction.repeat(64));
            let flags = [&TIMING[..], &["--arch", "sm_89"]].concat();
            run(folder.path().join("launch.toml"), &flags).report["timing"]["cycles"].as_f64().unwrap()
        };
        let operations = f64::from(2 * multiplications * 64 * 32 * 4);
        assert_near(operations / (cycles(6) - cycles(2)) * CYCLES_OF_ALL_MULTIPROCESSORS, rate, 0.05);
    }
}

#[test]
fn blocks_beyond_the_occupancy_come_in_waves() {
    let of = |launch: &str| timing(launch, 20, &CHAIN.repeat(100));
    let (one, three) = (of("grid = 132\nshared = 200000"), of("grid = 265\nshared = 200000"));
    assert_eq!((&three["resident_blocks"], &three["occupancy_limit"]), (&json!(1), &json!("shared memory")));
    assert_near(three["cycles"].as_f64().unwrap(), 3.0 * one["cycles"].as_f64().unwrap(), 0.03);
    assert_near(of("grid = 265")["cycles"].as_f64().unwrap(), one["cycles"].as_f64().unwrap(), 0.03);

    let given = timing("block = 256\nregisters = 130", 1, CHAIN);
    assert_eq!(
        [&given["registers"], &given["resident_blocks"], &given["occupancy_limit"]],
        [&json!(130), &json!(1), &json!("registers")]
    );
    let Finished { status, text } =
        lanescope(kernel("block = 1024\nregisters = 65", 1, "").path(), &["run", "launch.toml"]);
    assert!(status == 2 && text.contains("can have from 1 to 64"), "{text}");
}

#[test]
fn the_longest_block_counts_wherever_it_is() {
    let body = format!("setp.ne.u32 %q, %b, 77; @%q bra skip; {} skip:", CHAIN.repeat(100));
    let uneven = timing("grid = 100", 20, &body);
    assert_eq!(uneven["sampled_blocks"], json!([77]));
    assert_near(uneven["cycles"].as_f64().unwrap(), 20.0 * 100.0 * 4.1 + 1000.0, 0.1);
}

#[test]
fn long_work_is_extrapolated_and_says_so() {
    let body = format!("{} bar.sync 0;", CHAIN.repeat(100));
    let report = run(kernel("block = 64", 30_000, &body).path().join("launch.toml"), &TIMING).report;
    assert_near(report["timing"]["cycles"].as_f64().unwrap(), 30_000.0 * trip("block = 64", &body), 0.01);
    assert!(report["notes"].to_string().contains("extrapolated"), "{}", report["notes"]);
}

#[test]
fn a_run_that_stops_early_is_not_timed() {
    let report = run(kernel("", 1, "trap;").path().join("launch.toml"), &TIMING).report;
    assert!(report.get("timing").is_none() && report["notes"].to_string().contains("not timed"));
}

#[test]
fn the_text_says_what_bounds_the_kernel() {
    assert_snapshot!(
        lanescope(&root().join("scenarios/examples/gemm"), &["run", "launch.toml", "--checks", "none", "--timing"])
            .text
    );
}

#[test]
fn a_sweep_is_ranked_by_cycles() {
    let sweep = "scenario gemm --m 128 --n 128 --smem plain,swizzled --stages 1,2 --timing";
    assert_snapshot!(lanescope(root(), &sweep.split(' ').collect::<Vec<_>>()).text);
}

#[test]
fn the_trace_has_warps_pipes_and_copies() {
    let folder = TempDir::new().unwrap();
    let arguments = "scenario gemm --trace trace.json --json report.json";
    assert_eq!(lanescope(folder.path(), &arguments.split(' ').collect::<Vec<_>>()).status, 0);
    let trace = read_json(&folder.path().join("trace.json"));
    let timing = read_json(&folder.path().join("report.json"))["timing"].take();
    let phase =
        |phase: &'static str| trace["traceEvents"].as_array().unwrap().iter().filter(move |event| event["ph"] == phase);
    let cycles = |time: &Value| (time.as_f64().unwrap() * 1e3).round();

    let mut ends = BTreeMap::new();
    for span in phase("X") {
        let before = ends.insert(span["tid"].as_u64(), cycles(&span["ts"]) + cycles(&span["dur"]));
        assert!(before.unwrap_or(0.0) <= cycles(&span["ts"]), "{span} overlaps the span before it");
    }
    assert_eq!(ends.len(), 4);
    assert_near(ends.into_values().fold(0.0, f64::max), timing["cycles"].as_f64().unwrap(), 0.1);
    // Each of 4 warps copies 4 tiles.
    assert!(
        phase("b").count() == 16
            && phase("b").zip(phase("e")).all(|(b, e)| cycles(&e["ts"]) - cycles(&b["ts"]) > 280.0)
    );

    let tensor: Vec<_> = phase("C").filter(|it| it["name"] == "tensor").collect();
    let busy =
        tensor.iter().map(|it| it["args"]["percent"].as_f64().unwrap() / 100.0).sum::<f64>() * cycles(&tensor[1]["ts"]);
    assert_near(busy, (128 * 128 * 256 / (16 * 8 * 16)) as f64 * 6.0 / 4.0, 0.02);
}

#[test]
fn a_chain_of_blocks_takes_a_hop_for_each() {
    let chain = "setp.eq.u32 %q, %b, 0; mad.wide.u32 %to, %b, 128, %data; @%q bra go;
        poll: ld.acquire.gpu.global.u32 %u, [%to]; setp.eq.u32 %q, %u, 0; @%q bra poll;
        go: st.relaxed.gpu.global.u32 [%to+128], 1;";
    let cycles = |blocks| total_cycles(&format!("grid = {blocks}"), 1, chain);
    // An H100 takes 460 to 670 cycles for a hop.
    assert_near((cycles(24) - cycles(8)) / 16.0, 565.0, 0.15);
}

#[test]
fn a_barrier_of_the_grid_takes_as_long_for_many_blocks_as_for_few() {
    let barrier = "setp.eq.u32 %q, %t, 0; @%q red.global.add.u32 [%data], 1; mov.u32 %x1, %nctaid.x;
        mad.lo.u32 %x1, %i, %x1, %x1;
        poll: ld.acquire.gpu.global.u32 %u, [%data]; setp.lt.u32 %q, %u, %x1; @%q bra poll;";
    assert_near(trip("grid = 64", barrier), trip("grid = 4", barrier), 0.15);
    assert_near(trip("grid = 4", barrier), 565.0, 0.15);
}

#[test]
fn a_later_block_finds_in_l1_what_an_earlier_one_has_loaded() {
    let chase = "mad.lo.u32 %u, %i, 32, %x0; mad.wide.u32 %to, %u, 4, %at; ld.global.u32 %x0, [%to];";
    let cycles = |waves: u32| total_cycles(&format!("grid = {}\nshared = 150000", 132 * waves), 64, chase);
    assert!(cycles(2) - cycles(1) < cycles(1) / 3.0, "{} and {}", cycles(1), cycles(2));
}

#[test]
fn short_blocks_come_no_faster_than_they_are_dispatched() {
    let cycles = |waves: u32| total_cycles(&format!("grid = {}\nblock = 256", 132 * waves), 1, &CHAIN.repeat(60));
    assert_near((cycles(48) - cycles(16)) / 32.0, 148.0, 0.05);
}

#[test]
fn the_loads_of_a_short_counted_loop_overlap_unless_a_pragma_keeps_it_rolled() {
    let load = "mad.wide.u32 %to, %i, 128, %at; ld.global.u32 %u, [%to]; add.u32 %x0, %x0, %u;";
    assert_near(trip("", &format!(".pragma \"nounroll\"; {load}")) / trip("", load), 3.5, 0.15);
}

#[test]
fn a_loop_with_few_constant_trips_has_all_of_its_loads_in_flight() {
    let cycles = |start: &str| {
        let start = format!("{start} mad.wide.u32 %state, %i, 2048, %at;");
        let load = "mad.wide.u32 %to, %x1, 128, %state; ld.global.u32 %u, [%to]; add.u32 %x0, %x0, %u;";
        trip("", &format!("{start} inner: {load} add.u32 %x1, %x1, 1; setp.lt.u32 %q, %x1, 12; @%q bra inner;"))
    };
    // Three batches of four loads wait for L2 twice more than one batch of twelve.
    assert_near(cycles("shr.u32 %x1, %t, 16;") - cycles("mov.u32 %x1, 0;"), 2.0 * 281.0, 0.2);
}

#[test]
fn three_registers_take_longer_to_read_than_two() {
    let cycles = |instruction: &str| {
        let factors: String = (0..12).map(|index| format!("shr.u32 %f{index}, %i, {index};")).collect();
        let step = |i: usize| {
            let factors = [i % 7, 7 + i % 5].map(|index| format!("%f{index}"));
            instruction.replace('X', &format!("%x{}", i % 8)).replace('A', &factors[0]).replace('B', &factors[1])
        };
        let total: String = (1..8).map(|index| format!("xor.b32 %x0, %x0, %x{index};")).collect();
        let steps: String = (0..512).map(step).collect();
        trip("block = 512", &format!(".reg .b32 %f<12>; {factors} {steps} {total}"))
    };
    // An H100 takes 1.56 times as long.
    assert_near(cycles("fma.rn.f32 X, A, B, X;") / cycles("mul.rn.f32 X, A, X;"), 1.56, 0.1);
}

#[test]
fn an_instruction_has_room_for_one_immediate_operand() {
    let instructions = |other: &str| {
        let body = format!(".pragma \"nounroll\"; and.b32 %u, %x0, 15; or.b32 %x0, %u, {other};");
        timing("", 100, &body)["instructions"].as_u64().unwrap()
    };
    assert_eq!(instructions("0x6400") - instructions("%t"), 100);
}

#[test]
fn a_lock_takes_as_long_whether_its_spin_is_unrolled_or_not() {
    for attempt in ["atom.global.cas.b32 %u, [%data], 0, 1;", "atom.global.exch.b32 %u, [%data], 1;"] {
        let cycles = |copies| {
            let tries = format!("{attempt} setp.eq.u32 %q, %u, 0; @%q bra held;").repeat(copies);
            let body = format!("lock: {tries} bra lock; held: membar.gl; st.volatile.global.u32 [%data], 0;");
            total_cycles("grid = 12\nblock = 1", 1, &body)
        };
        // Each holder takes an atomic, a fence and a signal.
        assert_near(cycles(1), 12.0 * (394.0 + 669.0 + 225.0), 0.15);
        // The jump past the other tries misses the instruction cache.
        assert_near(cycles(32), cycles(1) + 12.0 * 80.0, 0.02);
    }
}

#[test]
fn a_place_stays_empty_between_two_blocks_but_an_empty_multiprocessor_is_not_active() {
    // Every other block of the first wave is short, so that the two places of a multiprocessor are never empty together.
    let body = format!("{0} setp.lt.u32 %q, %b, 132; @%q bra skip; {0} skip:", CHAIN.repeat(200));
    let each = |shared: u32| {
        let cycles = |waves: u32| total_cycles(&format!("grid = {}\nshared = {shared}", 132 * waves), 1, &body);
        (cycles(32) - cycles(8)) / 24.0
    };
    assert_near(2.0 * each(100_000) - each(200_000), 202.0, 0.15);
}

#[test]
fn atomics_on_one_word_take_longer_if_their_results_are_used() {
    let each = |rest: &str| {
        let body =
            format!("and.b32 %u, %t, 31; setp.eq.u32 %q, %u, 0; @%q atom.global.add.u32 %x1, [%data], %t; {rest}");
        trip("grid = 132\nblock = 1024", &body) / (132.0 * 32.0)
    };
    assert_near(each("@%q add.u32 %x0, %x0, %x1;"), 1.46, 0.05);
    assert!(each("") < 1.1);
}

#[test]
fn the_halves_of_a_register_are_two_values() {
    let work = |half: &str| {
        format!("cvt.f32.f16 %x1, {half}; {} add.f32 %x2, %x2, %x1;", "ex2.approx.ftz.f32 %x1, %x1;".repeat(8))
    };
    let instructions = |second: &str| {
        let body = format!(
            "{{ .reg .b16 low, high; mov.b32 {{low, high}}, %x0; mov.u32 %x2, 0; {} {} mov.u32 %x0, %x2; }}",
            work("low"),
            work(second)
        );
        timing("", 1, &body)["instructions"].as_u64().unwrap()
    };
    assert_eq!(instructions("high") - instructions("low"), 9);
}
