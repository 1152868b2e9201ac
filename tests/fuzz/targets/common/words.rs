//! Mutations of whole words and lines, which often leave a text that still parses.

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

const NUMBERS: &str = "0 1 2 3 4 7 8 15 16 31 32 33 63 64 128 255 256 1024 65535 65536 -1 -16 2147483647 2147483648 \
                       4294967295 4294967296 4611686018427387904 9223372036854775807 -9223372036854775807";

/// One time in three it is libFuzzer's own mutation.
pub fn mutate(data: &mut [u8], size: usize, max_size: usize, seed: u32) -> usize {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed.into());
    let changed = match random.random_range(0..6) {
        0 => moved_line(&data[..size], &mut random),
        1..=3 => replaced_word(&data[..size], &mut random),
        _ => None,
    };
    match changed.filter(|changed| changed.len() <= max_size) {
        Some(changed) => {
            data[..changed.len()].copy_from_slice(&changed);
            changed.len()
        }
        None => libfuzzer_sys::fuzzer_mutate(data, size, max_size),
    }
}

/// Drops a line, or copies one to another place.
fn moved_line(text: &[u8], random: &mut Xoshiro256PlusPlus) -> Option<Vec<u8>> {
    let mut lines: Vec<_> = text.split_inclusive(|&byte| byte == b'\n').collect();
    let (line, at) = (*lines.choose(random)?, random.random_range(0..lines.len()));
    lines.splice(at..at + usize::from(random.random_bool(0.5)), random.random_bool(0.7).then_some(line));
    Some(lines.concat())
}

/// A number becomes an extreme one, and another word one that starts alike.
fn replaced_word(text: &[u8], random: &mut Xoshiro256PlusPlus) -> Option<Vec<u8>> {
    let is_inner = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    let mut words: Vec<_> = text.chunk_by(|a, b| (is_inner(a) || b".%".contains(a)) && is_inner(b)).collect();
    let places: Vec<_> = (0..words.len()).filter(|&at| words[at].last().is_some_and(is_inner)).collect();
    let at = *places.choose(random)?;
    let kind = |word: &[u8]| (!is_inner(&word[0])).then_some(word[0]);
    let choices: Vec<_> = match words[at][0].is_ascii_digit() {
        true => NUMBERS.split(' ').map(str::as_bytes).collect(),
        false => places.iter().map(|&other| words[other]).filter(|other| kind(other) == kind(words[at])).collect(),
    };
    words[at] = choices.choose(random)?;
    Some(words.concat())
}
