//! Shapes and strides, nesting, views, and thread-value layouts.

use std::cell::Cell;
use std::collections::HashSet;

use lanescope_layout::{Layout, Tensor, slice};

use super::execution::Gemm;
use super::kernel::Type;
use super::writer::{Element, TranscriptWriter, points};
use crate::Result;

pub(super) fn write(writer: &mut TranscriptWriter) -> Result<()> {
    strides(writer)?;
    nesting(writer)?;
    views(writer)?;
    thread_values(writer)?;
    execute(writer)
}

/// The (m, k) of value `v` of lane `l` in the A operand of `mma.m16n8k16`, as the PTX manual has it.
pub(super) fn a_element(l: i64, v: i64) -> Element {
    (l / 4 + 8 * (v / 2 % 2), 2 * (l % 4) + v % 2 + 8 * (v / 4))
}

fn strides(writer: &mut TranscriptWriter) -> Result<()> {
    writer.heading("One shape, four strides");
    writer.paragraph(
        "A layout is a function from coordinates to offsets, written shape:stride. It multiplies each entry of the
        coordinate by its stride and adds up. Lines that start with > are input for `lanescope layout`.",
    );
    for (name, stride) in [("row", "(4,1)"), ("column", "(1,3)"), ("padded", "(6,1)"), ("broadcast", "(0,1)")] {
        writer.derive(&[(name, &format!("{name} = (3,4):{stride}"))])?;
        writer.table(name)?;
    }
    let all @ [row, _, padded, broadcast] = &writer.layouts(["row", "column", "padded", "broadcast"])?;
    writer.check("at (m,n), row is 4m+n, column m+3n, padded 6m+n and broadcast n", [3, 4, 4], |[m, n, i]| {
        Ok(all[i as usize].eval((m, n))? == [4 * m + n, m + 3 * n, 6 * m + n, n][i as usize])
    })?;
    writer.facts(
        "size counts coordinates and cosize memory: 12 and 16 for padded, 12 and 4 for broadcast",
        [padded.size() == 12, padded.cosize()? == 16, broadcast.size() == 12, broadcast.cosize()? == 4],
    )?;

    writer.paragraph(
        "A single integer is a coordinate too. It counts down the columns, whatever the strides are. So an index is
        not an offset: index 5 of row lies at offset 9, and offset 5 belongs to index 4.",
    );
    writer
        .lines([Ok(format!("row(i): {}", row.offsets()?.iter().map(i64::to_string).collect::<Vec<_>>().join(" ")))])?;
    writer.check("row(i) is 4·(i%3) + i/3, which is row(i%3, i/3)", [12, 2], |[i, form]| {
        Ok(row.eval(i)? == if form == 0 { 4 * (i % 3) + i / 3 } else { row.eval((i % 3, i / 3))? })
    })?;
    let place = row.coordinate_of(5)?;
    writer.facts(
        "row(5) is 9; offset 5 has the coordinate (1,1), which is index 4",
        [row.eval(5)? == 9, place == [1, 1], Layout::column_major(row.shape())?.eval((place[0], place[1]))? == 4],
    )
}

fn nesting(writer: &mut TranscriptWriter) -> Result<()> {
    writer.heading("Nested modes");
    writer.paragraph(
        "A mode may be a tuple. The columns of h are a layout of their own, and so need not be evenly spaced.",
    );
    writer.derive(&[("hierarchical", "h = (2,(2,2)):(4,(2,1))")])?;
    writer.table("h")?;
    writer.derive(&[("shape<1>(hierarchical)", "shape(h, 1)"), ("layout<1>(hierarchical)", "get(h, 1)")])?;
    let h = writer.layout("h")?;
    let sizes = [h.size() == 8, writer.int("size(h, 1)")? == 4, writer.int("size(h, 1, 0)")? == 2];
    writer.facts(
        "h has rank 2, depth 2 and size 8; its mode 1 has size 4, and mode 0 of that 2",
        [h.rank() == 2, h.depth() == 2, sizes[0], sizes[1], sizes[2]],
    )?;
    writer.check("4m + 2·(j%2) + j/2 is h(m,j), and h(m,(j%2,j/2)), and h(m+2j)", [2, 4, 3], |[m, j, form]| {
        let forms = [h.eval((m, j))?, h.eval((m, (j % 2, j / 2)))?, h.eval(m + 2 * j)?];
        Ok(forms[form as usize] == 4 * m + 2 * (j % 2) + j / 2)
    })?;

    writer.paragraph(
        "Brackets decide which coordinates a layout takes, and leave the function of the index alone. A shape by
        itself gets compact strides, from its leftmost or its rightmost leaf.",
    );
    writer.derive(&[
        ("flatten(h)", "flat = flatten(h)"),
        ("regrouped", "regrouped = group(flat, 1, 3)"),
        ("hierarchical LayoutLeft", "left = make_layout(shape(h), LayoutLeft)"),
        ("hierarchical LayoutRight", "right = make_layout(shape(h), LayoutRight)"),
    ])?;
    let [flat, regrouped, left, right] = writer.layouts(["flat", "regrouped", "left", "right"])?;
    writer.facts("regrouped is h again", [regrouped == h])?;
    writer.check("flat(i) is h(i)", [8], |[i]| Ok(flat.eval(i)? == h.eval(i)?))?;
    writer
        .facts("left has the strides (1,(2,4)), and right is h", [left.stride() == (1, (2, 4)).into(), right == h])?;

    writer.paragraph(
        "CuTe prints an underscore before each integer that it knows at compile time. That changes the machine code
        and not the function, so the calculator reads all three forms alike.",
    );
    writer.derive(&[
        ("static row", "(_3,_4):(_4,_1)"),
        ("dynamic row", "dynamic = (3,4):(4,1)"),
        ("mixed row", "mixed = (_3,4):(4,_1)"),
    ])?;
    let [row, forms @ ..] = writer.layouts(["row", "dynamic", "mixed"])?;
    writer.check("dynamic and mixed agree with row", [12, 2], |[i, form]| {
        Ok(forms[form as usize].eval(i)? == row.eval(i)?)
    })
}

fn views(writer: &mut TranscriptWriter) -> Result<()> {
    writer.heading("Slices and views");
    writer.paragraph(
        "A slice fixes some modes and keeps those marked _. What the fixed modes add is no part of the sliced layout.
        A tensor is a layout over storage, and its slice keeps that offset. Here the storage holds 100, 101, and so
        on.",
    );
    writer.derive(&[
        ("row slice layout", "sliced = slice(padded, (1,_))"),
        ("slice_and_offset layout", "padded(1,_)"),
        ("slice_and_offset offset", "padded(1,0)"),
    ])?;
    let store: Vec<_> = (100..116).map(Cell::new).collect();
    let matrix = Tensor::new(&store[..], 0, writer.layout("padded")?);
    let row = slice(&matrix, (1, ..))?;
    let column = slice(&matrix, (.., 2))?;
    let sliced = writer.layout("sliced")?;
    writer.lines(
        [("row", &row), ("column", &column)].map(|(name, view)| Ok(format!("tensor {name} layout: {}", view.layout()))),
    )?;

    let starts = [row.offset(0)? == 6, column.offset(0)? == 2, writer.int("padded(1,0)")? == 6, sliced.eval(0)? == 0];
    writer.facts(
        "row 1 starts at element 6 and column 2 at 2; the slice's offset is 6, and its layout starts at 0",
        starts,
    )?;
    writer.check("the slice maps j to j, and the row holds element 6+j", [4, 2], |[j, part]| {
        Ok(if part == 0 { sliced.eval(j)? == j } else { row.get(j)?.get() == 106 + j })
    })?;
    writer.check("the column holds element 6m+2", [3], |[m]| Ok(column.get(m)?.get() == 102 + 6 * m))?;
    row.get(2)?.set(-1);
    writer.facts("a view copies nothing: writing element 2 of the row changes element 8", [store[8].get() == -1])
}

fn thread_values(writer: &mut TranscriptWriter) -> Result<()> {
    writer.heading("Who holds what");
    writer.paragraph(
        "A thread-value layout maps (thread, value) to q, the index of an element in a tile. It knows nothing of
        memory. Composing the data's layout with it gives each thread's addresses.",
    );
    writer.derive(&[
        ("data layout", "D = (2,4):(4,1)"),
        ("thread/value layout", "T = (4,2):(1,4)"),
        ("thread/value -> data address", "composition(D, T)"),
    ])?;
    let [data, tv, address] = writer.layouts(["D", "T", "composition(D, T)"])?;
    writer.lines(points([4, 2]).map(|[t, v]| {
        let q = tv.eval((t, v))?;
        Ok(format!("t={t} v={v} -> q={q} -> ({},{}) -> offset={}", q % 2, q / 2, data.eval(q)?))
    }))?;
    let mut seen = HashSet::new();
    writer.check(
        "the composition at (t,v) is D(q%2, q/2), and that address is a new one",
        [4, 2, 2],
        |[t, v, part]| {
            let q = tv.eval((t, v))?;
            let address = address.eval((t, v))?;
            Ok(if part == 0 { address == data.eval((q % 2, q / 2))? } else { seen.insert(address) })
        },
    )?;
    writer.check_cover("each address is reached once", [4, 2], [8, 1], 1, |t, v| Ok((address.eval((t, v))?, 0)))?;

    writer.paragraph(
        "A tensor core's operands are described in just this way. The A operand of mma.m16n8k16 is a 16×16 tile, of
        which each of 32 lanes holds 8 values. The offsets below are those of a row-major tile.",
    );
    writer.define("atom = SM80_16x8x16_F32F16F16F32_TN; mma = make_tiled_mma(atom); sA = (16,16):(16,1)")?;
    writer.derive(&[
        ("SM80 A atom layout", "LayoutA_TV(atom)"),
        ("SM80 A thread/value layout", "F = get_layoutA_TV(mma)"),
    ])?;
    let [f, memory] = writer.layouts(["F", "sA"])?;
    writer.lines(points([2, 8]).map(|[l, v]| {
        let q = f.eval((l, v))?;
        Ok(format!("lane={l} v={v} -> A({},{}) q={q} physical_offset={}", q % 16, q / 16, memory.eval(q)?))
    }))?;
    let mut seen = HashSet::new();
    let claim =
        "F(l,v) is m + 16k for m = l/4 + 8·(v/2%2) and k = 2·(l%4) + v%2 + 8·(v/4), and that index is a new one";
    writer.check(claim, [32, 8, 2], |[l, v, part]| {
        let q = f.eval((l, v))?;
        let (m, k) = a_element(l, v);
        Ok(if part == 0 { q == m + 16 * k } else { seen.insert(q) })
    })?;
    writer
        .check_cover("each of the tile's elements is held once", [32, 8], [256, 1], 1, |l, v| Ok((f.eval((l, v))?, 0)))
}

fn execute(writer: &mut TranscriptWriter) -> Result<()> {
    writer.start_executing(
        "So far F is a claim about the hardware. One warp now copies two tiles to shared memory, loads them and
        multiplies them. The next walkthrough explains the copies.",
    );
    writer.define("sB = (8,16):(16,1)")?;
    writer.define("g2s = make_tiled_copy(Copy_Atom(SM80_CP_ASYNC_CACHEALWAYS<u64>, f16), (8,4):(4,1), (1,4):(0,1))")?;
    writer.define("ca = make_tiled_copy_A(Copy_Atom(SM75_U32x4_LDSM_N, f16), mma)")?;
    writer.define("cb = make_tiled_copy_B(Copy_Atom(SM75_U32x2_LDSM_N, f16), mma)")?;
    let gemm = Gemm::new(writer, Type::F32)?;
    writer.show_ptx(&gemm.kernel, 2)?;
    gemm.check(writer)
}
