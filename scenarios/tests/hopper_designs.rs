//! Hopper's forms, int4 weights, and attention's grouped heads, ragged lengths and windows.

mod common;

use common::{assert_one_wrong_element_is_noticed, kinds, run, with};
use lanescope_scenarios::Design;
use lanescope_sim::{Gpu, Kind, Options, Severity};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

/// A design from its command, as in `gemm m=64`.
fn design(command: &str) -> Design {
    let (kind, settings) = command.split_once(' ').unwrap_or((command, ""));
    let design = match kind {
        "gemm" => Design::gemm(),
        "int4-gemm" => Design::int4_gemm(),
        _ => Design::flash_attention(),
    };
    with(design, settings)
}

/// The design that a refusal offers.
fn nearest(refused: Design, why: &str) -> Option<Design> {
    let flags = why.split_once("the nearest that works is `--")?.1.trim_end_matches('`');
    Some(with(refused, &flags.replace(' ', "=").replace("=--", " ")))
}

struct RandomCommands(Xoshiro256PlusPlus);

impl RandomCommands {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.0.random_range(0..choices.len())]
    }

    fn multiple(&mut self, unit: i64, most: i64) -> i64 {
        unit * self.0.random_range(1..=most / unit)
    }

    fn gemm(&mut self) -> String {
        let (dtype, step) =
            self.pick(&[("f16", 16), ("bf16", 16), ("tf32", 8), ("int8", 32), ("e4m3", 32), ("e5m2", 32)]);
        let [a, b] = ["m", "n"].map(|axis| if step == 16 { self.pick(&["k", axis]) } else { "k" });
        let m = self.multiple(if a == "k" { 1 } else { 8 }, 300);
        let n = self.multiple(if b == "k" { 1 } else { 8 }, 200);
        let k = self.multiple(step / 2, 12 * step);
        let (rows, warps) = self.pick(&[(64, 4), (64, 4), (128, 8), (128, 4), (192, 12), (256, 8), (256, 16)]);
        let columns = self.pick(&[8, 16, 24, 32, 48, 64, 96, 128, 256]);
        let depth = step * self.pick(&[1, 2, 3, 4, 8]);
        let cluster = self.pick(&["none", "none", "2x1", "1x2", "2x2", "4x1", "3x1"]);
        let persistent = self.pick(&["none", "1", "4", "5", "132"]);
        let block = if dtype.starts_with('e') { self.pick(&["none", "32", "64", "128"]) } else { "none" };
        format!(
            "gemm form=hopper m={m} n={n} k={k} dtype={dtype} a-major={a} b-major={b} tile={rows}x{columns}x{depth} \
             warps={warps} cluster={cluster} persistent={persistent} scale-block={block}"
        )
    }

    fn int4_gemm(&mut self) -> String {
        let [m, n, k] = [(1, 80), (1, 150), (32, 400)].map(|(unit, most)| self.multiple(unit, most));
        let [warps_m, warps_n] = [(); 2].map(|()| self.pick(&[1, 2, 3]));
        let [rows, columns, depth] = [16 * warps_m, 8 * warps_n, 64].map(|unit| unit * self.pick(&[1, 2, 3]));
        let group = self.pick(&[32, 64, 96, 128, 1024]);
        let dtype = self.pick(&["f16", "bf16"]);
        format!(
            "int4-gemm m={m} n={n} k={k} group={group} dtype={dtype} tile={rows}x{columns}x{depth} warps={warps_m}x{warps_n}"
        )
    }

    fn attention(&mut self, form: &str) -> String {
        let (queries, warps, overlap) = match form {
            "hopper" => self.pick(&[
                (64, 4, "none"),
                (128, 8, "none"),
                (128, 8, "pingpong"),
                (128, 4, "none"),
                (192, 12, "pingpong"),
            ]),
            _ => self.pick(&[(16, 1, "none"), (32, 1, "none"), (48, 3, "none"), (64, 4, "none")]),
        };
        let keys = self.pick(&[16, 32, 48, 64, 128]);
        let lengths: Vec<_> = (0..self.pick(&[1, 1, 2, 3])).map(|_| self.multiple(1, 160).to_string()).collect();
        let name = if lengths.len() == 1 { self.pick(&["seq", "seq", "lengths"]) } else { "lengths" };
        let (heads, key_heads) = self.pick(&[(1, 1), (2, 1), (2, 2), (4, 2), (3, 1)]);
        let window = self.pick(&["none", "none", "1", "7", "32", "65", "1000"]);
        let causal = self.pick(&[true, false]);
        let dtype = self.pick(&["f16", "bf16"]);
        let d = self.pick(&[16, 32, 48, 64, 128]);
        format!(
            "flash-attention form={form} {name}={} heads={heads} kv-heads={key_heads} head-dim={d} causal={causal} \
             window={window} dtype={dtype} tile={queries}x{keys} warps={warps} overlap={overlap}",
            lengths.join("+")
        )
    }

    fn command(&mut self, round: u64) -> String {
        let problem = match round % 5 {
            0 | 1 => self.gemm(),
            2 => self.int4_gemm(),
            3 => self.attention("hopper"),
            _ => self.attention("ampere"),
        };
        let smem = self.pick(&["swizzled", "swizzled", "swizzled", "64B", "32B", "16B"]);
        format!("{problem} smem={smem} stages={} seed={}", self.pick(&[1, 2, 3, 4, 5]), self.0.random::<u32>())
    }
}

#[test]
fn random_configurations_are_right_or_are_refused_with_one_that_is() {
    let rounds = std::env::var("LANESCOPE_FUZZ_ROUNDS").map_or(25, |rounds| rounds.parse().unwrap());
    let mut random = RandomCommands(Xoshiro256PlusPlus::seed_from_u64(9));
    let mut refused = 0;
    let mut failures = Vec::new();
    for round in 0..rounds {
        let mut command = random.command(round);
        let scenario = match design(&command).build_for(&Gpu::SM_90) {
            Ok(scenario) => scenario,
            Err(why) => {
                refused += 1;
                let offered = nearest(design(&command), &why.to_string());
                command += &format!(" ({why})");
                let Some(offered) = offered else {
                    failures.push(command);
                    continue;
                };
                offered.build_for(&Gpu::SM_90).unwrap()
            }
        };
        match scenario.run(&Gpu::SM_90, &Options::default()) {
            Ok(report) => {
                let counts = |severity| severity == Severity::Error || command.contains("smem=swizzled");
                let finding = report.findings.iter().find(|finding| counts(finding.severity));
                failures.extend(finding.map(|finding| format!("{command}: {}", finding.message)));
                assert!(report.notes.iter().any(|note| note.contains("the f64 reference")) || report.has_errors());
            }
            Err(why) => failures.push(format!("{command}: {why}")),
        }
    }
    println!("{rounds} configurations, {refused} refused, {} wrong", failures.len());
    assert!(failures.is_empty(), "\n{}", failures.join("\n"));
    assert!(refused < rounds / 2);
}

#[test]
fn narrow_matrices_and_a_diagonal_mask_raise_no_alarm() {
    for command in [
        "gemm m=38 n=12 k=88",
        "gemm form=hopper m=38 n=12 k=88 tile=64x48x16",
        "gemm form=hopper m=59 n=86 k=12 dtype=tf32 tile=64x48x16",
        "int4-gemm m=32 n=9 k=192",
        "flash-attention seq=24 heads=1 window=1",
    ] {
        let report = run(&design(command));
        assert!(!report.has_errors(), "{command}: {:#?}", report.findings);
    }
}

#[test]
fn each_fault_gives_one_finding_of_its_kind() {
    let mut failures = Vec::new();
    for command in [
        "gemm form=hopper m=128 n=64 k=128 tile=64x32x32 stages=2 cluster=2x2",
        "gemm form=hopper m=64 n=64 k=192 tile=64x64x64 stages=2 dtype=e4m3 scale-block=64",
        "flash-attention form=hopper seq=128 heads=1 head-dim=32 tile=128x32 window=40",
        "flash-attention lengths=70+20 heads=1 head-dim=32 tile=32x32 warps=2 window=20 causal=true",
        "flash-attention form=hopper lengths=70+20 heads=1 head-dim=32 tile=64x32",
        "int4-gemm m=16 n=64 k=256 tile=16x64x64 group=64 warps=1x2",
    ] {
        assert_eq!(kinds(&run(&design(command))), []);
        for fault in design(command).faults() {
            let faulty = design(command).with("fault", fault.name).unwrap();
            let report = run(&faulty);
            let sources = faulty.build().unwrap().sources();
            for place in report.findings.iter().flat_map(|finding| &finding.locations) {
                assert!(sources.iter().any(|(path, _)| place.file == Some(path.replace('\\', "/"))), "{place:?}");
            }
            let mut found = kinds(&report);
            found.retain(|kind| ![Kind::Mismatch, Kind::BankConflict].contains(kind));
            if found != [fault.kind] {
                failures.push(format!("{command} fault={}: {found:?}", fault.name));
            }
            let upsets_barriers = [Kind::AsyncHazard, Kind::Race, Kind::Deadlock].contains(&fault.kind);
            assert_eq!(faulty.build().unwrap().may_hang(), command.contains("hopper") && upsets_barriers);
        }
    }
    assert!(failures.is_empty(), "\n{}", failures.join("\n"));
}

#[test]
fn the_bounds_notice_one_wrong_element() {
    for (command, output, error) in [
        ("gemm form=hopper m=64 n=32 k=512 tile=64x32x128 dtype=e4m3 scale-block=128", "C", 3.0),
        ("gemm form=hopper m=64 n=32 k=512 tile=64x32x128 dtype=e5m2", "C", 3.0),
        ("int4-gemm m=16 n=32 tile=16x32x64", "C", 0.05),
        ("flash-attention form=hopper lengths=30+50 window=9 kv-heads=1", "O", 0.01),
    ] {
        assert_one_wrong_element_is_noticed(&design(command), output, error);
    }
}

#[test]
fn a_refusal_has_its_reason_and_the_nearest_settings_that_work() {
    let mut failures = Vec::new();
    for (command, reason, flags) in [
        ("gemm form=hopper tile=128x256x64 stages=6", "too much shared memory", "--stages 4"),
        ("gemm stages=8", "too much shared memory", "--stages 7"),
        ("gemm stages=7 smem=padded", "too much shared memory", "--stages 6"),
        ("gemm form=hopper tile=256x256x64", "take 256 of a consumer's 240 registers", "--tile 128x256x64"),
        ("gemm form=hopper tile=128x256x64 warps=4", "registers", "--warps 8x1x1"),
        ("gemm form=hopper tile=192x256x64", "hold a wgmma of 192 in N", "--tile 192x192x64"),
        ("gemm form=hopper tile=64x512x16", "a wgmma has at most 256", "--tile 64x256x16"),
        ("gemm form=hopper tile=100x128x64", "a tile has 100 in M", "--tile 128x128x64"),
        ("gemm form=hopper k=77", "a tensor map needs a multiple of 16 bytes", "--k 80"),
        ("gemm form=hopper k=77 stages=9 warps=2x2", "a tensor map needs", "--k 80 --warps 4x1x1 --stages 7"),
        ("gemm form=hopper smem=plain", "no descriptor has the layout", "--smem swizzled"),
        ("gemm form=hopper smem=padded", "a box of `sA` starts at no multiple of 128 bytes", "--smem swizzled"),
        ("gemm form=hopper smem=Sw<3,2,3>", "Hopper's swizzles are Sw<1,3,3> to Sw<3,3,3>", "--smem swizzled"),
        ("gemm form=hopper dtype=e4m3 b-major=n", "transposes only f16 and bf16", "--b-major k"),
        ("gemm form=hopper scale-block=128", "block scales go with fp8", "--dtype e4m3"),
        ("gemm form=hopper dtype=e4m3 scale-block=32", "would cross the end of a block", "--tile 128x128x32"),
        ("gemm form=hopper cluster=4x4", "at most 8 blocks", "--cluster 2x4"),
        ("gemm cluster=2", "only Hopper's form has `cluster`", "--form hopper"),
        ("gemm fault=early-release", "no place for the fault", "--form hopper"),
        ("gemm warps=1x1", "the accumulators alone", "--warps 4x1x1"),
        ("flash-attention heads=8 kv-heads=3", "cannot share 3 heads", "--kv-heads 2"),
        ("flash-attention lengths=10+20 seq=64", "the lengths add up to 30", "--seq 30"),
        ("flash-attention form=hopper head-dim=72", "a tile has 72 in K", "--head-dim 80"),
        ("flash-attention form=hopper head-dim=256 tile=128x128", "registers", "--tile 128x64"),
        ("int4-gemm k=100", "packed in chunks of 32", "--k 96"),
    ] {
        let why = design(command).build_for(&Gpu::SM_90).unwrap_err().to_string();
        if !why.contains(reason) || !why.ends_with(&format!("; the nearest that works is `{flags}`")) {
            failures.push(format!("{command}: {why}"));
        }
    }
    assert!(failures.is_empty(), "\n{}", failures.join("\n"));
    let far = design("gemm tile=1024x1024x1024 stages=16");
    let why = far.build_for(&Gpu::SM_90).unwrap_err().to_string();
    assert!(nearest(far, &why).is_some_and(|offered| offered.build_for(&Gpu::SM_90).is_ok()), "{why}");
    let why = design("gemm form=hopper").build_for(&Gpu::SM_80).unwrap_err().to_string();
    assert!(why.ends_with("not on sm_80; the nearest that works is `--form ampere`"), "{why}");
}

#[test]
fn huge_settings_are_refused_or_built() {
    for command in
        ["gemm form=hopper dtype=e4m3", "int4-gemm", "flash-attention window=9", "flash-attention form=hopper"]
    {
        for name in design(command).settings().into_iter().map(|setting| setting.name) {
            let huge = i64::MAX;
            for value in
                [format!("{huge}"), format!("{huge}x{huge}"), format!("64x64x{huge}"), format!("64x{}", huge - 63)]
            {
                let Ok(design) = design(command).with(name, &value) else { continue };
                let is_harmless = ["seed", "window", "persistent", "group"].contains(&name);
                assert!(design.build().is_err() || is_harmless, "{command} {name}={value}");
            }
        }
    }
}

#[test]
fn the_order_of_settings_does_not_matter() {
    assert_eq!(design("gemm form=hopper stages=2 tile=64x64x64"), design("gemm tile=64x64x64 stages=2 form=hopper"));
    assert_eq!(design("gemm form=hopper form=ampere"), Design::gemm());
    assert_eq!(design("flash-attention form=hopper lengths=5+6 lengths=none form=ampere"), Design::flash_attention());
}
