//! The sentences of findings. Nothing else makes any: a check says what it has found as a [`Detail`].

mod banks;
mod blackwell;
mod coverage;
mod deadlocks;
mod descriptors;
mod explanations;
mod faults;
mod fragments;
mod hazards;
mod hopper;
mod host;
mod mismatches;
mod names;
mod values;
mod verdict;
pub(crate) mod why;

use lanescope_isa::Language;

pub(crate) use self::fragments::ranges;
pub(crate) use self::names::block_name;
use super::{counted, thousands};
use crate::report::detail::{AwaitedBy, BadAccess, Detail, HardwareDifference, Remark, Role};
use crate::{Finding, Kind, Location, Severity};

/// The sentences of one finding.
struct Words {
    message: String,
    notes: Vec<String>,
    help: Option<String>,
}

impl Words {
    fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), notes: Vec::new(), help: None }
    }

    fn note(self, note: impl Into<String>) -> Self {
        self.notes([note.into()])
    }

    fn notes(mut self, notes: impl IntoIterator<Item = String>) -> Self {
        self.notes.extend(notes);
        self
    }

    fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }
}

impl Finding {
    /// A finding with its kind's usual severity.
    #[doc(hidden)]
    pub fn new(detail: Detail, locations: Vec<Location>) -> Self {
        Self::in_language(Language::Cuda, detail, locations)
    }

    /// A finding whose help speaks of what an author can write in that language.
    pub(crate) fn in_language(language: Language, detail: Detail, mut locations: Vec<Location>) -> Self {
        let kind = detail.kind();
        let is_warning = matches!(kind, Kind::BankConflict | Kind::UnusedWaiver)
            || matches!(&detail, Detail::TensorMemoryHazard(hazard) if hazard.missing.is_tolerated());
        let severity = if is_warning { Severity::Warning } else { Severity::Error };
        add_labels(&mut locations);
        let Words { message, notes, help } = words(&detail, language);
        let count = if let Detail::Mismatch(mismatch) = &detail { mismatch.differing } else { 1 };
        Self { kind, severity, message, count, locations, notes, help, detail, remarks: Vec::new() }
    }

    /// Puts a place before its others.
    pub(crate) fn add_first_place(&mut self, mut locations: Vec<Location>) {
        add_labels(&mut locations);
        self.locations.splice(..0, locations);
    }

    /// Adds a fact that a later stage has found out.
    #[doc(hidden)]
    pub fn add_remark(&mut self, remark: Remark) {
        match &remark {
            &Remark::Price { cycles, cycles_without } => self.notes.push(banks::price(cycles, cycles_without)),
            Remark::ResultsUnused => {
                self.notes.push("this is only a warning, since the program never looks at a result".into());
            }
            Remark::MadeUpInputs { buffers } => {
                self.notes
                    .push(format!("this is only a warning, since the data of `{}` is made up", buffers.join("`, `")));
            }
            Remark::Wrapped { operation, exact, wrapped } => {
                self.notes.push(format!(
                    "the address comes from a 32-bit {operation} that is {exact}, and wraps to {wrapped}"
                ));
                self.help = Some(
                    "widen an operand to 64 bits before that: `(int64_t)` in CUDA, `.to(tl.int64)` in Triton".into(),
                );
            }
            Remark::Descriptor { operand, fields } => {
                self.notes.push(format!("the descriptor of {operand} has {fields}"));
                self.help = Some("check the descriptor: its start and its offsets count units of 16 bytes".into());
            }
            Remark::TensorMap { fields, start } => {
                self.notes.push(format!("the copy starts at {start:?}, and its map has {fields}"));
                if let Detail::OutOfBounds(BadAccess { bounds: Some(bounds), .. }) = &self.detail {
                    self.help = Some(match bounds.space {
                        "shared" => {
                            "make room in shared memory for the whole box, with rows as wide as its swizzle".into()
                        }
                        _ => "the map must describe only its buffer; a store writes whole pieces of 16 bytes".into(),
                    });
                }
            }
            Remark::Autotuned { settings, is_trial } => {
                self.notes.push(format!("the autotuner {} {settings}", if *is_trial { "tries" } else { "has chosen" }));
            }
            Remark::LikelyCause { cause } => {
                let help = match cause {
                    HardwareDifference::Architecture { simulated, card } => {
                        &format!("this run imitates {simulated}, and the card is {card}")
                    }
                    HardwareDifference::Race => {
                        "the kernel has a race, so its results may differ from one launch to the next"
                    }
                    HardwareDifference::Fusing => {
                        "`ptxas` may fuse other instructions than its model does: `--fmad off` takes that out of the \
                         comparison"
                    }
                    HardwareDifference::Unknown => {
                        "stored addresses, clocks and the order of atomics are the card's own; anything else is a bug \
                         of ours"
                    }
                };
                self.help = Some(help.into());
            }
            Remark::Saved { command } => {
                self.help = Some(format!("that tile is saved with both results, and `{command}` shows it again"));
            }
            Remark::NotSaved { error } => self.notes.push(error.clone()),
        }
        self.remarks.push(remark);
    }
}

fn words(detail: &Detail, language: Language) -> Words {
    match detail {
        Detail::OutOfBounds(access) => faults::out_of_bounds(access),
        Detail::Misaligned { alignment, access } => faults::misaligned(*alignment, access),
        Detail::StackOverflow { limit_bytes, depth } => {
            Words::new(format!("the stack overflows its {} KiB, {depth} calls deep", limit_bytes >> 10))
                .help("check that the recursion ends; `--max-stack-size` raises the limit")
        }
        Detail::UnknownFunction { address } => {
            Words::new(format!("this call goes to {address:#x}, which is no function of this PTX"))
        }
        Detail::BranchIndex { index, targets } => {
            Words::new(format!("this branch has {targets} targets, and is given the index {index}"))
        }
        Detail::BarrierNumber { number } => {
            Words::new(format!("there is no barrier {number}: a block has barriers 0 to 15"))
        }
        Detail::DivergentSync(fault) => faults::divergent_sync(fault),
        Detail::UnreachableBlock { instruction, rank, blocks } => {
            hopper::unreachable_block(instruction, *rank, *blocks)
        }
        Detail::IllegalOperand { instruction, operand } => hopper::illegal_operand(instruction, operand),
        Detail::TensorMemory { instruction, misuse } => blackwell::misuse(instruction, misuse),
        Detail::TensorMemoryHazard(hazard) => blackwell::hazard(hazard),
        Detail::Deadlock(deadlock) => deadlocks::deadlock(deadlock),
        Detail::RegisterShortage { count, initial, held } => deadlocks::register_shortage(*count, *initial, held),
        Detail::MissingProxyFence(missing) => hopper::missing_proxy_fence(missing),
        Detail::RegisterHazard(hazard) => hopper::register_hazard(hazard),
        Detail::AbsentPeer(peer) => hopper::absent_peer(peer),
        Detail::Assertion { condition, file, line, function } => {
            Words::new(format!("assertion `{condition}` failed")).note(format!("at {file}:{line}, in {function}"))
        }
        Detail::Trap => Words::new("the kernel traps"),
        Detail::Race(race) => hazards::race(race, language),
        Detail::AsyncHazard(hazard) if hazard.awaited_by == AwaitedBy::CopyGroup => hazards::async_hazard(hazard),
        Detail::AsyncHazard(hazard) => hopper::async_hazard(hazard),
        Detail::UninitializedRead(read) => hazards::uninitialized_read(read),
        Detail::BankConflict(conflict) => banks::conflict(conflict),
        Detail::WrongOperand(operand) => fragments::wrong_operand(operand, language),
        Detail::WrongStore(store) => fragments::wrong_store(store, language),
        Detail::WrongProduct(product) => fragments::wrong_product(product),
        Detail::WrongScale(scale) => values::wrong_scale(scale, language),
        Detail::WrongSoftmax(softmax) => values::wrong_softmax(softmax, language),
        Detail::NonFinite(number) => values::non_finite(number, language),
        Detail::LostWrite { address, bytes } => Words::new("these values are overwritten before anything reads them")
            .note(format!("the block stores {} from {address} on, and all are lost", counted(*bytes, "byte")))
            .help("give the two stores places that do not overlap; if the first is not needed, remove it"),
        Detail::Mismatch(mismatch) => mismatches::tensor(mismatch),
        Detail::InstructionMismatch(mismatch) => mismatches::instructions(mismatch),
        Detail::Rejected { explanation, .. } => Words::new(format!("a GPU rejects this launch: {explanation}")),
        Detail::RefusedCall { call, explanation, error } => {
            Words::new(format!("a GPU refuses this `{call}`: {explanation}"))
                .note(format!("it returns `{error}`, and changes no memory"))
        }
        Detail::StreamRace { earlier, later, bytes, remedy } => host::stream_race(earlier, later, bytes, *remedy),
        Detail::UseAfterFree { command, allocation } => host::use_after_free(command, allocation),
        Detail::BadMatrix { command, explanation } => Words::new(format!("{command} a matrix, and {explanation}")),
        Detail::UnwrittenInput { command, bytes } => host::unwritten_input(command, bytes),
        Detail::HostRace { command, address } => host::host_race(command, address.as_ref()),
        Detail::Unchecked { gaps } => Words::new(format!("the run has not checked {}", verdict::gap_list(gaps))),
        Detail::UnusedWaiver { waiver: Some(waiver) } => {
            Words::new(format!("the waiver `{waiver}` matches no finding"))
        }
        Detail::UnusedWaiver { waiver: None } => Words::new("this waiver matches no finding"),
    }
}

fn add_labels(locations: &mut [Location]) {
    for location in locations {
        location.label = location.role.as_ref().map(label);
    }
}

fn label(role: &Role) -> String {
    match role {
        Role::Warps { block, warps } => format!("{}, {}", block_name(*block), warps.as_warps()),
        Role::Lanes { warp, lanes, thread: None } => format!("{warp}, {}", lanes.as_lanes()),
        Role::Lanes { warp, lanes, thread: Some([x, y, z]) } => {
            format!("{warp}, {}: thread ({x},{y},{z})", lanes.as_lanes())
        }
        Role::Caller => "called from here".into(),
        Role::OtherWarps { warps, are_waiting } => {
            format!("{} {} here", warps.as_warps(), if *are_waiting { "waiting" } else { "looping" })
        }
        Role::Waiters { block, warps } => format!("{}, {} waiting here", block_name(*block), warps.as_warps()),
        Role::BarrierSetup => "the mbarrier gets its count here".into(),
        Role::Arrival => "threads arrive here".into(),
        Role::Expectation => "the bytes are announced here".into(),
        Role::CountedCopy => "this copy brings bytes".into(),
        Role::Release => "the other thread is let go here".into(),
        Role::Commit => "the commit".into(),
        Role::Free => "the columns are freed here".into(),
        Role::Relinquish => "the right is given up here".into(),
        Role::ProductInFlight => "the wgmma".into(),
        Role::RegisterWrite => "the registers are written here".into(),
        Role::OtherLanes { lanes, instruction } => format!("{} waiting at this {instruction}", lanes.as_lanes()),
        Role::Access { verb, thread: Some(thread) } => format!("{}, lane {} {verb}", thread.warp, thread.lane),
        Role::Access { verb, thread: None } => format!("also {verb}"),
        Role::Wait => "the wait".into(),
        Role::Read { block } => format!("read in {}", block_name(*block)),
        Role::Use { thread: Some(thread) } => format!("used by warp {}, lane {}", thread.warp.warp, thread.lane),
        Role::Use { thread: None } => "also used here".into(),
        Role::Requests { requests, instructions: 1 } => counted(*requests, "request"),
        Role::Requests { requests, instructions } => {
            format!("{} requests from {instructions} PTX instructions", thousands(*requests))
        }
        Role::OperandLoad { operand } => format!("operand {operand} is loaded here"),
        Role::OperandPacking { operand } => format!("operand {operand} is packed here"),
        Role::OperandProduct => "and computed here".into(),
        Role::OperandWrite => "from what is written here".into(),
        Role::AccumulatorProduct => "the accumulator comes from here".into(),
        Role::Product => "computed here".into(),
        Role::StagingWrite => "staged here".into(),
        Role::StagingRead => "read back here".into(),
        Role::ScaleLoad => "the scales are loaded here".into(),
        Role::Scaling => "they are applied here".into(),
        Role::ScoreLoad => "the scores are loaded here".into(),
        Role::Weight => "the weights are computed here".into(),
        Role::Rescaling => "earlier ones are rescaled here".into(),
        Role::Maximum => "their maximum is taken here".into(),
        Role::Sum => "the divisor is summed here".into(),
        Role::Division => "divided here".into(),
        Role::Store => "stored here".into(),
        Role::Overwrite => "overwritten here".into(),
        Role::Wrap => "this wraps in 32 bits".into(),
        Role::FirstProduct { block, warp, number } => {
            format!("the first: block {block}, warp {warp}, its mma number {number}")
        }
        Role::Suspect(suspicion) => explanations::label(suspicion),
        Role::Command { access } => format!("{access} them here"),
    }
}
