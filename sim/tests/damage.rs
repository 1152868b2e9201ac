//! Real kernels with words exchanged, dropped or made extreme. Each must end in a report or an error.

use lanescope_sim::inspect::{Breakpoint, Query};
use lanescope_sim::{Argument, Device, Gpu, Launch, Options, Tensor, Text};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

fn rounds() -> usize {
    std::env::var("LANESCOPE_FUZZ_ROUNDS").map_or(100, |rounds| rounds.parse().unwrap())
}

fn pick<T: Copy>(random: &mut Xoshiro256PlusPlus, choices: &[T]) -> T {
    choices[random.random_range(0..choices.len())]
}

/// The kernel with some words exchanged, and one number replaced by one of `numbers`.
fn damaged(random: &mut Xoshiro256PlusPlus, kernel: &str, numbers: &[&str]) -> String {
    let mut words: Vec<&str> = kernel.split_inclusive([' ', '\t', '\n', ',', ';', '.', '[', ']', '+']).collect();
    let original = words.clone();
    for _ in 0..random.random_range(1..4) {
        // A word that starts and ends alike often still makes sense.
        let at = random.random_range(0..words.len());
        let ends = |word: &str| (word.chars().take(2).filter(|c| !c.is_numeric()).last(), word.chars().last());
        let alike: Vec<_> = original.iter().copied().filter(|word| ends(word) == ends(original[at])).collect();
        words[at] = pick(random, &alike);
    }
    let is_number = |&at: &usize| words[at].starts_with(char::is_numeric) && words[at].ends_with([';', ']']);
    let at = pick(random, &(0..words.len()).filter(is_number).collect::<Vec<_>>());
    let replacement = [pick(random, numbers), &words[at][words[at].len() - 1..]].concat();
    words[at] = &replacement;
    words.concat()
}

fn options() -> Options<'static> {
    let mut options = Options::default();
    options.max_instructions = 20_000;
    options.timeline = true;
    options
}

#[test]
fn damaged_ptx_never_panics() {
    let kernels = [
        include_str!("../../tests/data/cases/kernels/barriers/kernel.ptx"),
        include_str!("../../tests/data/cases/kernels/calls/kernel.ptx"),
        include_str!("../../tests/data/cases/kernels/corners/kernel.ptx"),
        include_str!("../../tests/data/cases/kernels/lanes/kernel.ptx"),
        include_str!("../../tests/data/cases/kernels/sgemm/kernel.ptx"),
        include_str!("../../tests/data/cases/kernels/wmma/kernel.ptx"),
    ];
    let extremes = ["0", "-1", "33", "4294967295", "9223372036854775807", "_", "{", "}", ""];
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    let mut reports = 0;
    for kernel in kernels.iter().cycle().take(rounds() * kernels.len()) {
        let ptx = damaged(&mut random, kernel, &extremes);
        let mut device = Device::new(&Gpu::SM_90);
        let buffers = ["in", "out"].map(|name| Argument::Address(device.allocate(name, 1 << 15).unwrap()));
        let launch = Launch::new([1, 1, 1], [128, 1, 1], buffers.into());
        reports +=
            usize::from(device.load(&ptx).and_then(|module| device.launch(&module, &launch, &options())).is_ok());
    }
    assert!(reports > rounds(), "only {reports} kernels got as far as running");
}

/// Some tensors have nothing to do with what the kernels mean, so that every rule and every excuse is tried.
#[test]
fn origins_never_panic_under_any_shapes() {
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/data/fragments");
    let cases = ["right", "wrong"].iter().flat_map(|group| std::fs::read_dir(folder.join(group)).unwrap());
    let mut cases: Vec<_> = cases.map(|entry| entry.unwrap().path()).collect();
    cases.sort();
    let shapes: [&[u64]; 8] =
        [&[65536], &[256, 256], &[1024, 64], &[200, 320], &[4, 16, 32, 32], &[1, 9, 1, 7000], &[], &[0, 4]];
    let mut random = Xoshiro256PlusPlus::seed_from_u64(2);
    let mut findings = 0;
    for case in cases.iter().cycle().take(4 * rounds()) {
        let [kernel, file] =
            ["kernel.ptx", "launch.toml"].map(|name| std::fs::read_to_string(case.join(name)).unwrap());
        let file: toml::Table = file.parse().unwrap();
        let mut device = Device::new(&Gpu::SM_90);
        let ptx = damaged(&mut random, &kernel, &["0", "1", "2", "4", "8", "16", "64", "128"]);
        let mut launch = Launch::new([2, 1, 1], [file["block"][0].as_integer().unwrap() as u32, 1, 1], Vec::new());
        launch.shared = file.get("shared").map_or(0, |shared| shared.as_integer().unwrap() as u32);
        for argument in file["args"].as_array().unwrap() {
            launch.arguments.push(argument.as_integer().map(|n| Argument::Integer(n.into())).unwrap_or_else(|| {
                let name = argument.as_str().unwrap();
                let declared = &file["buffers"][name];
                let bits =
                    declared.get("dtype").map(|dtype| dtype.as_str().unwrap().trim_start_matches(char::is_alphabetic));
                let shape = declared.get("shape").filter(|_| random.random_bool(0.7));
                let (bytes, shape) = match bits.and_then(|bits| bits.parse::<u64>().ok()).zip(shape) {
                    Some((bits, shape)) => (bits / 8, shape.clone().try_into().unwrap()),
                    None => (pick(&mut random, &[2, 2, 2, 1, 4, 8, 3]), pick(&mut random, &shapes).into()),
                };
                let address = device.allocate(name, 1 << 19).unwrap();
                launch.tensors.push(Tensor::new(name, address, bytes, shape));
                Argument::Address(address)
            }));
        }
        let text = Text::new("kernel.ptx", &ptx);
        let Ok(module) = device.load(&ptx) else { continue };
        let output = launch.tensors.last().unwrap().clone();
        let mut stop = Breakpoint::new(random.random_range(0..ptx.lines().count() as u32));
        stop.in_ptx = true;
        for query in
            [Query::Stop(stop), Query::Element { tensor: output.name, coordinates: vec![0; output.shape.len()] }]
        {
            _ = device.inspect(&module, &launch, &options(), &query).map(|inspection| text.inspection(&inspection));
        }
        launch.intents.extend(random.random_bool(0.2).then(|| "C[m,n] = A[m,k] * B[n,k]".into()));
        let report = device.launch(&module, &launch, &options()).map(|report| text.report(&report));
        findings += usize::from(report.is_ok_and(|text| text.contains("wrong-fragment")));
    }
    assert!(findings > rounds() / 20, "only {findings} kernels had a wrong fragment");
}
