//! The inside of a function: labels, declarations, line information and statements.

use super::expression::integer_literal;
use super::lexer::{TokenKind, Tokens};
use super::{Item, Location, Operand, Position, Statement, Storage};
use crate::error::{Problem, Result};

impl<'a> Tokens<'a> {
    /// Parses a function's body. After a problem, parsing resumes at the next statement, so that all problems are
    /// reported at once.
    pub(super) fn body(&mut self, problems: &mut Vec<Problem>) -> Vec<Item<'a>> {
        let mut items = Vec::new();
        let mut used_bytes = None;
        while self.kind != TokenKind::End {
            if let Err(problem) = self.count_item() {
                problems.push(problem);
                return Vec::new();
            }
            if let Err(problem) = self.item(&mut items, &mut used_bytes) {
                problems.push(problem);
                self.skip_statement();
            }
        }
        items
    }

    fn item(&mut self, items: &mut Vec<Item<'a>>, used_bytes: &mut Option<u32>) -> Result<()> {
        let is_extern = self.eat(".extern");
        if self.eat("{") {
            items.push(Item::Open);
        } else if self.eat("}") {
            items.push(Item::Close);
        } else if self.text == ".loc" {
            items.push(self.location()?);
        } else if self.eat(".pragma") {
            if self.text == "\"nounroll\"" {
                items.push(Item::NoUnroll);
            }
            let mask = self.text.trim_matches('"').strip_prefix("used_bytes_mask ").and_then(integer_literal);
            *used_bytes = mask.and_then(|mask| Some(mask.integer()?.checked_ilog2()? + 1));
            self.skip_statement();
        } else if Storage::named(self.text).is_some() {
            items.extend(self.declarations(is_extern)?.into_iter().map(Item::Declaration));
        } else if !self.eat(";") {
            items.extend(self.label_or_statement(used_bytes.take())?);
        }
        Ok(())
    }

    fn position(&mut self) -> Result<Position> {
        Ok(Position { file: self.count()?, line: self.count()?, column: self.count()? })
    }

    fn location(&mut self) -> Result<Item<'a>> {
        let comment = self.rest_of_line().split_once("//").map_or("", |(_, comment)| comment);
        self.advance();
        let position = self.position()?;
        let mut function = ("", 0);
        let mut call = None;
        while self.eat(",") {
            if self.eat("inlined_at") {
                call = Some(self.position()?);
            } else {
                self.expect("function_name")?;
                function = (self.advance(), self.displacement()?);
            }
        }
        Ok(Item::Location(Location { position, inlined: call.map(|call| (function, call)), comment }))
    }

    fn label_or_statement(&mut self, used_bytes: Option<u32>) -> Result<Option<Item<'a>>> {
        let mut guard = None;
        if self.eat("@") {
            let negated = self.eat("!");
            guard = Some((self.name()?, negated));
        }
        let line = self.line;
        let Some(name) = self.take(TokenKind::Name) else { return self.expected("an instruction") };
        if guard.is_none() && self.eat(":") {
            return Ok(if self.eat(".branchtargets") {
                Some(Item::Targets(name, self.list(";", Self::name)?))
            } else if self.eat(".callprototype") || self.eat(".calltargets") {
                self.skip_statement();
                None
            } else {
                Some(Item::Label(name, line))
            });
        }
        let modifiers = std::iter::from_fn(|| self.take(TokenKind::Dotted)).map(|word| &word[1..]).collect();
        let operands = self.list(";", Self::operand_or_pair);
        if operands.is_err() {
            self.skip_statement();
        }
        Ok(Some(Item::Statement(Statement { line, guard, opcode: name, modifiers, used_bytes, operands })))
    }

    fn operand_or_pair(&mut self) -> Result<Operand<'a>> {
        let first = self.operand()?;
        Ok(if self.eat("|") { Operand::Pair(Box::new([first, self.operand()?])) } else { first })
    }

    fn at_name(&self) -> bool {
        self.kind == TokenKind::Name && self.text != "WARP_SZ"
    }

    fn operand(&mut self) -> Result<Operand<'a>> {
        if self.at_name() {
            return self.named();
        }
        if self.eat("{") {
            return self.list("}", Self::operand).map(Operand::Vector);
        }
        if self.eat("[") {
            let address = if self.at_name() {
                Operand::Address(Some(self.advance()), self.displacement()?)
            } else {
                Operand::Address(None, self.integer()?)
            };
            if self.eat(",") {
                self.expect("{")?;
                let coordinates = self.list("}", Self::operand)?;
                return self.expect("]").map(|()| Operand::Indexed(Box::new(address), coordinates));
            }
            return self.expect("]").map(|()| address);
        }
        // These tokens can also start a constant expression, so the token after them decides.
        if matches!(self.text, "(" | "!" | "-") {
            let mut ahead = self.clone();
            let sign = ahead.advance();
            if ahead.at_name() || ahead.text == ")" {
                *self = ahead;
                return match sign {
                    "(" => self.list(")", Self::operand).map(Operand::List),
                    "!" => Ok(Operand::Not(Box::new(self.named()?))),
                    _ => Ok(Operand::Minus(Box::new(self.named()?))),
                };
            }
        }
        self.constant().map(Operand::Constant)
    }

    fn named(&mut self) -> Result<Operand<'a>> {
        let name = self.name()?;
        if self.eat("[") {
            let index = self.integer()?;
            return self.expect("]").map(|()| Operand::Element(name, index));
        }
        Ok(match self.displacement()? {
            0 => Operand::Name(name, self.take(TokenKind::Dotted).map(|word| &word[1..])),
            offset => Operand::Offset(name, offset),
        })
    }
}
