//! A progress bar for work that takes a while.

use std::io::IsTerminal;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Work that ends sooner than this shows no bar.
const DELAY: Duration = Duration::from_millis(500);

/// A progress bar that clears itself when it is dropped.
pub struct Bar {
    unit: &'static str,
    start: Instant,
    shown: OnceLock<ProgressBar>,
}

impl Bar {
    /// A progress bar, if standard error is a terminal.
    pub fn new(unit: &'static str) -> Option<Self> {
        std::io::stderr().is_terminal().then(|| Self { unit, start: Instant::now(), shown: OnceLock::new() })
    }

    pub fn show(&self, finished: u64, all: u64) {
        if self.start.elapsed() < DELAY {
            return;
        }
        let bar = self.shown.get_or_init(|| {
            let template = format!("{{spinner}} {{wide_bar}} {{human_pos}}/{{human_len}} {}, {{eta}} left", self.unit);
            let style = ProgressStyle::with_template(&template).expect("the template is valid");
            let bar = ProgressBar::new(all).with_style(style).with_finish(ProgressFinish::AndClear);
            bar.enable_steady_tick(Duration::from_millis(100));
            bar
        });
        if bar.position() < finished {
            bar.set_position(finished);
        }
    }
}
