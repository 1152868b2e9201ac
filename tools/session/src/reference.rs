//! A user's reference function, which `reference_server.py` calls for us.
//!
//! Questions and answers are lines of JSON, and whole tensors are files in a temporary folder.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use lanescope_sim::{Derivation, Intermediate, Reference, Selection, Tolerance, View};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::expect::Expected;
use crate::files::temporary::Temporary;
use crate::launch_file::Buffer;
use crate::prepared::{LaunchSource, Prepared};
use crate::tensor::{DType, Tensor, byte_count, choices};

/// The Python side.
pub const SERVER: &str = include_str!("reference_server.py");

/// A buffer is written in pieces of this size. Those that hold only zeros take no room.
const PIECE_BYTES: usize = 1 << 20;

/// Sends a question to Python, and gives its answer.
pub type Channel<'a> = &'a (dyn Fn(String) -> Result<String, String> + Sync);

pub(crate) struct Function<'a> {
    channel: Channel<'a>,
    /// The names of the launch's arrays.
    names: Vec<String>,
    /// What the function has returned, for the arrays at these positions.
    pub(crate) results: Vec<(usize, Expected)>,
    _folder: Temporary,
}

#[derive(Deserialize)]
struct TensorFile {
    name: String,
    dtype: DType,
    shape: Vec<u64>,
    path: PathBuf,
}

#[derive(Deserialize)]
struct DerivationAnswer {
    /// Each has an input's name, some indices, and the derivatives by those elements.
    gradients: Vec<(String, Vec<u64>, Vec<f64>)>,
    /// Each has a name, values, and their precision.
    intermediates: Vec<(String, Vec<f64>, f64)>,
    rounding: f64,
}

fn ask<T: DeserializeOwned>(channel: Channel, question: Value) -> Result<T, String> {
    serde_json::from_str(&channel(question.to_string())?)
        .map_err(|error| format!("the reference's answer is unreadable: {error}"))?
}

fn write_buffer(prepared: &Prepared, buffer: &Buffer, path: &Path) -> io::Result<()> {
    let mut file = File::create(path)?;
    file.set_len(buffer.bytes as u64)?;
    let zeros = vec![0; PIECE_BYTES.min(buffer.bytes)];
    let mut piece = zeros.clone();
    for offset in (0..buffer.bytes).step_by(PIECE_BYTES) {
        let piece = &mut piece[..PIECE_BYTES.min(buffer.bytes - offset)];
        prepared.reader()(buffer, offset, piece)?;
        if *piece != zeros[..piece.len()] {
            file.seek(SeekFrom::Start(offset as u64))?;
            file.write_all(piece)?;
        }
    }
    Ok(())
}

fn result(arrays: &[View], TensorFile { name, dtype, shape, path }: TensorFile) -> Result<(usize, Expected), String> {
    let Some(array) = arrays.iter().position(|view| view.name == name) else {
        let known = choices(arrays.iter().map(|view| view.name.as_str()));
        return Err(format!("the reference returns `{name}`, which is no array of the launch{known}"));
    };
    let wanted = arrays[array].shape();
    let ty = arrays[array]
        .ty
        .ok_or_else(|| format!("the reference returns `{name}`, whose type lanescope cannot compare"))?;
    // Axes of one element change no element's place.
    let long_axes = |shape: &[u64]| shape.iter().copied().filter(|&extent| extent != 1).collect::<Vec<_>>();
    if long_axes(&shape) != long_axes(&wanted) {
        return Err(format!("the reference returns `{name}` with the shape {shape:?}, but its shape is {wanted:?}"));
    }
    let data = fs::read(path).ok().filter(|data| Ok(data.len()) == byte_count(dtype, &shape));
    let tensor =
        Tensor { dtype, shape: wanted.clone(), data: data.ok_or("the reference's result could not be handed over")? };
    Ok((array, Expected::new(tensor, DType::of(ty), &wanted, Some(Tolerance::Derived))?))
}

impl<'a> Function<'a> {
    /// Calls the function on the arrays as they are now. A launch from Python has them there already.
    pub(crate) fn call(channel: Channel<'a>, prepared: &Prepared, arrays: &[View]) -> Result<Self, String> {
        let cannot = |error: io::Error| format!("cannot hand the buffers to the reference: {error}");
        let folder = Temporary::folder().map_err(cannot)?;
        let buffers = if matches!(prepared.origin, LaunchSource::Host(..)) { &[] } else { &prepared.buffers[..] };
        let mut files = Vec::new();
        for (position, buffer) in buffers.iter().enumerate() {
            let path = folder.path().join(format!("input-{position}"));
            write_buffer(prepared, buffer, &path).map_err(cannot)?;
            files.push(json!([buffer.name, buffer.dtype.to_string(), buffer.shape, path.to_string_lossy()]));
        }
        let results: Vec<_> = ask(channel, json!(["evaluate", folder.path().to_string_lossy(), files]))?;
        Ok(Self {
            channel,
            names: arrays.iter().map(|view| view.name.clone()).collect(),
            results: results.into_iter().map(|file| result(arrays, file)).collect::<Result<_, _>>()?,
            _folder: folder,
        })
    }
}

impl Reference for Function<'_> {
    fn derivation(&self, output: usize, index: u64) -> Option<Derivation> {
        let answer: DerivationAnswer = ask(self.channel, json!(["derive", self.names[output], index])).ok()?;
        let gradient = |(name, indices, values): (String, Vec<u64>, Vec<f64>)| {
            Some((self.names.iter().position(|known| *known == name)?, indices.into_iter().zip(values).collect()))
        };
        let intermediate = |(name, values, precision)| Intermediate { name, values, precision };
        Some(Derivation {
            gradients: answer.gradients.into_iter().filter_map(gradient).collect(),
            intermediates: answer.intermediates.into_iter().map(intermediate).collect(),
            rounding: answer.rounding,
        })
    }

    fn depends_on(&self, output: usize, index: u64, input: usize, changed: &Selection) -> Option<bool> {
        let (ranges, indices) = match *changed {
            Selection::Only(indices) => (None, indices),
            Selection::Within(ranges, indices) => (Some(ranges), indices),
        };
        ask(self.channel, json!(["depends_on", self.names[output], index, self.names[input], ranges, indices])).ok()
    }
}
