//! Random configurations of the GEMM and attention in Ampere's form, their faults, and what is refused.

mod common;

use common::{assert_one_wrong_element_is_noticed, kinds, run, with};
use lanescope_scenarios::Design;
use lanescope_sim::{Checks, Gpu, Kind, Options, Severity};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

struct RandomSettings(Xoshiro256PlusPlus);

impl RandomSettings {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.0.random_range(0..choices.len())]
    }

    /// An extent of a matrix, which is small, aligned or ragged.
    fn extent(&mut self) -> i64 {
        let (unit, most) = self.pick(&[(1, 4), (1, 150), (2, 70), (8, 20), (32, 5)]);
        unit * self.0.random_range(1..=most)
    }

    fn common(&mut self) -> String {
        let smem = self.pick(&["swizzled", "swizzled", "swizzled", "plain", "padded", "Sw<2,4,3>", "(8,16):(16,1)"]);
        format!("smem={smem} stages={} seed={}", self.pick(&[1, 2, 3, 4]), self.0.random::<u32>())
    }

    fn gemm(&mut self) -> String {
        let (dtype, step) =
            self.pick(&[("f16", 16), ("bf16", 16), ("tf32", 8), ("int8", 32), ("e4m3", 32), ("e5m2", 32)]);
        let [warps_m, warps_n] = [(); 2].map(|()| self.pick(&[1, 2, 2, 3]));
        let [m, n, k] = [16 * warps_m, 8 * warps_n, step].map(|unit| unit * self.pick(&[1, 2, 2, 3, 4]));
        let [rows, columns, depth] = [(); 3].map(|()| self.extent());
        let a = self.pick(&["k", "m"]);
        let b = self.pick(&["k", "n"]);
        let common = self.common();
        format!(
            "m={rows} n={columns} k={depth} dtype={dtype} a-major={a} b-major={b} tile={m}x{n}x{k} \
             warps={warps_m}x{warps_n} {common}"
        )
    }

    fn attention(&mut self) -> String {
        let dtype = self.pick(&["f16", "bf16"]);
        let warps = self.pick(&[1, 2, 3, 4]);
        let d = self.pick(&[16, 48, 64, 64, 128]);
        let queries = 16 * warps * self.pick(&[1, 1, 2]);
        let keys = 16 * self.pick(&[1, 2, 3, 4]);
        let seq = self.extent();
        let heads = self.pick(&[1, 2]);
        let causal = self.pick(&[true, false]);
        let common = self.common();
        format!(
            "seq={seq} heads={heads} head-dim={d} causal={causal} dtype={dtype} tile={queries}x{keys} \
             warps={warps} {common}"
        )
    }
}

#[test]
fn random_configurations_are_right_and_the_swizzled_ones_have_no_conflicts() {
    let rounds = std::env::var("LANESCOPE_FUZZ_ROUNDS").map_or(120, |rounds| rounds.parse().unwrap());
    let mut random = RandomSettings(Xoshiro256PlusPlus::seed_from_u64(6));
    let mut ran = 0;
    let mut failures = Vec::new();
    for round in 0..rounds {
        let (design, settings) = if round % 3 == 0 {
            (Design::flash_attention(), random.attention())
        } else {
            (Design::gemm(), random.gemm())
        };
        let scenario = match with(design, &settings).build() {
            Ok(scenario) => scenario,
            Err(why)
                if ["chunks of 16", "does not divide a tile"].iter().any(|reason| why.to_string().contains(reason)) =>
            {
                continue;
            }
            Err(why) => panic!("{settings}: {why}"),
        };
        let report = scenario.run(&Gpu::SM_90, &Options::default()).unwrap();
        let counts = |severity| severity == Severity::Error || settings.contains("swizzled");
        let findings = report.findings.iter().filter(|finding| counts(finding.severity));
        failures.extend(findings.map(|finding| format!("{settings}: {}", finding.message)));
        assert!(report.notes.iter().any(|note| note.contains("the f64 reference")) || report.has_errors());
        ran += 1;
    }
    assert_eq!(failures, Vec::<String>::new(), "\n{}", failures.join("\n"));
    assert!(ran > rounds * 3 / 4);
}

#[test]
fn the_defaults_are_those_of_cute_s_examples() {
    let [gemm, attention] = [Design::gemm(), Design::flash_attention()].map(|design| design.build().unwrap());
    assert!(gemm.program().ptx.contains("sA: f16 at smem+0, Sw<3,3,3> o 0 o ((8,16),(64,1),2)"));
    assert!(attention.program().ptx.contains("sV: f16 at smem+24576, Sw<3,3,3> o 0 o ((8,8),(64,1),2)"));
    for scenario in [gemm, attention] {
        assert_eq!(scenario.program().threads, 128);
        let report = scenario.run(&Gpu::SM_90, &Options::default()).unwrap();
        assert_eq!(kinds(&report), []);
        assert_eq!(report.operands.unwrap().unchecked, []);
    }
}

#[test]
fn a_plain_layout_conflicts_and_its_advice_can_be_pasted() {
    for design in [with(Design::gemm(), "m=128 n=128 k=64 b-major=k"), with(Design::flash_attention(), "seq=64")] {
        let report = run(&with(design.clone(), "smem=plain"));
        assert!(!report.findings.is_empty() && kinds(&report).iter().all(|&kind| kind == Kind::BankConflict));
        let swizzle = report.advice[0].remedies.iter().find(|remedy| remedy.kind == "swizzle").unwrap();
        assert_eq!(kinds(&run(&design.with("smem", &swizzle.change).unwrap())), []);
    }
}

#[test]
fn each_fault_gives_its_finding_at_a_line_of_the_scenario() {
    let gemms = ["m=128 n=128 k=128", "m=70 n=88 k=200 dtype=bf16 a-major=m tile=64x64x32 stages=3"];
    let attentions = ["seq=128 heads=1", "seq=100 heads=1 causal=true dtype=bf16 head-dim=128 stages=1"];
    let designs = gemms.map(|settings| with(Design::gemm(), settings)).into_iter();
    for design in designs.chain(attentions.map(|settings| with(Design::flash_attention(), settings))) {
        for fault in design.faults() {
            let scenario = design.clone().with("fault", fault.name).unwrap().build().unwrap();
            let report = scenario.run(&Gpu::SM_90, &Options::default()).unwrap();
            let finding = report.findings.iter().find(|finding| finding.severity == Severity::Error).unwrap();
            assert_eq!(finding.kind, fault.kind, "{}", fault.name);
            assert!(fault.kind == Kind::WrongFragment || !kinds(&report).contains(&Kind::WrongFragment));
            let (path, source) = scenario.sources()[0];
            let place = &finding.locations[0];
            assert_eq!(place.file.as_deref(), Some(&path.replace('\\', "/")[..]));
            let line = source.lines().nth(place.line.unwrap() as usize - 1).unwrap();
            assert!([".gemm(", ".read(", ".fill(", ".assign("].iter().any(|call| line.contains(call)), "{line}");
        }
    }
}

#[test]
fn the_bounds_hold_on_every_gpu_and_notice_one_wrong_element() {
    let mut options = Options::default();
    options.checks = Checks::NONE;
    let small = with(Design::gemm(), "m=32 n=32 k=512 tile=32x32x32");
    let cases = [(&Gpu::SM_80, "dtype=tf32"), (&Gpu::SM_80, "dtype=bf16"), (&Gpu::SM_89, "dtype=e4m3")];
    for (gpu, settings) in cases {
        assert_eq!(kinds(&with(small.clone(), settings).build().unwrap().run(gpu, &options).unwrap()), []);
    }
    assert_one_wrong_element_is_noticed(&small, "C", 0.05);
    assert_one_wrong_element_is_noticed(&with(Design::flash_attention(), "seq=64"), "O", 0.002);
}

#[test]
fn impossible_configurations_are_refused_with_their_reason() {
    let gemm = Design::gemm;
    let attention = Design::flash_attention;
    for (design, settings, reason) in [
        (gemm(), "tile=100x128x64", "a tile has 100 in M, but 2×2 warps of m16n8k16 cover 32 at a time"),
        (gemm(), "dtype=int8 tile=64x64x16", "a tile has 16 in K"),
        (gemm(), "warps=1x1", "the accumulators alone take 512 of a thread's 255 registers"),
        (gemm(), "warps=8x8", "at most 32 warps"),
        (gemm(), "warps=2x2x2", "warps along K"),
        (gemm(), "m=9223372036854775807", "more than 2^26 elements"),
        (gemm(), "m=1 n=1 k=30000000", "more than 2^37 multiplications"),
        (gemm(), "stages=99", "at most 16 stages"),
        (gemm(), "smem=(8,64):(68,1)", "the 8 elements of `sA` that make one cp.async are not aligned"),
        (gemm(), "smem=Sw<3,2,3>", "the 8 elements of `sA` that make one cp.async do not lie together"),
        (gemm(), "k=65 n=65 smem=Sw<3,2,3>", "make a row of ldmatrix do not lie together"),
        (gemm(), "smem=(8,64):(32,1)", "the layout cannot be repeated"),
        (gemm(), "smem=(8,64):(0,1)", "puts several elements at one offset"),
        (gemm(), "smem=(8,64):(-64,1)", "negative"),
        (gemm(), "smem=(8,128):(128,1)", "does not divide a tile of 128 rows and 64 contiguous columns"),
        (gemm(), "smem=Sw<3,40,3>", "more shared memory than any GPU has"),
        (gemm(), "b-major=k fault=missing-trans", "needs an operand of f16 or bf16 that is not K-major"),
        (gemm(), "smem=plain fault=swizzle-mismatch", "needs a swizzled layout"),
        (gemm(), "k=65 n=65 fault=missing-wait", "needs cp.async"),
        (gemm(), "fault=wrong-score-repack", "only attention has"),
        (attention(), "dtype=fp8", "attention takes f16 or bf16"),
        (attention(), "warps=2x2", "must all lie along M"),
        (attention(), "head-dim=72", "a tile has 72 in K"),
    ] {
        let why = with(design, settings).build().unwrap_err().to_string();
        assert!(why.contains(reason), "{settings}: {why}");
    }
}
