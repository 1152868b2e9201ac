//! The report for people. `words` makes the sentences of findings, which `text` and `html` lay out.

mod html;
mod numbers;
mod text;
mod timeline;
mod words;

pub use html::Html;
pub(crate) use numbers::{aligned, counted, decimal, padded, thousands};
pub use text::Text;
pub(crate) use words::{block_name, ranges, why};
