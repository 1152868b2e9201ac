//! Reads what `nvdisasm -g -c -hex` prints.
//!
//! ```text
//! .L_x_2:
//!     //## File "kernel.ptx", line 76
//!     /*0280*/   @P0 LDG.E R10, desc[UR6][R10.64] ;   /* 0x000000060a0a7981 */
//!                                                     /* 0x000ea8000c1e1900 */
//! ```

use crate::error::PtxLine;

/// The name of each routine that `ptxas` adds, such as the slow path of a division, starts like this.
const INTERNAL: &str = "$__internal";

/// How the compiler has scheduled an instruction. The hardware checks no dependence by itself.
///
/// The fields are those of Jia et al., "Dissecting the NVIDIA Volta GPU Architecture via Microbenchmarking", 2018.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Control {
    /// The cycles until the warp may issue its next instruction.
    pub stall: u8,
    /// The scoreboard that is busy until the result is ready.
    pub result_scoreboard: Option<u8>,
    /// The scoreboard that is busy until the operands have been read.
    pub operand_scoreboard: Option<u8>,
    /// A bit for each scoreboard that the instruction waits for.
    pub waits: u8,
}

impl Control {
    /// The scoreboards of a warp.
    pub const SCOREBOARDS: usize = 6;
    /// The schedule of an operation that is part of the instruction before it.
    pub(super) const NONE: Self = Self { stall: 0, result_scoreboard: None, operand_scoreboard: None, waits: 0 };

    /// The fields in the upper half of an instruction's 128 bits.
    fn of(upper: u64) -> Self {
        let field = |start: u32, bits: u32| (upper >> start & ((1 << bits) - 1)) as u8;
        let scoreboard = |start| Some(field(start, 3)).filter(|&index| usize::from(index) < Self::SCOREBOARDS);
        Self {
            stall: field(41, 4),
            result_scoreboard: scoreboard(46),
            operand_scoreboard: scoreboard(49),
            waits: field(52, 6),
        }
    }
}

pub(super) struct SassInstruction<'a> {
    /// The labels that lead to it.
    pub(super) labels: Vec<&'a str>,
    /// The position in the code, counted in instructions.
    pub(super) address: u32,
    pub(super) line: PtxLine,
    pub(super) guard: Option<&'a str>,
    /// The opcode with its modifiers.
    pub(super) name: &'a str,
    pub(super) operands: &'a str,
    pub(super) control: Control,
}

/// The machine code of one kernel and of the functions that it calls, without the routines that `ptxas` adds.
pub struct Disassembly<'a>(pub(super) Vec<SassInstruction<'a>>);

impl<'a> SassInstruction<'a> {
    pub(super) fn opcode(&self) -> &'a str {
        self.name.split('.').next().unwrap_or_default()
    }

    pub(super) fn has(&self, modifier: &str) -> bool {
        self.name.split('.').skip(1).any(|own| own == modifier)
    }

    /// The labels that it may jump to.
    pub(super) fn targets(&self) -> impl Iterator<Item = &'a str> {
        let named = self.operands.split_once("`(").or(self.operands.split_once("BRANCH_TARGETS "));
        named.into_iter().flat_map(|(_, rest)| rest.split([')', '"']).next().unwrap_or_default().split(','))
    }

    /// The name of the routine of `ptxas` that it calls.
    pub(super) fn routine(&self) -> Option<&'a str> {
        self.targets().find(|target| self.opcode() == "CALL" && target.starts_with(INTERNAL))
    }

    pub(super) fn ends_block(&self) -> bool {
        matches!(self.opcode(), "BRA" | "BRX" | "JMP" | "CALL" | "RET" | "EXIT" | "BPT") && self.routine().is_none()
    }

    /// Whether the next instruction may follow it. A branch can have a second predicate among its operands.
    pub(super) fn may_go_on(&self) -> bool {
        let has_condition = self.opcode() == "BRA" && self.operands.contains(',');
        let is_indirect_call = self.opcode() == "CALL" && self.has("ABS");
        !self.ends_block() || self.guard.is_some() || has_condition || is_indirect_call
    }

    /// For each operand after the first, the number of its general-purpose register, and whether it stays in the
    /// reuse cache.
    pub(super) fn source_registers(&self) -> impl Iterator<Item = Option<(u8, bool)>> {
        let is_result = |operand: &&str| operand.starts_with('P');
        let operands = self.operands.split(", ").skip(1).skip_while(is_result);
        operands.map(|operand| {
            let name = operand.trim_start_matches(['-', '|', '~']).strip_prefix('R')?;
            Some((name.split(['.', '|']).next()?.parse().ok()?, name.contains(".reuse")))
        })
    }

    /// The number that is its second operand.
    pub(super) fn count(&self) -> Option<u32> {
        let number = self.operands.split(',').nth(1)?.trim().strip_prefix("0x")?;
        u32::from_str_radix(number, 16).ok()
    }
}

/// The mask of the scoreboards in a list such as `{5,1,0}`.
fn listed_scoreboards(operands: &str) -> u8 {
    (0..Control::SCOREBOARDS as u8)
        .filter(|index| operands.contains(char::from(b'0' + index)))
        .map(|index| 1 << index)
        .sum()
}

fn hex_word(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim().strip_prefix("/* 0x")?.strip_suffix(" */")?, 16).ok()
}

impl<'a> Disassembly<'a> {
    /// Reads the code of a kernel. Gives `None` if the text has none, or has it in an unknown form.
    pub fn parse(text: &'a str, kernel: &str) -> Option<Self> {
        let mut instructions = Vec::new();
        let mut labels = Vec::new();
        let mut line = PtxLine(0);
        let mut is_in_kernel = false;
        let mut is_internal = false;
        let mut rows = text.lines().map(str::trim);
        while let Some(row) = rows.next() {
            if let Some(section) = row.strip_prefix(".section") {
                is_in_kernel = section.trim().split(',').next()?.strip_prefix(".text.") == Some(kernel);
            } else if !is_in_kernel {
                continue;
            } else if row.starts_with("//## File") {
                line = PtxLine(row.split_once("\", line ")?.1.split(' ').next()?.parse().ok()?);
            } else if let Some(label) = row.strip_suffix(':') {
                is_internal = label.starts_with(INTERNAL) || is_internal && label.starts_with('.');
                labels.push(label);
            } else if let Some((offset, rest)) = row.strip_prefix("/*").and_then(|row| row.split_once("*/")) {
                let statement = rest.split_once(';')?.0.trim();
                let (guard, statement) = match statement.strip_prefix('@') {
                    Some(guarded) => guarded.split_once(' ').map(|(guard, rest)| (Some(guard), rest))?,
                    None => (None, statement),
                };
                let (name, operands) = statement.split_once(' ').unwrap_or((statement, ""));
                let mut control = Control::of(hex_word(rows.next()?)?);
                control.waits |= if name == "DEPBAR" { listed_scoreboards(operands) } else { 0 };
                let instruction = SassInstruction {
                    labels: std::mem::take(&mut labels),
                    address: u32::from_str_radix(offset, 16).ok()? / 16,
                    line,
                    guard,
                    name,
                    operands: operands.trim(),
                    control,
                };
                instructions.extend((!is_internal).then_some(instruction));
            }
        }
        (!instructions.is_empty()).then_some(Self(instructions))
    }
}
