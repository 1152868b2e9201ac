//! Shows the progress of work that takes a while: as a bar on a terminal, and as occasional lines in a log.

use std::io::{IsTerminal, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Work that ends sooner than this shows no bar.
const DELAY: Duration = Duration::from_millis(500);
/// A log gets its first line after this many seconds, and each further one after twice as long as the one before.
const FIRST_LINE_SECONDS: u64 = 5;

/// A progress bar that clears itself when it is dropped.
pub struct Bar {
    unit: &'static str,
    start: Instant,
    shown: OnceLock<ProgressBar>,
    /// Without a terminal, what the lines are about, and the second at which the next one is due.
    log: Option<(String, AtomicU64)>,
}

impl Bar {
    /// A progress bar, if standard error is a terminal.
    pub fn new(unit: &'static str) -> Option<Self> {
        std::io::stderr().is_terminal().then(|| Self { unit, start: Instant::now(), shown: OnceLock::new(), log: None })
    }

    /// A progress bar, or else lines about `subject`.
    pub fn or_lines(unit: &'static str, subject: String) -> Self {
        let log = (!std::io::stderr().is_terminal()).then_some((subject, AtomicU64::new(FIRST_LINE_SECONDS)));
        Self { unit, start: Instant::now(), shown: OnceLock::new(), log }
    }

    pub fn show(&self, finished: u64, all: u64) {
        let elapsed = self.start.elapsed();
        if let Some((subject, due)) = &self.log {
            let seconds = elapsed.as_secs();
            if due
                .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |due| (seconds >= due).then_some(2 * seconds))
                .is_ok()
            {
                _ = writeln!(
                    std::io::stderr(),
                    "lanescope: {subject}: {finished} of {all} {} after {seconds} s",
                    self.unit
                );
            }
            return;
        }
        if elapsed < DELAY {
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
