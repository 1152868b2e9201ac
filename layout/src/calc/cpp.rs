//! The statements of C++: declarations, aliases, structs, templates, functions, namespaces and `if`.
//!
//! A type of CuTe has one value, and here the two are the same: `using A = decltype(a)` and `auto b = A{}` both copy.

use std::ops::Range;

use super::definition::{Body, Parameter};
use super::names::{Names, key};
use super::parser::{Context, Parsed, Parser, Term};
use super::scan::{after_brackets, cpp_statement_end, find_outside_brackets, leading_word, split};
use super::source::Dialect;
use super::{Kind, constants};

/// The words of a declaration that say nothing about its value.
const SPECIFIERS: &str = "static constexpr const inline extern volatile typename mutable friend __shared__ __device__ \
    __host__ __global__ __forceinline__ __constant__ __restrict__ __grid_constant__ CUTE_HOST_DEVICE CUTE_DEVICE \
    CUTE_HOST CUTLASS_HOST_DEVICE CUTLASS_DEVICE CUTLASS_GLOBAL CUTLASS_GRID_CONSTANT CUTE_INLINE_CONSTANT CUTE_UNROLL \
    CUTE_NO_UNROLL CUTLASS_PRAGMA_UNROLL CUTLASS_PRAGMA_NO_UNROLL";
/// The specifiers that have arguments.
const ATTRIBUTES: &[&str] = &["alignas", "__align__", "__launch_bounds__", "__attribute__", "CUTE_ALIGNAS"];

/// The start of a declaration, up to its name.
struct Declared {
    /// Where the type is written.
    written: Range<usize>,
    is_pointer: bool,
}

impl Parser<'_, '_> {
    /// Reads a statement, unless it is an assignment or an expression.
    pub(super) fn cpp_statement(&mut self) -> Parsed<bool> {
        let context = Context { brackets_group: true, spans_lines: true, ..self.context };
        self.with(context, |parser| {
            let start = parser.start();
            let templates = parser.template_header()?;
            let has_specifiers = parser.specifiers()?;
            let is_cpp = parser.source.dialect == Dialect::Cpp;
            match leading_word(parser.peek()) {
                "using" => parser.alias(start, templates)?,
                "typedef" if parser.eat_word("typedef") => return parser.declaration(start, None, true),
                "struct" | "class" | "union" if is_cpp => parser.structure(start, templates)?,
                "namespace" if is_cpp => parser.namespace(start)?,
                "enum" if is_cpp => parser.enumeration(start)?,
                "if" if is_cpp => parser.if_statement(start)?,
                "public" | "private" | "protected" if is_cpp => _ = (parser.word(), parser.expect(":")?),
                word @ ("for" | "while" | "do" | "switch") if is_cpp => {
                    parser.word();
                    return parser.invalid(start, format!("`{word}` is not carried out"));
                }
                // Pasted text may start or end in the middle of a block.
                _ if is_cpp && parser.eat("}") => {}
                _ if is_cpp && parser.peek().starts_with('{') => {
                    if let Some(body) = parser.braces()? {
                        parser.scoped(body)?;
                    }
                }
                _ => return parser.declaration(start, templates, has_specifiers),
            }
            Ok(true)
        })
    }

    fn template_header(&mut self) -> Parsed<Option<Vec<Parameter>>> {
        if leading_word(self.peek()) != "template" || !self.peek()["template".len()..].trim_start().starts_with('<') {
            return Ok(None);
        }
        self.word();
        self.skip_brackets().map(|list| Some(Parameter::list(self.text, list, false)))
    }

    /// Skips specifiers, and says whether there were any.
    fn specifiers(&mut self) -> Parsed<bool> {
        let start = self.position;
        loop {
            let word = leading_word(self.peek());
            if SPECIFIERS.split_whitespace().any(|specifier| specifier == word) {
                self.word();
            } else if ATTRIBUTES.contains(&word) || self.peek().starts_with("[[") && self.source.dialect == Dialect::Cpp
            {
                self.word();
                self.skip_brackets()?;
            } else {
                return Ok(self.position > start);
            }
        }
    }

    /// The range within the braces that are next. If they are never closed, the parser goes on inside them.
    fn braces(&mut self) -> Parsed<Option<Range<usize>>> {
        if !self.peek().starts_with('{') {
            return self.expected("`{`");
        }
        match self.skip_brackets() {
            Err(_) if self.session.exhausted.is_none() => self.expect("{").map(|()| None),
            body => body.map(Some),
        }
    }

    /// Evaluates a block, and gives the names that it declares.
    fn scoped(&mut self, body: Range<usize>) -> Parsed<Names> {
        let after = self.position;
        self.locals.push(Names::new());
        let result = self.block(body);
        let names = self.locals.pop().unwrap_or_default();
        self.position = after;
        result.map(|()| names)
    }

    /// Skips a type, if a name follows it.
    fn declared_type(&mut self, has_specifiers: bool) -> Parsed<Option<Declared>> {
        let start = self.start();
        while ["unsigned", "signed", "long", "short"].iter().any(|word| self.eat_word(word)) {}
        if self.position > start {
            _ = self.eat_word("int") || self.eat_word("char");
        }
        while self.position <= start || self.peek().starts_with("::") {
            let Some(&(word, _)) = self.path().last() else { return Ok(None) };
            if self.peek().starts_with('<') || word == "decltype" && self.peek().starts_with('(') {
                let end = after_brackets(self.text, self.start());
                self.charge(start, end.unwrap_or(self.text.len()) - start)?;
                let Some(end) = end.filter(|_| word != "Sw") else { return Ok(None) };
                self.position = end;
            }
        }
        let written = start..self.position;
        let ends_line = self.is_at_line_end() && !has_specifiers;
        let mut is_pointer = false;
        while self.specifiers()? || self.peek().starts_with(['*', '&']) {
            is_pointer |= self.eat("*");
            self.eat("&");
        }
        let name = leading_word(self.peek());
        let after = self.peek()[name.len()..].trim_start();
        let is_value = matches!(self.lookup(&self.text[written.clone()]), Some(Ok(Kind::Int(_) | Kind::Swizzle(_))));
        let is_product = self.text[written.end..self.start()].contains(['*', '&'])
            && !has_specifiers
            && (is_value
                || self.source.dialect == Dialect::Plain && constants::find(&self.text[written.clone()]).is_none()
                || matches!(leading_word(&self.text[start..]), "size" | "cosize" | "rank"));
        let is_operator = matches!(name, "and" | "or" | "if") || name == "o" && after.starts_with('(');
        let is_name = !name.is_empty() && !is_operator;
        let ends_name =
            after.is_empty() || after.starts_with(['=', ';', ',', '(', '{', '[']) && !after.starts_with("==");
        let is_binding = &self.text[written.clone()] == "auto" && self.peek().starts_with('[');
        let is_function = after.starts_with('(') && self.text[written.clone()] == *"void";
        let is_declaration = is_binding || is_name && ends_name && (!ends_line || is_function) && !is_product;
        Ok(is_declaration.then_some(Declared { written, is_pointer }))
    }

    /// Reads a declaration of variables or of a function, if one is next.
    fn declaration(&mut self, start: usize, templates: Option<Vec<Parameter>>, has_specifiers: bool) -> Parsed<bool> {
        let before = self.position;
        let Some(declared) = self.declared_type(has_specifiers || templates.is_some())? else {
            self.position = before;
            return if templates.is_some() { self.expected("a declaration") } else { Ok(false) };
        };
        if self.peek().starts_with('[') {
            return self.structured_binding(start).map(|()| true);
        }
        let mut name = self.word();
        if self.function(start, name, &templates)? {
            return Ok(true);
        }
        if let Some(templates) = templates {
            return self.expect("=").and_then(|()| self.value_template(start, name, templates)).map(|()| true);
        }
        loop {
            let term = self.initial_value(start, name, &declared)?;
            self.declare(start, name, &term)?;
            self.conclude(term)?;
            if !self.eat(",") {
                return self.end_statement().map(|()| true);
            }
            self.eat("*");
            name = self.word();
            if name.is_empty() {
                return self.expected("a name");
            }
        }
    }

    /// Reads what follows the name of a variable. Without an initializer, it has the one value of its type.
    fn initial_value(&mut self, start: usize, name: &str, declared: &Declared) -> Parsed<Term> {
        let mut is_pointer = declared.is_pointer;
        while self.peek().starts_with('[') {
            self.skip_brackets()?;
            is_pointer = true;
        }
        let written = &self.text[declared.written.clone()];
        let is_number = matches!(constants::find(written), Some(Ok(Kind::Type(_))));
        let given = if self.eat("=") { Some(self.term()?) } else { None };
        if let Some(given) = given.clone().filter(|_| written == "auto" || !is_pointer && !is_number) {
            return Ok(given);
        }
        let after = self.position;
        let of = self.part(declared.written.clone(), Self::whole_expression);
        self.position = after;
        let of = match of {
            Ok(Kind::Type(element)) if is_pointer => Ok(Kind::raw_pointer(element.bits)),
            other => other,
        };
        let arguments = match self.peek().get(..1) {
            _ if given.is_some() => Vec::new(),
            Some("(") => self.list("(", ")")?,
            Some("{") => self.list("{", "}")?,
            _ => Vec::new(),
        };
        Ok(match (given, &of) {
            (Some(given), _) => self.cast(start, of, given),
            (None, _) if written == "auto" && arguments.len() == 1 => arguments[0].1.clone(),
            (None, Ok(Kind::Type(_))) if arguments.is_empty() && !self.text[start..].starts_with("typedef") => {
                self.invalid(start, format!("`{name}` has no value; give it one: `{name} = …;`"))
            }
            _ => self.construct(start, of, arguments),
        })
    }

    fn structured_binding(&mut self, start: usize) -> Parsed<()> {
        let list = self.skip_brackets()?;
        let names: Vec<_> = self.text[list].split(',').map(str::trim).collect();
        let term = self.expect("=").and_then(|()| self.expression());
        self.position = cpp_statement_end(self.text, start);
        let whole = match term.clone() {
            Ok(Kind::Tuple(mut items)) if items.len() == 1 && names.len() == 1 => Ok(items.remove(0)),
            other => other,
        };
        for (name, part) in names.iter().zip(self.unpacked(start, &whole, names.len())) {
            self.declare(start, name, &part)?;
        }
        self.conclude(term)
    }

    /// Reads the rest of a function's definition, if this is one.
    fn function(&mut self, start: usize, name: &str, templates: &Option<Vec<Parameter>>) -> Parsed<bool> {
        let before = self.position;
        if !self.peek().starts_with('(') {
            return Ok(false);
        }
        let list = self.skip_brackets()?;
        self.position = find_outside_brackets(self.text, self.position, b"{;,}");
        self.charge(start, self.position - before)?;
        if !self.peek().starts_with('{') {
            self.position = before;
            return Ok(false);
        }
        let parameters = Parameter::list(self.text, list, false);
        if let Some(body) = self.braces()? {
            let term = match self.lookup(name) {
                Some(Ok(Kind::Definition(other))) if other.is_from(self.source) => self.unresolved(start, name),
                Some(Err(_)) => self.unresolved(start, name),
                _ => self.define(start, name, templates.clone().unwrap_or_default(), Body::Function(parameters, body)),
            };
            self.declare(start, name, &term)?;
        }
        Ok(true)
    }

    fn unresolved(&self, start: usize, name: &str) -> Term {
        self.invalid(
            start,
            format!("`{name}` has overloads or specializations, which are not resolved; paste only one"),
        )
    }

    /// Reads the `… ;` of an alias template or a variable template.
    fn value_template(&mut self, start: usize, name: &str, templates: Vec<Parameter>) -> Parsed<()> {
        let from = self.position;
        self.position = find_outside_brackets(self.text, from, b";");
        let term = self.define(start, name, templates, Body::Expression(from..self.position));
        self.declare(start, name, &term)
    }

    fn alias(&mut self, start: usize, templates: Option<Vec<Parameter>>) -> Parsed<()> {
        self.word();
        if self.eat_word("namespace") {
            self.path();
            return self.end_statement();
        }
        self.eat_word("typename");
        let from = self.position;
        let path = self.path();
        let Some(&(name, _)) = path.last() else { return self.expected("a name") };
        if !self.eat("=") {
            // `using cute::Shape` changes nothing, and `using Base::Tile` brings in a member.
            if self.lookup(&key(&path[..1])).is_none() {
                self.position = cpp_statement_end(self.text, from);
                return Ok(());
            }
            self.position = from;
        } else if let Some(templates) = templates {
            return self.value_template(start, name, templates);
        }
        let term = self.term()?;
        self.end_statement()?;
        self.declare(start, name, &term)?;
        self.conclude(term)
    }

    fn structure(&mut self, start: usize, templates: Option<Vec<Parameter>>) -> Parsed<()> {
        self.word();
        self.specifiers()?;
        let name = self.word();
        let is_specialization = self.peek().starts_with('<');
        if is_specialization {
            self.skip_brackets()?;
        }
        self.eat_word("final");
        let from = if self.eat(":") { self.position } else { self.start() };
        self.position = find_outside_brackets(self.text, from, b"{;");
        self.charge(start, self.position - from)?;
        let bases = split(self.text, from..self.position, b',');
        if !self.peek().starts_with('{') {
            return Ok(());
        }
        let Some(body) = self.braces()? else { return Ok(()) };
        let is_template = templates.is_some();
        let mut term = self.define(start, name, templates.unwrap_or_default(), Body::Struct(bases, body));
        if is_specialization {
            term = self.unresolved(start, name);
        } else if let (Ok(Kind::Definition(definition)), false) = (term.clone(), is_template) {
            term = self.expand(start, &definition, Vec::new(), Vec::new());
        }
        let variable = if self.is_at_line_end() { "" } else { self.word() };
        if let (Ok(Kind::Struct(scope)), "", "") = (&term, name, variable) {
            return self.import(start, &scope.members, "");
        }
        [name, variable]
            .into_iter()
            .filter(|name| !name.is_empty())
            .try_for_each(|name| self.declare(start, name, &term))
    }

    /// Declares each of these names, with a prefix.
    pub(super) fn import(&mut self, start: usize, names: &Names, prefix: &str) -> Parsed<()> {
        names.iter().try_for_each(|(name, value)| {
            let term = self.spanned(start, value.clone());
            self.declare(start, &format!("{prefix}{name}"), &term)
        })
    }

    /// The names of a namespace can be used with and without it.
    fn namespace(&mut self, start: usize) -> Parsed<()> {
        self.word();
        let prefix = key(&self.path()) + "::";
        let Some(body) = self.braces()? else { return Ok(()) };
        let names = self.scoped(body)?;
        self.import(start, &names, "")?;
        self.import(start, &names, &prefix)
    }

    fn enumeration(&mut self, start: usize) -> Parsed<()> {
        self.word();
        let is_scoped = self.eat_word("class") || self.eat_word("struct");
        let name = self.word();
        self.position = find_outside_brackets(self.text, self.position, b"{;");
        self.expect("{")?;
        let mut next = Ok(Kind::Int(0));
        while !self.eat("}") {
            let member = self.word();
            if member.is_empty() {
                return self.expected("a name");
            }
            let term = if self.eat("=") { self.term()? } else { next };
            self.declare(start, &format!("{name}::{member}"), &term)?;
            if !is_scoped {
                self.declare(start, member, &term)?;
            }
            next = term.and_then(|value| self.spanned(start, super::operators::binary("+", &value, &1.into(), false)));
            self.eat(",");
        }
        Ok(())
    }

    fn if_statement(&mut self, start: usize) -> Parsed<()> {
        self.word();
        self.eat_word("constexpr");
        self.expect("(")?;
        let test = self.term()?;
        let holds = self.condition(start, test)?;
        self.expect(")")?;
        for is_taken in [holds, !holds] {
            let branch = self.position..cpp_statement_end(self.text, self.position);
            self.position = branch.end;
            self.charge(start, branch.len())?;
            if is_taken {
                self.scoped(branch)?;
            }
            if is_taken != holds || !self.eat_word("else") {
                break;
            }
        }
        Ok(())
    }

    pub(super) fn starts_lambda(&self) -> bool {
        let captures = self.peek()[1..].trim_start();
        !self.is_python()
            && (captures.starts_with(['&', '='])
                || captures.strip_prefix(']').is_some_and(|rest| rest.trim_start().starts_with(['(', '{'])))
    }

    pub(super) fn lambda(&mut self) -> Parsed<Term> {
        let start = self.start();
        self.skip_brackets()?;
        let list = if self.peek().starts_with('(') { self.skip_brackets()? } else { start..start };
        self.position = find_outside_brackets(self.text, self.position, b"{;");
        let body = self.skip_brackets()?;
        Ok(self.define(start, "lambda", Vec::new(), Body::Function(Parameter::list(self.text, list, false), body)))
    }
}
