//! The parts of the PTX and of the sources that a page has room for.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::Report;
use crate::render::{counted, thousands};

const MAX_PTX_BYTES: usize = 1 << 20;
/// The most bytes for all sources together.
const MAX_SOURCE_BYTES: usize = 1 << 20;
/// A source that is longer, or that is only inlined, is shown around the lines that matter.
const MAX_WHOLE_BYTES: usize = 128 << 10;
const MAX_LINE_CHARS: usize = 400;
/// The number of lines that are shown on either side of a line that matters.
const SOURCE_CONTEXT: u32 = 6;
const PTX_CONTEXT: u32 = 24;
/// The bytes that a line takes in the page besides its text.
const LINE_BYTES: usize = 16;

/// A source line and the calls that it was inlined through, the innermost first. Each is a file's index and a line.
type Frames = Vec<(usize, u32)>;

#[derive(Serialize)]
pub(super) struct Excerpts<'a> {
    ptx: Excerpt,
    /// An excerpt of each source file that a frame names.
    sources: Vec<Excerpt>,
    /// The distinct lists of frames.
    chains: Vec<&'a Frames>,
    /// For each PTX line that is shown, the index of its frames in `chains`.
    places: BTreeMap<u32, usize>,
}

#[derive(Serialize)]
struct Excerpt {
    path: String,
    /// The lines by their numbers. There are none if the file was not found.
    lines: BTreeMap<u32, String>,
}

/// The lines within `context` of the `wanted` ones, until the budget of `bytes` is spent. `hidden` lines are left out.
fn lines_around(
    text: &str,
    wanted: impl Iterator<Item = u32>,
    context: u32,
    hidden: fn(&str) -> bool,
    bytes: &mut usize,
) -> BTreeMap<u32, String> {
    let all: Vec<_> = text.lines().collect();
    let mut lines = BTreeMap::new();
    for middle in wanted {
        for number in middle.saturating_sub(context).max(1)..=middle.saturating_add(context).min(all.len() as u32) {
            let line = all[number as usize - 1].trim_end();
            if *bytes > 0 && !hidden(line) && !lines.contains_key(&number) {
                let cut = line.char_indices().nth(MAX_LINE_CHARS).map(|(end, _)| format!("{}…", &line[..end]));
                let line = cut.unwrap_or_else(|| line.into());
                *bytes = bytes.saturating_sub(line.len() + LINE_BYTES);
                lines.insert(number, line);
            }
        }
    }
    lines
}

/// Whether a PTX line adds nothing when the source is shown beside it.
fn is_noise(line: &str) -> bool {
    let line = line.trim_start();
    line.is_empty() || line.starts_with(".loc\t") || line.starts_with(".loc ") || line.ends_with(" inline asm")
}

impl<'a> Excerpts<'a> {
    pub(super) fn new(
        report: &Report,
        places: &'a BTreeMap<u32, Frames>,
        files: &[String],
        (ptx_path, ptx): (&str, &str),
        source: impl Fn(&str) -> Option<String>,
        omissions: &mut Vec<String>,
    ) -> Self {
        // The lines that matter most come first, because the budget may run out.
        let findings = report.findings.iter().flat_map(|finding| &finding.locations).map(|at| at.ptx_line);
        let traffic = report.shared_lines.iter().filter_map(|line| line.ptx_lines.first().copied());
        let stalls =
            report.timing.iter().flat_map(|timing| &timing.stalls).filter_map(|line| line.ptx_lines.first().copied());
        let wanted: Vec<u32> = findings.chain(traffic).chain(stalls).chain(places.keys().copied()).collect();

        let lines = lines_around(ptx, wanted.iter().copied(), PTX_CONTEXT, is_noise, &mut { MAX_PTX_BYTES });
        if let missing @ 1.. = places.keys().filter(|line| !lines.contains_key(line)).count() {
            let all = counted(places.len() as u64, "line");
            omissions.push(format!("Source leaves out {} of the kernel's {all} of PTX", thousands(missing as u64)));
        }
        let mut chains = Vec::new();
        let mut positions = BTreeMap::new();
        let mut position = |frames: &'a Frames| {
            *positions.entry(frames).or_insert_with(|| {
                chains.push(frames);
                chains.len() - 1
            })
        };
        let shown = places.iter().filter(|(line, _)| lines.contains_key(line));
        let shown = shown.map(|(&line, frames)| (line, position(frames))).collect();

        let frames: Vec<_> = wanted.iter().filter_map(|line| places.get(line)).collect();
        let sources = sources(&frames, files, source, omissions);
        Self { ptx: Excerpt { path: ptx_path.into(), lines }, sources, chains, places: shown }
    }
}

fn sources(
    wanted: &[&Frames],
    files: &[String],
    source: impl Fn(&str) -> Option<String>,
    omissions: &mut Vec<String>,
) -> Vec<Excerpt> {
    let mut excerpts: Vec<_> =
        files.iter().map(|path| Excerpt { path: path.clone(), lines: BTreeMap::new() }).collect();
    let outermost_files: BTreeSet<_> = wanted.iter().filter_map(|frames| frames.last()).map(|frame| frame.0).collect();
    let mut lines = vec![Vec::new(); files.len()];
    let mut seen = BTreeSet::new();
    for &(file, line) in wanted.iter().copied().flatten() {
        if seen.insert((file, line)) {
            lines[file].push(line);
        }
    }

    let mut bytes = MAX_SOURCE_BYTES;
    let mut missing = Vec::new();
    for file in outermost_files.iter().copied().chain((0..files.len()).filter(|file| !outermost_files.contains(file))) {
        let Some(text) = source(&files[file]) else {
            missing.push(&files[file][..]);
            continue;
        };
        let context =
            if outermost_files.contains(&file) && text.len() <= MAX_WHOLE_BYTES { u32::MAX } else { SOURCE_CONTEXT };
        let middles = lines[file].iter().copied().take(if context == u32::MAX { 1 } else { usize::MAX });
        excerpts[file].lines = lines_around(&text, middles, context, |_| false, &mut bytes);
    }
    if bytes == 0 {
        omissions.push(format!("Source ends after {} bytes of source text", thousands(MAX_SOURCE_BYTES as u64)));
    }
    if let [first, rest @ ..] = &missing[..] {
        let more =
            if rest.is_empty() { String::new() } else { format!(" and {}", counted(rest.len() as u64, "more file")) };
        omissions.push(format!("Source lacks `{first}`{more}, which could not be found"));
    }
    excerpts
}
