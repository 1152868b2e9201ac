//! A function's body: its scopes, its frame, its line information and its statements.

use super::inlining::Inlining;
use super::scope::{LexicalScope, Register, Symbol, VariableKind, VariableLocation};
use super::variables::{VariableTable, depot_offsets};
use super::{Decoder, MatrixCache};
use crate::error::{Problem, PtxLine, Result};
use crate::gpu::Gpu;
use crate::image::Image;
use crate::ir::{Action, Body, Input, IrInstruction, Label, Reg, Rows};
use crate::limits::RAISE_REGISTERS;
use crate::op::{Op, Roots, Special};
use crate::program::{Frame, Origin, Span};
use crate::shared::SharedLayout;
use crate::source::Sources;
use crate::syntax::{FunctionDeclaration, Item, Operand, Statement, Storage, VariableDeclaration};
use crate::types::{Space, Type};

/// The most local memory that a thread can have on the GPU.
const MAX_FRAME_BYTES: u64 = 512 << 10;

/// What all functions of a program share while they are decoded.
pub(crate) struct Context<'a> {
    pub(crate) image: &'a Image,
    pub(crate) gpu: &'a Gpu,
    pub(crate) unavailable: super::Unavailable,
    pub(crate) shared: &'a SharedLayout,
    pub(crate) sources: Sources,
    pub(crate) matrices: MatrixCache,
    pub(crate) problems: Vec<Problem>,
    /// The registers of the functions that are decoded already.
    pub(crate) registers: u64,
    /// The targets of all `brx.idx` so far. Each has a copy of its list, however short its text.
    pub(crate) branch_targets: usize,
    pub(crate) variables: VariableTable,
    /// The position in the program of the function that is being decoded.
    pub(crate) function: usize,
    /// See [`Program::reaches_peers`](crate::Program::reaches_peers).
    pub(crate) reaches_peers: bool,
    /// Whether the `tcgen05` instructions so far have `.cta_group::2`.
    pub(crate) uses_pairs: Option<bool>,
    /// The instructions in the routines of all `tcgen05` instructions so far.
    pub(crate) routine_instructions: usize,
}

pub(crate) struct Decoded {
    pub(crate) body: Body,
    pub(crate) frame: Frame,
}

pub(super) struct FunctionState<'a> {
    pub(super) body: Body,
    pub(super) is_kernel: bool,
    /// Where `ret` goes.
    pub(super) end: Label,
    pub(super) carry: Reg,
    /// The local address of the frame.
    pub(super) frame_pointer: Input,
    /// The sorted offsets of the objects in the function's `__local_depot`.
    pub(super) depot_offsets: Vec<u64>,
    /// The name and the location of the `__local_depot`, once it is declared.
    pub(super) depot: Option<(&'a str, VariableLocation)>,
    scopes: Vec<LexicalScope<'a>>,
    frame_top: u64,
    frame_bytes: u64,
    frame_align: u32,
    /// The registers of the other functions.
    registers_before: u64,
}

impl<'a> FunctionState<'a> {
    pub(super) fn find(&self, name: &str) -> Option<Symbol> {
        self.scopes.iter().rev().find_map(|scope| scope.find(name))
    }

    fn define(&mut self, name: &'a str, symbol: Symbol) -> bool {
        self.scopes.last_mut().is_some_and(|scope| scope.names.insert(name, symbol).is_none())
    }

    /// Reserves bytes in the frame until the current scope closes.
    pub(super) fn reserve(&mut self, bytes: u64, align: u32, line: PtxLine) -> Result<Span> {
        let offset = self.frame_top.next_multiple_of(align.into());
        if offset + bytes > MAX_FRAME_BYTES || u64::from(align) > MAX_FRAME_BYTES {
            return Err(Problem::new(line, "this takes more than the 512 KiB of local memory that a thread can have"));
        }
        self.frame_top = offset + bytes;
        self.frame_bytes = self.frame_bytes.max(self.frame_top);
        self.frame_align = self.frame_align.max(align);
        Ok(Span { offset: offset as u32, bytes: bytes as u32 })
    }

    fn place(&mut self, variable: &'a VariableDeclaration, space: Space, address: u64) {
        self.define(&variable.name, Symbol::Variable(variable.at(space, address)));
    }

    fn declare(&mut self, variable: &'a VariableDeclaration, shared_address: Option<u32>) -> Result<()> {
        let refuse = |what: &str| Err(Problem::new(variable.line, format!("`{}`: {what}", variable.name)));
        match (variable.storage, variable.ty) {
            (_, None) => return refuse("textures and surfaces are not supported"),
            (Storage::Register, _) if variable.is_array => return refuse("registers cannot be arrays"),
            (Storage::Register, Some(ty)) => {
                let register = Register { first: Reg(self.body.registers), ty, vector: variable.vector };
                let end = u64::from(self.body.registers)
                    + u64::from(register.rows()) * u64::from(variable.numbered.unwrap_or(1));
                let limit = self.body.limits.registers;
                if self.registers_before + end > limit {
                    return refuse(&format!("a kernel and its functions may declare at most {limit} registers"))
                        .map_err(|problem| problem.with_help(RAISE_REGISTERS));
                }
                self.body.registers = end as u32;
                match (variable.numbered, self.scopes.last_mut()) {
                    (Some(count), Some(scope)) => _ = scope.numbered.insert(&variable.name, (register, count)),
                    _ => _ = self.define(&variable.name, Symbol::Register(register)),
                }
            }
            (Storage::Memory(Space::Shared), _) => {
                self.place(variable, Space::Shared, shared_address.unwrap_or(0).into())
            }
            (Storage::Memory(Space::Local | Space::Param), _) => {
                let span = self.reserve(variable.bytes, variable.align, variable.line)?;
                self.place(variable, Space::Local, span.offset.into());
                if variable.name.starts_with("__local_depot") {
                    self.depot = Some((&variable.name, variable.at(Space::Local, span.offset.into())));
                }
            }
            _ => return refuse("`.global` and `.const` variables are supported only outside functions"),
        }
        Ok(())
    }

    /// Opens the scope that starts at the first of `items`. Its labels are defined at once, since branches may go
    /// forward.
    fn open_scope(&mut self, items: &'a [Item<'a>], problems: &mut Vec<Problem>) {
        self.scopes.push(LexicalScope { frame_start: self.frame_top, ..LexicalScope::default() });
        let mut depth = 0;
        for item in items {
            match item {
                Item::Open => depth += 1,
                Item::Close if depth == 0 => break,
                Item::Close => depth -= 1,
                Item::Label(name, line) if depth == 0 => {
                    let label = self.body.new_label();
                    if !self.define(name, Symbol::Label(label)) {
                        problems.push(Problem::new(*line, format!("the label `{name}` is defined twice")));
                    }
                }
                _ => {}
            }
        }
    }

    fn label(&self, name: &str) -> Option<Label> {
        if let Some(Symbol::Label(label)) = self.find(name) { Some(label) } else { None }
    }

    fn push(&mut self, action: Action, outputs: &[Reg], origin: Origin) {
        self.body.instructions.push(IrInstruction {
            action,
            guard: None,
            outputs: outputs.into(),
            inputs: Rows::new(),
            origin,
        });
    }

    fn decoder<'decoder>(
        &'decoder mut self,
        context: &'decoder mut Context<'a>,
        statement: &'decoder Statement<'a>,
        origin: Origin,
    ) -> Decoder<'decoder, 'a> {
        Decoder {
            opcode: statement.opcode,
            outputs: Rows::new(),
            inputs: Rows::new(),
            statement,
            modifiers: statement.modifiers.iter().copied().collect(),
            operands_taken: 0,
            guard: None,
            origin: Origin { line: statement.line, ..origin },
            epilogue: Vec::new(),
            named: Roots::default(),
            frame_offset: None,
            function: self,
            context,
        }
    }

    /// Gives each parameter or result its place in the frame. One that is a register passes through the frame too.
    fn parameters(&mut self, variables: &'a [VariableDeclaration]) -> Result<Vec<Span>> {
        let mut spans = Vec::new();
        for variable in variables {
            spans.push(self.reserve(variable.bytes, variable.align, variable.line)?);
            match variable.storage {
                Storage::Register => self.declare(variable, None)?,
                _ => self.place(variable, Space::Local, spans[spans.len() - 1].offset.into()),
            }
        }
        Ok(spans)
    }

    /// Loads from the frame the parameters that are registers, or stores there the results that are registers.
    fn transfer(
        &mut self,
        context: &mut Context<'a>,
        variables: &'a [VariableDeclaration],
        spans: &[Span],
        load: bool,
    ) -> Result<()> {
        for (variable, &span) in
            variables.iter().zip(spans).filter(|(variable, _)| variable.storage == Storage::Register)
        {
            let statement = Statement {
                line: variable.line,
                guard: None,
                opcode: "ld",
                modifiers: Vec::new(),
                used_bytes: None,
                operands: Ok(Vec::new()),
            };
            let ty = variable.ty.unwrap_or(Type::B64);
            self.decoder(context, &statement, Origin::default()).transfer(
                &Operand::Name(&variable.name, None),
                ty,
                span,
                load,
            )?;
        }
        Ok(())
    }
}

/// Decodes function `index` of the module. Problems in its statements go to the context, so that all are found.
pub(crate) fn decode_function<'a>(context: &mut Context<'a>, index: usize, items: &'a [Item<'a>]) -> Result<Decoded> {
    let function: &'a FunctionDeclaration = &context.image.module().functions[index];
    let limits = context.image.module().limits;
    let mut body = Body { line: function.line, limits, ..Body::default() };
    let end = body.new_label();
    let carry = body.new_register();
    let frame_pointer = body.new_register();
    let mut state = FunctionState {
        body,
        is_kernel: function.is_entry,
        end,
        carry,
        frame_pointer: if function.is_entry { Input::ZERO } else { frame_pointer.into() },
        depot_offsets: depot_offsets(items),
        depot: None,
        scopes: vec![LexicalScope::default()],
        frame_top: 0,
        frame_bytes: 0,
        frame_align: 16,
        registers_before: context.registers,
    };
    let mut origin = Origin { line: function.line, source: None };
    let mut parameters = Vec::new();
    let mut results = Vec::new();
    if function.is_entry {
        for (variable, parameter) in function.parameters.iter().zip(function.signature().parameters) {
            state.place(variable, Space::Param, parameter.offset);
        }
    } else {
        state.push(Action::Op(Op::Special(Special::Frame)), &[frame_pointer], origin);
        parameters = state.parameters(&function.parameters)?;
        results = state.parameters(&function.results)?;
        state.transfer(context, &function.parameters, &parameters, true)?;
    }

    state.open_scope(items, &mut context.problems);
    let mut inlining = Inlining::default();
    for (position, item) in items.iter().enumerate() {
        match item {
            Item::Open => state.open_scope(&items[position + 1..], &mut context.problems),
            Item::Close => state.frame_top = state.scopes.pop().map_or(0, |scope| scope.frame_start),
            Item::Label(name, line) => match state.label(name) {
                Some(label) => state.push(Action::Label(label), &[], origin),
                None => {
                    context.problems.push(Problem::new(*line, format!("`{name}` is both a label and something else")))
                }
            },
            Item::Declaration(variable) => state.declare(variable, context.shared.address(Some(index), position))?,
            Item::Targets(name, targets) => {
                let Some(labels) = targets.iter().map(|target| state.label(target)).collect() else {
                    return Err(Problem::new(origin.line, format!("`{name}` lists a label that is not defined")));
                };
                state.define(name, Symbol::Targets(labels));
            }
            Item::NoUnroll => {
                if let Some(Action::Label(label)) = state.body.instructions.last().map(|last| &last.action) {
                    state.body.rolled_loops.push(*label);
                }
            }
            Item::Location(location) => origin.source = Some(inlining.enter(location, &mut context.sources)),
            Item::Statement(statement) => {
                origin.line = statement.line;
                let first_instruction = state.body.instructions.len();
                if let Err(problem) = state.decoder(context, statement, origin).run() {
                    context.problems.push(problem);
                }
                inlining.add_instructions(&state.body, first_instruction);
            }
        }
    }

    inlining.resolve(&mut state.body);
    state.push(Action::Label(end), &[], origin);
    state.transfer(context, &function.results, &results, false)?;
    state.push(Action::Op(if function.is_entry { Op::Exit } else { Op::Return }), &[], origin);
    let frame = Frame { bytes: state.frame_bytes as u32, align: state.frame_align, parameters, results };
    context.registers += u64::from(state.body.registers);
    Ok(Decoded { body: state.body, frame })
}

impl VariableDeclaration {
    pub(crate) fn at(&self, space: Space, address: u64) -> VariableLocation {
        let kind = match self.storage {
            Storage::Memory(Space::Param) => VariableKind::Parameter,
            _ if self.is_extern => VariableKind::Dynamic,
            _ => VariableKind::Sized,
        };
        VariableLocation {
            space,
            address,
            bytes: self.bytes,
            element_bytes: self.ty.map_or(8, Type::bytes) * self.vector,
            kind,
        }
    }
}
