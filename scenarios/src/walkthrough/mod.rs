//! Six classic constructions, derived step by step, checked against closed formulas, and then executed.
//!
//! Every layout comes from a statement of the calculator, which a reader can paste into `lanescope layout`.
//!
//! ```
//! use lanescope_scenarios::walkthrough::Walkthrough;
//!
//! let transcript = Walkthrough::named("ldmatrix-route").unwrap().run()?;
//! assert!(transcript.checks().all(|check| check.failure.is_none()));
//! # Ok::<(), lanescope_scenarios::Error>(())
//! ```

mod execution;
mod flash_attention;
mod kernel;
mod layout_basics;
mod ldmatrix_route;
mod retile_k_gather;
mod tiled_copy;
mod tma_wgmma;
mod writer;

use self::writer::TranscriptWriter;
use crate::Result;

/// One of the walkthroughs.
#[derive(Debug)]
#[non_exhaustive]
pub struct Walkthrough {
    /// The name on the command line.
    pub name: &'static str,
    /// One line that says what the walkthrough shows.
    pub summary: &'static str,
    write: fn(&mut TranscriptWriter) -> Result<()>,
}

impl Walkthrough {
    /// All walkthroughs, in the order in which to read them.
    pub const ALL: &[&Self] = &[
        &Self {
            name: "layout-basics",
            summary: "shapes and strides, nesting, views, and what a thread-value layout is",
            write: layout_basics::write,
        },
        &Self {
            name: "ldmatrix-route",
            summary: "the way of one element from shared memory to a register of the mma",
            write: ldmatrix_route::write,
        },
        &Self {
            name: "retile-k-gather",
            summary: "why retile is more than a regrouping, when one ldmatrix fills two fragments",
            write: retile_k_gather::write,
        },
        &Self {
            name: "tiled-copy",
            summary: "how tiled copies and tiled MMAs are built, from cp.async to the accumulator",
            write: tiled_copy::write,
        },
        &Self {
            name: "flash-attention",
            summary: "swizzled tiles, scores that become an A operand, and V through a transposed ldmatrix",
            write: flash_attention::write,
        },
        &Self {
            name: "tma-wgmma",
            summary: "a tile through a tensor map and a descriptor into the accumulators of a wgmma",
            write: tma_wgmma::write,
        },
    ];

    /// The walkthrough of that name.
    pub fn named(name: &str) -> Option<&'static Self> {
        Self::ALL.iter().copied().find(|walkthrough| walkthrough.name == name)
    }

    /// Derives, checks and executes the walkthrough. A claim that does not hold is no error: its [`Check`] says so.
    pub fn run(&self) -> Result<Transcript> {
        let mut writer = TranscriptWriter::default();
        (self.write)(&mut writer)?;
        Ok(Transcript { entries: writer.entries })
    }
}

/// The output of a walkthrough.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Transcript {
    /// The entries, in order.
    pub entries: Vec<Entry>,
}

impl Transcript {
    /// The entries that are checks.
    pub fn checks(&self) -> impl Iterator<Item = &Check> {
        self.entries.iter().filter_map(|entry| if let Entry::Check(check) = entry { Some(check) } else { None })
    }
}

/// A piece of a transcript.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Entry {
    /// The start of a part.
    Heading(String),
    /// A paragraph.
    Text(String),
    /// What the calculator was given. It may use the names that earlier statements defined.
    Statement(String),
    /// What the calculator answered.
    #[non_exhaustive]
    Value {
        /// The caption of the value.
        label: String,
        /// The value, as printed.
        value: String,
    },
    /// Lines whose columns line up: a table, or PTX.
    Lines(String),
    /// A claim that was tested.
    Check(Check),
}

/// A claim, tested at each point of a range.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Check {
    /// What should hold.
    pub claim: String,
    /// The number of points at which it was tested.
    pub count: u64,
    /// Whether it is about a run of the simulator, and not about the algebra alone.
    pub executed: bool,
    /// The first point at which it does not hold.
    pub failure: Option<Vec<i64>>,
}
