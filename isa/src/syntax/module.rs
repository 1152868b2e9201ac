//! The top level of a PTX file.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::lexer::{TokenKind, Tokens};
use super::{Item, Storage, VariableDeclaration};
use crate::error::{Problem, PtxLine, Result};
use crate::limits::{Limits, RAISE_PTX_BYTES};
use crate::listing::{MAX_REGISTERS, RegisterLimits};
use crate::program::Language;
use crate::types::{Space, Type};

/// A parsed PTX file.
#[derive(Debug)]
pub struct Module {
    text: String,
    pub(crate) functions: Vec<FunctionDeclaration>,
    pub(crate) variables: Vec<VariableDeclaration>,
    pub(crate) files: FxHashMap<u32, String>,
    /// Each function's place in `functions`.
    pub(crate) function_index: FxHashMap<String, usize>,
    /// Whether the module was compiled with `-G`, which `ptxas` assembles without optimising.
    pub(crate) is_debug: bool,
    pub(crate) is_architecture_specific: bool,
    pub(crate) limits: Limits,
}

#[derive(Debug)]
pub(crate) struct FunctionDeclaration {
    pub(crate) line: PtxLine,
    pub(crate) name: String,
    pub(crate) is_entry: bool,
    pub(crate) results: Vec<VariableDeclaration>,
    pub(crate) parameters: Vec<VariableDeclaration>,
    required_block: Option<[u32; 3]>,
    max_block: Option<[u32; 3]>,
    /// `.minnctapersm`
    min_blocks: u32,
    /// `.maxnreg`
    max_registers: u32,
    required_cluster: Option<[u32; 3]>,
    needs_cluster: bool,
    max_cluster_blocks: Option<u32>,
    /// The text between the braces and its first line. A mere declaration has none.
    body: Option<(Range<usize>, PtxLine)>,
}

/// A kernel's signature.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Kernel {
    /// The name in the PTX, which is mangled for C++.
    pub name: String,
    /// The parameters, in order.
    pub parameters: Vec<Parameter>,
    /// `.reqntid`: the only block that the kernel may be launched with.
    pub required_block: Option<[u32; 3]>,
    /// `.maxntid`: the most threads that a block may have.
    pub max_threads: Option<u32>,
    /// `.reqnctapercluster`: the only cluster that the kernel may be launched with.
    pub required_cluster: Option<[u32; 3]>,
    /// `.explicitcluster`: whether the launch or the kernel has to give the extents of a cluster.
    pub needs_cluster: bool,
    /// `.maxclusterrank`: the most blocks that a cluster may have.
    pub max_cluster_blocks: Option<u32>,
}

/// A kernel's parameter.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Parameter {
    /// The name in the PTX.
    pub name: String,
    /// `None` for an array, which is how a struct is passed.
    pub ty: Option<Type>,
    /// The address in the parameter space.
    pub offset: u64,
    /// The size in bytes.
    pub bytes: u64,
    /// The alignment in bytes.
    pub align: u32,
}

impl Module {
    /// Parses everything but the functions' bodies.
    pub fn parse(text: &str) -> Result<Self> {
        Self::parse_within(text, Limits::default())
    }

    /// Parses like [`Self::parse`] with other limits, which also hold when the module's kernels are compiled.
    pub fn parse_within(text: &str, limits: Limits) -> Result<Self> {
        let limits = limits.clamped();
        if text.len() as u64 > limits.ptx_bytes {
            let message = format!("the PTX is larger than {} bytes", limits.ptx_bytes);
            return Err(Problem::new(PtxLine(1), message).with_help(RAISE_PTX_BYTES));
        }
        let mut tokens = Tokens::new(text, PtxLine(1), limits);
        if !tokens.eat(".version") {
            return tokens
                .expected("`.version`")
                .map_err(|problem| problem.with_help("is this PTX? `nvcc -ptx` writes it"));
        }
        tokens.advance();
        let mut module = Self {
            text: text.into(),
            functions: Vec::new(),
            variables: Vec::new(),
            files: FxHashMap::default(),
            function_index: FxHashMap::default(),
            is_debug: false,
            is_architecture_specific: false,
            limits,
        };
        let mut aliases = Vec::new();
        while tokens.kind != TokenKind::End {
            tokens.count_item()?;
            if tokens.eat(".alias") {
                aliases.push(tokens.list(";", Tokens::name)?);
            } else {
                module.directive(&mut tokens)?;
            }
        }
        for names in aliases {
            if let [alias, target] = names[..]
                && let Some(&index) = module.function_index.get(target)
            {
                module.function_index.insert(alias.into(), index);
            }
        }
        Ok(module)
    }

    fn directive(&mut self, tokens: &mut Tokens<'_>) -> Result<()> {
        let is_extern = tokens.eat(".extern");
        while matches!(tokens.text, ".visible" | ".weak" | ".common") {
            tokens.advance();
        }
        if let Some(Storage::Memory(Space::Global | Space::Shared | Space::Const)) = Storage::named(tokens.text) {
            self.variables.extend(tokens.declarations(is_extern)?);
        } else if matches!(tokens.text, ".entry" | ".func") {
            self.define(tokens.function()?)?;
        } else if tokens.eat(".target") {
            self.is_architecture_specific = tokens.name()?.ends_with(['a', 'f']);
            while tokens.eat(",") {
                self.is_debug |= tokens.name()? == "debug";
            }
        } else if tokens.eat(".address_size") {
            if tokens.count()? != 64 {
                return tokens.problem("only `.address_size 64` is supported");
            }
        } else if tokens.eat(".file") {
            let line = tokens.line;
            let index = tokens.count()?;
            // Clang gives the folder and the name apart.
            let parts = std::iter::from_fn(|| tokens.take(TokenKind::Text)).map(|part| &part[1..part.len() - 1]);
            let Some(path) = parts
                .map(str::to_owned)
                .reduce(|folder, name| if name.starts_with('/') { name } else { folder + "/" + &name })
            else {
                return tokens.expected("a path in quotes");
            };
            self.files.insert(index, unescaped(&path));
            tokens.skip_line(line);
        } else if tokens.eat(".section") {
            tokens.advance();
            tokens.skip_braces()?;
        } else if tokens.eat(".pragma") {
            tokens.skip_statement();
        } else if !tokens.eat(";") {
            return tokens.expected("a kernel, a function, a variable or a directive");
        }
        Ok(())
    }

    /// Adds a function. A definition takes the place of its declarations.
    fn define(&mut self, function: FunctionDeclaration) -> Result<()> {
        let index = *self.function_index.entry(function.name.clone()).or_insert(self.functions.len());
        match self.functions.get_mut(index) {
            None => self.functions.push(function),
            Some(known) if !known.is_defined() => *known = function,
            Some(_) if function.is_defined() => {
                return Err(Problem::new(function.line, format!("`{}` is defined twice", function.name)));
            }
            Some(_) => {}
        }
        Ok(())
    }

    /// The text, with line information that makes each instruction of the machine code name its PTX line.
    pub fn with_own_lines(&self) -> String {
        super::text::with_own_lines(&self.text)
    }

    /// The kernels, in the order of the text.
    pub fn kernels(&self) -> impl Iterator<Item = Kernel> {
        self.functions
            .iter()
            .filter(|function| function.is_entry && function.is_defined())
            .map(FunctionDeclaration::signature)
    }

    /// The kernel with exactly that name.
    pub fn kernel(&self, name: &str) -> Option<Kernel> {
        let function = &self.functions[*self.function_index.get(name)?];
        (function.is_entry && function.is_defined()).then(|| function.signature())
    }

    /// Guesses a kernel's language. Triton uses LLVM's own back end, as Clang does, and unlike Clang it fixes the size
    /// of the block.
    pub(crate) fn language_of(&self, kernel: usize) -> Language {
        let is_from_llvm = self.text.lines().take(8).any(|line| line.contains("Generated by LLVM NVPTX Back-End"));
        if is_from_llvm && self.functions[kernel].required_block.is_some() { Language::Triton } else { Language::Cuda }
    }

    /// Parses a function's body, and subtracts its items from `items_left`, the number that the limits still allow.
    pub(crate) fn body(
        &self,
        function: &FunctionDeclaration,
        items_left: &mut usize,
        problems: &mut Vec<Problem>,
    ) -> Vec<Item<'_>> {
        let Some((range, line)) = function.body.clone() else { return Vec::new() };
        let mut tokens = Tokens::new(&self.text[range], line, self.limits);
        tokens.items_left = *items_left;
        let items = tokens.body(problems);
        *items_left = tokens.items_left;
        items
    }
}

/// Removes the escapes from a path. Compilers double a backslash, and write bytes outside ASCII in octal. Any other
/// backslash is taken as a Windows separator.
fn unescaped(path: &str) -> String {
    let mut rest = path.as_bytes();
    let mut bytes = Vec::new();
    loop {
        let (byte, length) = match *rest {
            [] => return String::from_utf8_lossy(&bytes).into(),
            [b'\\', byte @ (b'\\' | b'"'), ..] => (byte, 2),
            [b'\\', a @ b'2'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', ..] => ((a & 3) << 6 | (b & 7) << 3 | c & 7, 4),
            [byte, ..] => (byte, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
}

impl FunctionDeclaration {
    pub(crate) fn is_defined(&self) -> bool {
        self.body.is_some()
    }

    pub(crate) fn register_limits(&self, given: Option<u32>) -> RegisterLimits {
        let threads = self.required_block.or(self.max_block).into_iter().flatten().fold(1, u32::saturating_mul);
        RegisterLimits { given, threads, min_blocks: self.min_blocks, max_registers: self.max_registers }
    }

    pub(crate) fn signature(&self) -> Kernel {
        let mut end = 0u64;
        let place = |parameter: &VariableDeclaration| {
            let offset = end.next_multiple_of(parameter.align.into());
            end = offset + parameter.bytes;
            let ty = parameter.ty.filter(|_| !parameter.is_array && parameter.vector == 1);
            Parameter { name: parameter.name.clone(), ty, offset, bytes: parameter.bytes, align: parameter.align }
        };
        Kernel {
            name: self.name.clone(),
            parameters: self.parameters.iter().map(place).collect(),
            required_block: self.required_block,
            max_threads: self.max_block.map(|block| block.into_iter().fold(1, u32::saturating_mul)),
            required_cluster: self.required_cluster,
            needs_cluster: self.needs_cluster,
            max_cluster_blocks: self.max_cluster_blocks,
        }
    }
}

impl Tokens<'_> {
    fn function(&mut self) -> Result<FunctionDeclaration> {
        let line = self.line;
        let is_entry = self.advance() == ".entry";
        let results = self.parameters()?;
        let name = self.name()?.into();
        let parameters = self.parameters()?;
        let mut function = FunctionDeclaration {
            line,
            name,
            is_entry,
            results,
            parameters,
            required_block: None,
            max_block: None,
            min_blocks: 1,
            max_registers: MAX_REGISTERS,
            required_cluster: None,
            needs_cluster: false,
            max_cluster_blocks: None,
            body: None,
        };
        while self.kind == TokenKind::Dotted {
            let line = self.line;
            match self.text {
                ".reqntid" => function.required_block = Some(self.extents()?),
                ".maxntid" => function.max_block = Some(self.extents()?),
                ".reqnctapercluster" => function.required_cluster = Some(self.extents()?),
                ".maxclusterrank" => function.max_cluster_blocks = Some(self.extents()?[0]),
                ".explicitcluster" => {
                    self.advance();
                    function.needs_cluster = true;
                }
                ".blocksareclusters" => return Err(Problem::new(line, "`.blocksareclusters` is not supported")),
                ".minnctapersm" => function.min_blocks = self.extents()?[0],
                ".maxnreg" => function.max_registers = self.extents()?[0],
                ".maxnctapersm" | ".noreturn" | ".abi_preserve" | ".abi_preserve_control" => _ = self.extents()?,
                ".pragma" => self.skip_statement(),
                _ => break,
            }
        }
        if self.text == "{" {
            let line = self.line;
            function.body = Some((self.skip_braces()?, line));
        }
        Ok(function)
    }

    fn parameters(&mut self) -> Result<Vec<VariableDeclaration>> {
        if self.eat("(") { self.list(")", Self::parameter) } else { Ok(Vec::new()) }
    }

    /// A directive with up to three numbers.
    fn extents(&mut self) -> Result<[u32; 3]> {
        self.advance();
        let mut extents = [1; 3];
        for (axis, extent) in extents.iter_mut().enumerate() {
            let has_extent = if axis == 0 { self.kind == TokenKind::Integer } else { self.eat(",") };
            if !has_extent {
                break;
            }
            *extent = self.count()?;
        }
        Ok(extents)
    }
}
