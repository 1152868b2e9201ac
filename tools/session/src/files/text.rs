//! Text files, however they were saved.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use serde::de::DeserializeOwned;

use super::{cannot, recognise};

/// The most bytes of a launch file, a file of settings, or a source that is to be quoted.
const MAX_TEXT_BYTES: u64 = 16 << 20;
/// This many bytes are enough to recognise a binary format.
const START_BYTES: u64 = 64;
/// The most characters of a line that an error quotes.
const MAX_LINE_CHARS: usize = 400;

/// Decodes UTF-8, or the encoding that a byte-order mark names. Invalid bytes can only be in comments, and are
/// replaced.
pub fn decode(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.into_owned()
}

pub(super) enum Contents {
    Text(String),
    Binary(recognise::Format),
    TooLarge,
}

/// Reads no more of a file than it takes to refuse it.
pub(super) fn read(path: &Path, max_bytes: u64) -> Result<Contents, String> {
    let read = || {
        let mut file = File::open(path)?;
        let mut bytes = Vec::new();
        (&mut file).take(START_BYTES).read_to_end(&mut bytes)?;
        if let Some(format) = recognise::binary(&bytes) {
            return Ok(Contents::Binary(format));
        }
        // A pipe has no length.
        let length = file.metadata()?.len();
        if length <= max_bytes {
            bytes.reserve(length as usize);
            file.take(max_bytes).read_to_end(&mut bytes)?;
        }
        let fits = length.max(bytes.len() as u64) <= max_bytes;
        io::Result::Ok(if fits { Contents::Text(decode(&bytes)) } else { Contents::TooLarge })
    };
    read().map_err(|error| cannot("read", path, error))
}

pub fn read_text(path: &Path) -> Result<String, String> {
    match read(path, MAX_TEXT_BYTES)? {
        Contents::Text(text) => Ok(text),
        Contents::Binary(format) => Err(cannot("read", path, format!("it is {}, not text", format.name))),
        Contents::TooLarge => Err(cannot("read", path, format!("it is larger than {} MiB", MAX_TEXT_BYTES >> 20))),
    }
}

pub fn read_toml<T: DeserializeOwned>(path: &Path) -> Result<T, String> {
    toml::from_str(&read_text(path)?).map_err(|error| {
        let shown = |line: &str| line.chars().take(MAX_LINE_CHARS).chain(['\n']).collect::<String>();
        format!("{}: {}", path.display(), error.to_string().lines().map(shown).collect::<String>())
    })
}
