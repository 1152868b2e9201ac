//! From instructions to places in the user's source.

use lanescope_isa::{Pc, Program};
use rustc_hash::FxHashMap;

use super::Location;
use super::detail::{InstructionAt, Role};

/// The most lines that a finding shows besides its main places.
const MAX_FURTHER_LINES: usize = 4;

/// Every frame of an instruction's place, innermost first. The role goes to the outermost, the author's own line.
pub(crate) fn locations(program: &Program, pc: Pc, role: Option<Role>) -> Vec<Location> {
    let origin = program[pc].origin;
    let bare = Location { ptx_line: origin.line.0, ..Location::default() };
    let frames = program.source_lines(origin).map(|at| {
        let column = Some(at.column).filter(|&column| column > 0);
        Location { file: Some(at.file.into()), line: Some(at.line), column, inlined: true, ..bare.clone() }
    });
    let mut frames: Vec<_> = frames.collect();
    let outermost = frames.pop().unwrap_or(bare);
    frames.push(Location { inlined: false, role, ..outermost });
    frames
}

/// The locations of a finding's `main` places, and then of those `further` ones that lie on other lines.
pub(crate) fn finding_locations(
    program: &Program,
    main: Vec<(Pc, Role)>,
    further: impl IntoIterator<Item = (Pc, Role)>,
) -> Vec<Location> {
    let most = main.len() + MAX_FURTHER_LINES;
    let mut shown = main;
    for (pc, role) in further {
        let line = SourceLine::of(program, pc);
        if shown.len() < most && shown.iter().all(|(other, _)| SourceLine::of(program, *other) != line) {
            shown.push((pc, role));
        }
    }
    shown.into_iter().flat_map(|(pc, role)| locations(program, pc, Some(role))).collect()
}

/// The PTX lines of instructions that are in order, each once.
pub(crate) fn ptx_lines(program: &Program, pcs: &[Pc]) -> Vec<u32> {
    let mut lines: Vec<_> = pcs.iter().map(|&pc| program[pc].origin.line.0).collect();
    lines.dedup();
    lines
}

impl InstructionAt {
    pub(crate) fn new(program: &Program, pc: Pc) -> Self {
        Self { instruction: program[pc].op.name(), locations: locations(program, pc, None) }
    }
}

/// What users take for one place in their code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum SourceLine<'a> {
    /// A file and a line of their own source.
    Known(&'a str, u32),
    /// Without line information, all instructions with this name count as one place.
    Unknown(&'static str),
}

impl<'a> SourceLine<'a> {
    pub(crate) fn of(program: &'a Program, pc: Pc) -> Self {
        let outermost = program.source_lines(program[pc].origin).last();
        outermost.map_or(Self::Unknown(program[pc].op.name()), |at| Self::Known(at.file, at.line))
    }
}

/// Groups the instructions that unrolling has made of one statement: those with the same name and source line.
pub(crate) struct Statements(Vec<Pc>);

impl Statements {
    pub(crate) fn of(program: &Program) -> Self {
        let mut firsts = FxHashMap::default();
        let first = |pc| *firsts.entry((SourceLine::of(program, pc), program[pc].op.name())).or_insert(pc);
        Self((0..program.code.len() as u32).map(Pc).map(first).collect())
    }

    /// The first instruction of an instruction's statement, which stands for all of them.
    #[inline]
    pub(crate) fn first(&self, pc: Pc) -> Pc {
        self.0[pc.0 as usize]
    }
}
