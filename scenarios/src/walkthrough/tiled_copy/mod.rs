//! How tiled copies and tiled MMAs are built.

mod cp_async;
mod operands;
mod tiled_mma;

use super::author::Author;
use super::execution::{Gemm, label};
use super::kernel::{Kernel, Type};
use crate::Result;

pub(super) fn write(w: &mut Author) -> Result<()> {
    cp_async::reading_example(w)?;
    tiled_mma::steps(w)?;
    operands::b_and_c(w)?;
    operands::a(w)?;
    tiled_mma::gaps(w)?;
    tiled_mma::permutation(w)?;
    cp_async::full_size(w)?;
    cp_async::inverse(w)?;
    execute(w)
}

fn execute(w: &mut Author) -> Result<()> {
    w.start_executing(
        "First the two cp.async copies fill their padded tiles. Each thread then reads, with plain loads and by the
        closed formula, the row that belongs to the thread at the other end of the block.",
    );
    for cp_async::Example { name, threads, values, pitch } in cp_async::EXAMPLES {
        let mut kernel = Kernel::new(threads);
        let tile =
            kernel.cp_async(&w.copy(name)?, w.swizzled(&format!("({},{}):({pitch},1)", threads / 8, 8 * values))?)?;
        let element = |t: i64, v| ((threads - 1 - t) / 8, values * ((threads - 1 - t) % 8) + v);
        let read = kernel.read(&tile, values, |t, v| pitch * element(t, v).0 + element(t, v).1)?;
        let run = kernel.run(label)?;
        w.check(&format!("after {name}, element (m,n) lies at {pitch}m+n"), [threads, values], |[t, v]| {
            Ok(run.value(&read, t, v)? == label(0, element(t, v).0, element(t, v).1).to_f32())
        })?;
    }
    w.say(
        "Then the whole chain runs on two 128×64 tiles: g2s from part 7, ca and cb from parts 3 and 4, and the mma.
        These tiles have no swizzle, so the eight rows of each matrix share their banks.",
    );
    let gemm = Gemm::new(w, Type::F16)?;
    w.show_ptx(&gemm.kernel, 1)?;
    gemm.check(w)
}
