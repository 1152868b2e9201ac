//! Elements in registers, which hold 32 bits each: where their bytes are, and how to bring them together.

use std::collections::BTreeMap;

use super::code::{Code, RegisterClass};
use super::tensor::{StateSpace, Tensor};
use crate::{Result, refuse};

/// A register, and one of its four bytes.
pub(super) type Byte = (String, u8);

pub(super) fn bytes_of(register: &str, count: usize) -> impl Iterator<Item = Byte> {
    (0..4).take(count).map(move |byte| (register.to_owned(), byte))
}

/// The register, if these are its lowest bytes in order.
pub(super) fn in_place(bytes: &[Byte]) -> Option<&str> {
    let (register, _) = bytes.first()?;
    bytes.iter().zip(0..).all(|((other, byte), i)| other == register && *byte == i).then_some(register)
}

/// The registers, if these are all of their bytes in order.
pub(super) fn whole_registers(bytes: &[Byte]) -> Option<Vec<String>> {
    bytes.chunks(4).map(|word| in_place(word).filter(|_| word.len() == 4).map(str::to_owned)).collect()
}

/// A vector operand, such as `{%a0, %a1}`.
pub(super) fn vector(registers: &[String]) -> String {
    format!("{{{}}}", registers.join(", "))
}

impl Tensor {
    /// The bytes of all elements, in the order of the view.
    pub(super) fn register_bytes(&self) -> Result<Vec<Byte>> {
        let StateSpace::Registers(prefix) = &self.storage.space else {
            refuse!("`{}` is not in registers: copy it there first", self.name())
        };
        let width = self.bytes();
        let mut bytes = Vec::new();
        for position in self.positions()? {
            let Some(index) = position.offset.as_constant() else {
                refuse!("the registers `{}` are indexed by a number that is known only at run time", self.name())
            };
            if !(0..self.storage.layout.inner().size()).contains(&index) {
                refuse!("a view of the registers `{}` reaches beyond them", self.name());
            }
            bytes.extend((index * width..(index + 1) * width).map(|at| (format!("{prefix}{}", at / 4), at as u8 % 4)));
        }
        Ok(bytes)
    }
}

impl Code {
    /// Returns a register whose lowest bytes are `bytes`. It is `into`, if that is given.
    pub(super) fn gather(&mut self, bytes: &[Byte], into: Option<&str>) -> String {
        if let Some(register) = in_place(bytes) {
            if let Some(into) = into
                && into != register
            {
                self.emit(format!("mov.b32 {into}, {register}"));
            }
            return into.unwrap_or(register).into();
        }
        // A `prmt` takes bytes from two registers.
        let first = bytes[0].0.clone();
        let second = bytes.iter().map(|(register, _)| register).find(|&other| *other != first).unwrap_or(&first);
        let choice = |(register, byte): &Byte| {
            [&first, second].iter().position(|&taken| taken == register).map(|i| 4 * i as u32 + u32::from(*byte))
        };
        let into_now = into.filter(|_| bytes.iter().all(|byte| choice(byte).is_some()));
        let result = into_now.map_or_else(|| self.temporary(RegisterClass::Word), str::to_owned);
        let selector = bytes.iter().rev().fold(0, |selector, byte| selector << 4 | choice(byte).unwrap_or(0));
        self.emit(format!("prmt.b32 {result}, {first}, {second}, {selector:#06x}"));
        let moved = |(byte, i): (&Byte, u8)| choice(byte).map_or(byte.clone(), |_| (result.clone(), i));
        self.gather(&bytes.iter().zip(0..).map(moved).collect::<Vec<_>>(), into)
    }

    pub(super) fn gather_words(&mut self, bytes: &[Byte]) -> Vec<String> {
        bytes.chunks(4).map(|word| self.gather(word, None)).collect()
    }

    /// Moves each byte of `from` to the matching byte of `to`. The other bytes of those registers keep their values.
    pub(super) fn scatter(&mut self, from: &[Byte], to: &[Byte]) {
        let mut words = Vec::<(&str, Vec<Byte>)>::new();
        let mut word_indices = BTreeMap::new();
        for (source, (register, byte)) in from.iter().zip(to) {
            let word_index = *word_indices.entry(register).or_insert(words.len());
            if word_index == words.len() {
                words.push((register, bytes_of(register, 4).collect()));
            }
            words[word_index].1[usize::from(*byte)] = source.clone();
        }
        for (register, bytes) in words {
            self.gather(&bytes, Some(register));
        }
    }
}
