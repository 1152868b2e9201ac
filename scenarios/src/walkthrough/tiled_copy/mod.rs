//! How tiled copies and tiled MMAs are built.

mod cp_async;
mod operands;
mod tiled_mma;

use super::execution::{Gemm, label};
use super::kernel::{Kernel, Type};
use super::writer::TranscriptWriter;
use crate::Result;

pub(super) fn write(writer: &mut TranscriptWriter) -> Result<()> {
    cp_async::reading_example(writer)?;
    tiled_mma::steps(writer)?;
    operands::b_and_c(writer)?;
    operands::a(writer)?;
    tiled_mma::gaps(writer)?;
    tiled_mma::permutation(writer)?;
    cp_async::full_size(writer)?;
    cp_async::inverse(writer)?;
    execute(writer)
}

fn execute(writer: &mut TranscriptWriter) -> Result<()> {
    writer.start_executing(
        "First the two cp.async copies fill their padded tiles. Each thread then reads, with plain loads and by the
        closed formula, the row that belongs to the thread at the other end of the block.",
    );
    for cp_async::Example { name, threads, values, pitch } in cp_async::EXAMPLES {
        let mut kernel = Kernel::new(threads);
        let tile = kernel.cp_async(
            &writer.copy(name)?,
            writer.swizzled(&format!("({},{}):({pitch},1)", threads / 8, 8 * values))?,
        )?;
        let element = |t: i64, v| ((threads - 1 - t) / 8, values * ((threads - 1 - t) % 8) + v);
        let read = kernel.read(&tile, values, |t, v| pitch * element(t, v).0 + element(t, v).1)?;
        let run = kernel.run(label)?;
        writer.check(&format!("after {name}, element (m,n) lies at {pitch}m+n"), [threads, values], |[t, v]| {
            Ok(run.value(&read, t, v)? == label(0, element(t, v).0, element(t, v).1).to_f32())
        })?;
    }
    writer.paragraph(
        "Then the whole chain runs on two 128×64 tiles: g2s from part 7, ca and cb from parts 3 and 4, and the mma.
        These tiles have no swizzle, so the eight rows of each matrix share their banks.",
    );
    let gemm = Gemm::new(writer, Type::F16)?;
    writer.show_ptx(&gemm.kernel, 1)?;
    gemm.check(writer)
}
