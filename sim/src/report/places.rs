//! From instructions to places in the user's source.

use lanescope_isa::op::Op;
use lanescope_isa::{Exchange, Pc, Program, Space};

use super::{Finding, Location};

/// The most further lines that a finding shows.
const MAX_FURTHER_LINES: usize = 4;

/// Every frame of an instruction's place, innermost first. The label goes to the outermost, the author's own line.
pub(crate) fn locations(program: &Program, pc: Pc, label: Option<String>) -> Vec<Location> {
    let origin = program[pc].origin;
    let bare = Location { ptx_line: origin.line.0, file: None, line: None, column: None, inlined: false, label: None };
    let frames = program.source_lines(origin).map(|at| {
        let column = Some(at.column).filter(|&column| column > 0);
        Location { file: Some(at.file.into()), line: Some(at.line), column, inlined: true, ..bare.clone() }
    });
    let mut frames: Vec<_> = frames.collect();
    let outermost = frames.pop().unwrap_or(bare);
    frames.push(Location { inlined: false, label, ..outermost });
    frames
}

/// The PTX lines of instructions that are in order, each once.
pub(crate) fn ptx_lines(program: &Program, pcs: &[Pc]) -> Vec<u32> {
    let mut lines: Vec<_> = pcs.iter().map(|&pc| program[pc].origin.line.0).collect();
    lines.dedup();
    lines
}

/// The report's name for an access to memory, and its space. That of a copy is where it goes.
pub(crate) fn access_name(op: &Op) -> Option<(&'static str, Space)> {
    Some(match op {
        Op::Load(access) => ("ld", access.address.space),
        Op::Store(access) => ("st", access.address.space),
        Op::Atomic(access, _) => ("atom", access.address.space),
        Op::CopyAsync(copy) => ("cp.async", copy.to.space),
        Op::LoadMatrix(address, _) => ("ldmatrix", address.space),
        Op::StoreMatrix(address, _) => ("stmatrix", address.space),
        Op::LoadTile(address, _) => ("wmma.load", address.space),
        Op::StoreTile(address, _) => ("wmma.store", address.space),
        _ => return None,
    })
}

/// `kernel.cu:57 (PTX line 412)`, or just the PTX line.
pub(crate) fn place_name(program: &Program, pc: Pc) -> String {
    let origin = program[pc].origin;
    match program.source_lines(origin).last() {
        Some(at) => format!("{}:{} (PTX line {})", at.file, at.line, origin.line),
        None => format!("PTX line {}", origin.line),
    }
}

impl Location {
    /// `kernel.cu:57`, or `PTX line 412`.
    pub(crate) fn short_name(&self) -> String {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => format!("{}:{line}", file.rsplit(['/', '\\']).next().unwrap_or(file)),
            _ => format!("PTX line {}", self.ptx_line),
        }
    }
}

/// `ldmatrix at kernel.cu:57`, or `ldmatrix at kernel.cu:20, called at kernel.cu:57` in a helper of the same file.
pub(crate) fn instruction_name(program: &Program, pc: Pc) -> String {
    let frames = locations(program, pc, None);
    let own = frames.iter().find(|frame| frames.last().is_some_and(|last| last.file == frame.file));
    let mut places: Vec<_> = own.into_iter().chain(frames.last()).map(Location::short_name).collect();
    places.dedup();
    format!("{} at {}", name_of(&program[pc].op), places.join(", called at "))
}

/// What users take for one place: the line of their own source. Without line information, all instructions of a kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Line<'a> {
    Source(&'a str, u32),
    Unknown(&'static str),
}

impl<'a> Line<'a> {
    pub(crate) fn of(program: &'a Program, pc: Pc) -> Self {
        let own = program.source_lines(program[pc].origin).last();
        own.map_or(Self::Unknown(name_of(&program[pc].op)), |at| Self::Source(at.file, at.line))
    }
}

/// Gives a finding its places, and then those of the `further` instructions that lie on other lines.
pub(crate) fn locate(
    program: &Program,
    finding: &mut Finding,
    places: Vec<(Pc, String)>,
    further: impl IntoIterator<Item = (Pc, String)>,
) {
    let (most, mut shown) = (places.len() + MAX_FURTHER_LINES, places);
    for (pc, label) in further {
        if shown.len() < most && shown.iter().all(|(other, _)| Line::of(program, *other) != Line::of(program, pc)) {
            shown.push((pc, label));
        }
    }
    finding.locations = shown.into_iter().flat_map(|(pc, label)| locations(program, pc, Some(label))).collect();
}

/// What a message calls an instruction.
pub(crate) fn name_of(op: &Op) -> &'static str {
    match op {
        Op::Load(_) => "load",
        Op::Store(_) => "store",
        Op::Atomic(..) => "atomic",
        Op::CopyAsync(_) => "cp.async",
        Op::LoadMatrix(..) => "ldmatrix",
        Op::StoreMatrix(..) => "stmatrix",
        Op::MoveMatrix(_) => "movmatrix",
        Op::LoadTile(..) => "wmma.load",
        Op::StoreTile(..) => "wmma.store",
        Op::Mma(_) => "mma",
        Op::Barrier(_) => "barrier",
        Op::Mbarrier(..) => "mbarrier operation",
        Op::Call(_) => "call",
        Op::Exchange(Exchange::Sync) => "warp barrier",
        Op::Exchange(Exchange::Shuffle(_)) => "shuffle",
        Op::Exchange(Exchange::Vote(_)) => "vote",
        Op::Exchange(Exchange::Reduce(_)) => "redux",
        Op::Exchange(_) => "match",
        _ => "instruction",
    }
}
