//! A layout as rows of text.

use super::Window;
use crate::Tensor;
use crate::error::Result;

/// The offsets or coordinates of a tensor, with mode 0 down and the other modes across. It is cut off after 256 rows or
/// 128 columns, and then says so.
pub fn table<S>(tensor: &Tensor<S>) -> Result<String> {
    let window = Window::of(tensor.layout().inner(), [256, 128]);
    let cells = window.cells(|index| Ok(tensor.coordinate(index)?.to_string()))?;
    let header: Vec<_> = (0..window.shown[1]).map(|column| column.to_string()).collect();
    let width = cells.iter().flatten().chain(&header).map(String::len).max().unwrap_or(1);
    let margin = (cells.len() - 1).to_string().len();
    let line = |label: &str, row: &[String]| {
        format!("{label:>margin$} │{}\n", row.iter().map(|cell| format!(" {cell:>width$}")).collect::<String>())
    };
    let mut text = line("", &header) + &"─".repeat(margin + 1) + "┼" + &"─".repeat(header.len() * (width + 1)) + "\n";
    for (i, row) in cells.iter().enumerate() {
        text += &line(&i.to_string(), row);
    }
    if let Some(note) = window.note() {
        text += &(note + "\n");
    }
    Ok(text)
}
