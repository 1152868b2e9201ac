//! `--kernel` and `--launches`, which choose the launches that are checked.

use std::collections::HashMap;

use lanescope_sim::{demangled, is_called};

#[derive(Clone, clap::Args)]
pub(super) struct Selection {
    /// Check only the kernels of this name, in which `*` stands for any text; the others run unchecked
    #[arg(long, value_name = "PATTERN")]
    kernel: Vec<String>,
    /// Check only the first N launches of each kernel; the others run unchecked
    #[arg(long, value_name = "N")]
    launches: Option<u64>,
}

/// Applies a selection to the launches of a run.
pub(super) struct Selector {
    selection: Selection,
    /// Whether the patterns match each kernel that has been launched.
    matches: HashMap<String, bool>,
}

fn matches(pattern: &str, name: &str) -> bool {
    let Some((head, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, tail) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = name.strip_prefix(head).and_then(|name| name.strip_suffix(tail));
    between
        .and_then(|between| middle.split('*').try_fold(between, |text, part| Some(text.split_once(part)?.1)))
        .is_some()
}

impl Selector {
    pub(super) fn new(selection: Selection) -> Self {
        Self { selection, matches: HashMap::new() }
    }

    /// Whether to check a launch of a kernel that has been launched `earlier` times.
    pub(super) fn selects(&mut self, kernel: &str, earlier: u64) -> bool {
        let Selection { kernel: patterns, launches } = &self.selection;
        let is_named =
            || patterns.iter().any(|pattern| is_called(kernel, pattern) || matches(pattern, &demangled(kernel)));
        let is_named = patterns.is_empty() || *self.matches.entry(kernel.into()).or_insert_with(is_named);
        is_named && launches.is_none_or(|launches| earlier < launches)
    }

    /// Whether kernels have been launched, and the patterns match none of them.
    pub(super) fn has_missed(&self) -> bool {
        !self.matches.is_empty() && !self.matches.values().any(|&is_named| is_named)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_any_text() {
        assert!(["gemm<64>", "*", "gemm*", "*<64>", "g*m*6*"].iter().all(|pattern| matches(pattern, "gemm<64>")));
        assert!(!["gemm", "*gemm", "gemm<64>*>", "*6*m*"].iter().any(|pattern| matches(pattern, "gemm<64>")));
    }
}
