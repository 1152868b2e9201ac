//! A tile on Hopper: from global memory through a tensor map and a descriptor into the accumulators of a `wgmma`.

use half::f16;
use lanescope_layout::atom::{MatrixDescriptor, OperandMajor, SwizzleMode};
use lanescope_layout::{Operand, Tensor};
use lanescope_sim::{Device, Gpu, Options, Severity, Type};

use super::execution::{label, product, small_integer};
use super::writer::{Partitions, TranscriptWriter};
use crate::builder::{Int, Kernel, Program};
use crate::{Result, refuse};

/// The rows of A. The tile is its second, which reaches beyond them.
const A_ROWS: i64 = 100;
/// The rows of the tile of A, and the k of both operands.
const TILE: i64 = 64;
const B_ROWS: i64 = 32;
const THREADS: i64 = 128;
const ACCUMULATORS: i64 = TILE * B_ROWS / THREADS;
/// The k of one `wgmma`.
const STEP: i64 = 16;

pub(super) fn write(writer: &mut TranscriptWriter) -> Result<()> {
    writer.heading("One layout, said twice");
    writer.paragraph(
        "On Hopper no thread computes the address of an operand. The copy engine writes a tile as its tensor map says,
        and a wgmma reads it as its descriptor says. Nothing checks that the two agree, so both are derived from one
        layout. Here A has 100 rows of 64 halves, and the tile is its second 64 rows. In shared memory a row takes 128
        bytes, and its eight chunks of 16 bytes are permuted by the row's number among eight.",
    );
    writer.derive(&[
        ("A in global memory", "gA = (100,64):(64,1)"),
        ("swizzle atom", "atom = Sw<3,3,3> o 0 o (8,64):(64,1)"),
        ("tile of A", "sA = tile_to_shape(atom, (64,64))"),
        ("tile of B", "sB = tile_to_shape(atom, (32,64))"),
    ])?;
    let shared = writer.swizzled("sA")?;
    writer.check("sA(r, k) = 64·r + 8·(k / 8 xor r % 8) + k % 8", [TILE, TILE], |[r, k]| {
        Ok(shared.eval((r, k))? == 64 * r + 8 * ((k / 8) ^ (r % 8)) + k % 8)
    })?;
    writer.define("mma = make_tiled_mma(SM80_16x8x16_F32F16F16F32_TN, (4,1,1):(1,0,0), <64,8,16>)")?;
    let program = kernel(writer)?;
    tensor_map(writer, &program)?;
    descriptors(writer, &program)?;
    let accumulators = accumulators(writer)?;
    execute(writer, &program, &accumulators)
}

/// The kernel that multiplies both tiles. It stores the shared memory of A and each thread's registers as they lie.
fn kernel(writer: &mut TranscriptWriter) -> Result<Program> {
    let mma = writer.mma("mma")?;
    let mut k = Kernel::for_hopper("tma_wgmma", [1], THREADS, 1)?;
    let thread = k.thread();
    let a = k.global("A", Type::F16, [A_ROWS, TILE])?.tile([TILE, TILE], [1, 0].map(Int::from))?;
    let b = k.global("B", Type::F16, [B_ROWS, TILE])?;
    let image = k.global("image", Type::F16, [TILE, TILE])?;
    let registers = k.global("registers", Type::F32, [THREADS, ACCUMULATORS])?;
    let shared_a = k.shared("sA", Type::F16, writer.swizzled("sA")?)?;
    let shared_b = k.shared("sB", Type::F16, writer.swizzled("sB")?)?;
    let sums = k.fragment("sums", Type::F32, &mma, Operand::C, [TILE, B_ROWS])?;
    let full = k.mbarriers("full", 1, 1)?.at(0)?;
    k.barrier();
    k.first_of(THREADS, |k| {
        k.arrive_expecting(&full, 2 * (TILE + B_ROWS) * TILE)?;
        k.load_tile(&a, &shared_a, &full)?;
        k.load_tile(&b, &shared_b, &full)
    })?;
    k.wait_for(&full, 0)?;
    k.wgmma_fence()?;
    k.wgmma(&sums, &shared_a, &shared_b, 0)?;
    k.wgmma_commit()?;
    k.wgmma_wait(0)?;
    k.copy(&sums, &registers.at(0, &thread)?)?;
    let Some(unswizzled) = shared_a.without_swizzle() else { refuse!("the tile of A has no swizzle") };
    let [from, to] = [unswizzled, image].map(|whole| whole.tile([1, TILE / 2], [&thread / 2, &thread % 2]));
    k.copy(&from?, &to?)?;
    Ok(k.finish())
}

fn tensor_map(writer: &mut TranscriptWriter, program: &Program) -> Result<()> {
    writer.heading("The tensor map");
    writer.paragraph(
        "A map lists the contiguous axis first, and counts its strides in bytes. Its box is the largest part of the
        tile whose rows follow each other in shared memory: here all of it. A row of a box may not be wider than the
        swizzle, so a tile with 128 in k would take two boxes. Sw<3,3,3> on halves is Sw<3,4,3> on bytes, which a map
        calls 128B. It acts on the address, so the tile has to start at a multiple of 1024.",
    );
    let map = &program.tensor_maps[0].map;
    let [in_global, in_shared] = [map.tensor_layout()?.into(), map.box_layout()?];
    let lines = [format!("map     {map}"), format!("tensor  {in_global}"), format!("box     {in_shared}")];
    writer.lines(lines.map(Ok))?;
    let global = writer.layout("gA")?;
    let shared = writer.swizzled("sA")?;
    writer.check("the map reads element (k, r) at byte 2·gA(r, k)", [A_ROWS, TILE], |[r, k]| {
        Ok(in_global.eval((k, r))? == 2 * global.eval((r, k))?)
    })?;
    writer.check("it writes element (k, r) of its box at byte 2·sA(r, k)", [TILE, TILE], |[r, k]| {
        Ok(in_shared.eval((k, r))? == 2 * shared.eval((r, k))?)
    })
}

fn descriptors(writer: &mut TranscriptWriter, program: &Program) -> Result<()> {
    writer.heading("The descriptors");
    writer.paragraph(
        "One wgmma takes 64 rows and 16 of k, so the tile takes four. A descriptor has the layout before its swizzle:
        groups of eight rows, which lie the stride offset apart. The leading offset would lead to the next 128 bytes
        of a row, and is never reached. From one wgmma to the next only the start moves, by the unswizzled offset of
        its first k. The hardware swizzles the sum.",
    );
    writer.derive(&[
        ("before the swizzle", "plain = tile_to_shape((8,64):(64,1), (64,64))"),
        ("halves from one group of rows to the next", "group = plain(8, 0)"),
        ("halves from one wgmma to the next", "step = plain(0, 16)"),
    ])?;
    let [stride, advance] = [2 * writer.int("group")? as u32, 2 * writer.int("step")? as u32];
    let descriptor = |step: i64| MatrixDescriptor {
        start: advance * step as u32,
        leading: 16,
        stride,
        base_offset: 0,
        swizzle: SwizzleMode::Bytes128,
    };
    let line = |step| Ok(format!("{:#018x}  {}", descriptor(step).to_bits(), descriptor(step)));
    writer.lines((0..TILE / STEP).map(line))?;
    let shared = writer.swizzled("sA")?;
    writer.check("descriptor s finds (r, k) at byte 2·sA(r, 16·s + k)", [TILE / STEP, TILE, STEP], |[s, r, k]| {
        let address = descriptor(s).address(OperandMajor::K, r as u32, 2 * k as u32);
        Ok(i64::from(address) == 2 * shared.eval((r, STEP * s + k))?)
    })?;
    let upper_word = format!("{:#x};", descriptor(0).to_bits() >> 32 << 32);
    writer.facts("the builder derives the same stride offset and swizzle from sA", [program.ptx.contains(&upper_word)])
}

fn accumulators(writer: &mut TranscriptWriter) -> Result<Partitions> {
    writer.heading("The accumulators");
    writer.paragraph(
        "The results lie as those of four warps of mma.sync would: warp w has rows 16·w to 16·w + 15, in one tile of
        16×8 after another. That is the tiled MMA above, so partition_C serves the epilogue as it did on Ampere.",
    );
    writer.derive(&[("a thread's registers", "partition_fragment_C(mma, (64,32):(1,64))")])?;
    let elements = Partitions::of_mma(&writer.mma("mma")?, Operand::C, &Tensor::identity([TILE, B_ROWS])?)?;
    let claim =
        "value v of thread t has row 16·(t / 32) + t % 32 / 4 + 8·(v / 2 % 2), column 8·(v / 4) + 2·(t % 4) + v % 2";
    writer.check(claim, elements.bounds(), |[t, v]| {
        let row = 16 * (t / 32) + t % 32 / 4 + 8 * (v / 2 % 2);
        Ok(elements.element(t, v)? == (row, 8 * (v / 4) + 2 * (t % 4) + v % 2))
    })?;
    Ok(elements)
}

/// Runs the kernel on matrices with these elements, and returns one of its outputs.
fn run(program: &Program, element: fn(usize, i64, i64) -> f16, output: &str) -> Result<Vec<f64>> {
    let mut device = Device::new(&Gpu::SM_90);
    let loaded = program.load(&mut device)?;
    for (matrix, name) in ["A", "B"].into_iter().enumerate() {
        loaded.write(&mut device, name, |index| element(matrix, index as i64 / TILE, index as i64 % TILE).into())?;
    }
    let report = device.launch(&loaded.module, &loaded.launch, &Options::default())?;
    if let Some(finding) = report.findings.iter().find(|finding| finding.severity == Severity::Error) {
        refuse!("the walkthrough's kernel has an error: {}", finding.message);
    }
    loaded.read(&device, output)
}

fn execute(writer: &mut TranscriptWriter, program: &Program, accumulators: &Partitions) -> Result<()> {
    writer.start_executing(
        "One thread tells an mbarrier how many bytes will come, and begins both copies. The 28 rows beyond A count too,
        and arrive as zeros. All threads wait for the barrier, and the first wgmma ignores the old accumulators.",
    );
    let is_shown = |line: &&str| ["mbarrier.arrive", "cp.async", "wgmma"].iter().any(|start| line.starts_with(start));
    let shortened = |line: &str| match line.split_once("{%sums").zip(line.split_once("}, ")) {
        Some(((opcode, _), (_, rest))) => format!("{opcode}{{…}}, {rest}"),
        None => line.into(),
    };
    writer.lines(program.ptx.lines().map(str::trim).filter(is_shown).map(|line| Ok(shortened(line))))?;

    let shared = writer.swizzled("sA")?;
    let image = run(program, label, "image")?;
    let claim = "after the copy, shared memory has A[64 + r, k] at sA(r, k), and zeros for the rows beyond A";
    writer.check(claim, [TILE, TILE], |[r, k]| {
        let expected = if TILE + r < A_ROWS { label(0, TILE + r, k).into() } else { 0.0 };
        Ok(image[shared.eval((r, k))? as usize] == expected)
    })?;
    let registers = run(program, small_integer, "registers")?;
    let claim = "after the wgmmas on random integers, each accumulator is the element of A·Bᵀ that partition_C names";
    writer.check(claim, accumulators.bounds(), |[thread, value]| {
        let (r, n) = accumulators.element(thread, value)?;
        let expected = if TILE + r < A_ROWS { product(TILE, TILE + r, n) } else { 0.0 };
        Ok(registers[(thread * ACCUMULATORS + value) as usize] == f64::from(expected))
    })
}
