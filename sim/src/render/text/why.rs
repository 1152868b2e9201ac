//! An element's account for a terminal.

use super::Text;
use crate::Location;
use crate::render::{aligned, counted, decimal, why};
use crate::report::why::Why;

/// What fits a screen: the lines that compute, the lines that decide, and the characters of a line's text.
const MAX_STAGES: usize = 28;
const MAX_DECISIONS: usize = 10;
const MAX_SOURCE_CHARS: usize = 48;

impl Text<'_> {
    fn table_row(&self, at: &Location, words: String) -> Vec<String> {
        let file = at.file.as_deref().map_or(Some(&self.ptx), |file| self.sources.get(file));
        let line = file.and_then(|file| file.lines.get((at.line.unwrap_or(at.ptx_line) as usize).checked_sub(1)?));
        let source = line.map_or("", |line| line.trim()).replace(char::is_control, " ");
        let cut = if source.chars().count() > MAX_SOURCE_CHARS { "…" } else { "" };
        vec![format!("  {}", at.short_name()), format!("{source:.MAX_SOURCE_CHARS$}{cut}"), words]
    }

    pub(crate) fn why(&self, account: &Why) -> String {
        // Where there is no room for all, the lines that load inputs come before the others that are far from the store.
        let mut kept: Vec<_> = account.stages.iter().enumerate().collect();
        kept.sort_by_key(|(_, stage)| stage.inputs.is_empty());
        kept.truncate(MAX_STAGES);
        kept.sort_by_key(|&(position, _)| position);
        let stages = kept.iter().map(|(_, stage)| self.table_row(&stage.location, why::stage(stage)));
        let decisions = account.decisions.iter().take(MAX_DECISIONS);
        let decisions = decisions.map(|decision| self.table_row(&decision.location, why::decision(decision)));
        let table = aligned(stages.chain(decisions).collect(), |_| false);
        let mut text = why::headline(account) + "\n";
        for (position, row) in table.split_inclusive('\n').enumerate() {
            text += match position {
                _ if position == kept.len() => "\ndecided by:\n",
                0 => "\ncomputed by, from last to first:\n",
                _ => "",
            };
            text += row;
        }
        let omitted = account.stages.len() - kept.len() + account.decisions.len().saturating_sub(MAX_DECISIONS);
        let notes = [
            account
                .loss
                .as_ref()
                .map(|loss| format!("rounding has changed it by up to {}; {loss}", decimal(loss.total))),
            (omitted > 0).then(|| format!("`--json` has {}", counted(omitted as u64, "more line"))),
            (!account.is_complete).then(|| "some values come from unwritten memory, or lie too far back".into()),
        ];
        let notes: String = notes.into_iter().flatten().map(|note| format!("note: {note}\n")).collect();
        if notes.is_empty() { text } else { format!("{text}\n{notes}") }
    }
}
