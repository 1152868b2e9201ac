//! Each walkthrough against its trace: the same lines in the same order, and the same numbers of checks.

use lanescope_layout::calc::Calculator;
use lanescope_scenarios::walkthrough::{Entry, Transcript, Walkthrough};

/// Lines of a trace that are remarks, and no results.
const REMARKS: &[&str] = &[
    "===",
    "Verified",
    "PASS",
    "All examples",
    "Host layout",
    "Source row addresses",
    "lane 0 operands",
    "Q retile",
    "K retile",
    "MMA-B/lane 0",
    "make_tiled_copy_A produces",
];

/// The line without CuTe's marks of compile-time integers, the row numbers of tables, and the choice of spaces, `:` or
/// `=`.
fn normalised(line: &str) -> String {
    let line = line.split_once('│').map_or(line, |(_, row)| row).replace(" = ", ": ");
    let unmarked = (0..10).fold(line, |line, digit| line.replace(&format!("_{digit}"), &digit.to_string()));
    unmarked.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn lines(transcript: &Transcript) -> impl Iterator<Item = String> {
    transcript.entries.iter().flat_map(|entry| match entry {
        Entry::Value { label, value, .. } => vec![normalised(&format!("{label}: {value}"))],
        Entry::Lines(lines) => lines.lines().map(normalised).collect(),
        _ => Vec::new(),
    })
}

/// `counts` are those of the trace's checks, in any order. `named` are the claims whose counts the trace prints.
fn check(name: &str, trace: &str, counts: &[&[u64]], named: &[(&str, u64)], executed: u64) {
    let transcript = Walkthrough::named(name).unwrap().run().unwrap();
    assert_eq!(transcript.checks().find(|check| check.failure.is_some()), None);

    let mut ours = lines(&transcript);
    for line in trace.lines().filter(|line| !line.is_empty() && !REMARKS.iter().any(|remark| line.starts_with(remark)))
    {
        assert!(ours.any(|ours| ours == normalised(line)), "{name} lacks, or has out of order: {line}");
    }
    let mut made: Vec<_> = transcript.checks().filter(|check| !check.executed).map(|check| check.count).collect();
    let mut expected = counts.concat();
    made.sort_unstable();
    expected.sort_unstable();
    assert_eq!(made, expected);
    for &(claim, count) in named {
        assert_eq!(transcript.checks().find(|check| check.claim.starts_with(claim)).unwrap().count, count);
        assert!(
            trace.to_lowercase().contains(&format!("{count} {claim}").to_lowercase())
                || trace.contains(&format!("{claim} {count}"))
        );
    }
    assert_eq!(transcript.checks().filter(|check| check.executed).map(|check| check.count).sum::<u64>(), executed);

    // A reader who pastes the statements gets the values that are shown.
    let mut calculator = Calculator::default();
    let mut last = String::new();
    for entry in &transcript.entries {
        match entry {
            Entry::Statement(statement) => last = calculator.evaluate(statement).result.unwrap().to_string(),
            Entry::Value { value, .. } => assert_eq!(value, &last),
            _ => {}
        }
    }
}

#[test]
fn layout_basics() {
    let trace = include_str!("traces/layout-basics.txt");
    let counts = [48, 4, 24, 3, 5, 24, 1, 8, 2, 24, 4, 8, 3, 1, 16, 8, 512, 256];
    assert!(trace.contains(&format!("Verified {} checks", counts.iter().sum::<u64>())));
    check("layout-basics", trace, &[&counts], &[], 256 + 128 + 1 + 128);
}

#[test]
fn ldmatrix_route() {
    let counts: &[&[u64]] = &[&[1, 2, 2, 32, 32], &[256; 6], &[32, 256, 256, 256, 32, 128, 128, 1]];
    let named = [("hardware routes", 256), ("fragment slots", 256), ("packed operands", 128)];
    check("ldmatrix-route", include_str!("traces/ldmatrix-route.txt"), counts, &named, 4 * 256 + 2);
}

#[test]
fn retile_k_gather() {
    let named = [("K-gather matches", 1024), ("direct groups differ", 32)];
    check(
        "retile-k-gather",
        include_str!("traces/retile-k-gather.txt"),
        &[&[1024, 32]],
        &named,
        2 * 512 + 2 * 1024 + 1,
    );
}

#[test]
fn flash_attention() {
    let counts = [128, 4096, 16384, 16384, 16384, 4096, 4096, 4096];
    let named = [("Q", 4096), ("K", 16384), ("C-to-A", 4096), ("score coordinates", 4096), ("V addresses", 4096)];
    check("flash-attention", include_str!("traces/flash-attention.txt"), &[&counts], &named, 4 * 4096 + 2 * 16384 + 1);
}

#[test]
fn tiled_copy() {
    let parts: [&[&[u64]]; 8] = [
        &[&[128; 7]],
        &[&[2, 128], &[1024; 5], &[2]],
        &[&[2, 128, 128], &[1024; 6], &[512, 1024, 128, 128], &[16384; 5]],
        &[&[1024; 5], &[512; 2], &[16384; 5], &[8, 1]],
        &[&[2, 8, 8, 4, 4, 4, 128, 128, 1024]],
        &[&[1, 32], &[512; 4], &[2]],
        &[&[1024; 7]],
        &[&[128; 2]],
    ];
    check("tiled-copy", include_str!("traces/tiled-copy.txt"), &parts.concat(), &[], 128 + 1024 + 3 * 16384 + 1);
}

#[test]
fn tma_wgmma() {
    let facts = "box Sw<3,4,3> o 0 o (64,64):(2,128)\n\
                 0x4000004000010002 start 0x20, leading offset 16, stride offset 1024, swizzle 128B";
    check("tma-wgmma", facts, &[&[4096, 6400, 4096, 4096, 1, 2048]], &[], 4096 + 2048);
}
