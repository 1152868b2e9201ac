//! Parts 1, 7 and 8: copies in which each thread moves its own values.

use lanescope_layout::{Layout, Side, Tensor};

use crate::Result;
use crate::walkthrough::writer::{Partitions, TranscriptWriter};

/// A copy with eight threads to a row, and the padded tile that it fills.
pub(super) struct Example {
    pub(super) name: &'static str,
    pub(super) threads: i64,
    pub(super) values: i64,
    pub(super) pitch: i64,
}

pub(super) const EXAMPLES: [Example; 2] = [
    Example { name: "small", threads: 32, values: 4, pitch: 40 },
    Example { name: "g2s", threads: 128, values: 8, pitch: 72 },
];

pub(super) fn reading_example(writer: &mut TranscriptWriter) -> Result<()> {
    writer.heading("1. A copy by 32 threads, of 4 halves each");
    EXAMPLES[0].derive(writer, true)?;
    let [tv, inverse] = writer.layouts(["TV", "inverse"])?;
    EXAMPLES[0].check(writer, &[("TV", tv)])?;
    writer.check("the inverse maps t + 32v back to q", [32, 4], |[t, v]| {
        Ok(inverse.eval(t + 32 * v)? == EXAMPLES[0].index(t, v))
    })
}

pub(super) fn full_size(writer: &mut TranscriptWriter) -> Result<()> {
    writer.heading("7. A GEMM's copy: 128 threads, of 16 bytes each");
    writer.paragraph("The steps are those of part 1.");
    EXAMPLES[1].derive(writer, false)?;
    let [source, destination] = writer.layouts(["get_layoutS_TV(g2s)", "get_layoutD_TV(g2s)"])?;
    EXAMPLES[1].check(writer, &[("get_layoutS_TV", source), ("get_layoutD_TV", destination)])
}

pub(super) fn inverse(writer: &mut TranscriptWriter) -> Result<()> {
    writer.heading("8. Reading a right inverse");
    writer.paragraph(
        "Coalesce first, and then sort the modes by stride. Stride 1 belongs to the mode of 8, where one step is 16
        indices. Stride 8 belongs to the mode of 16, where it is one index.",
    );
    writer.derive(&[
        ("layout_mn", "layout_mn = raked_product((4,8):(8,1), (1,4):(0,1))"),
        ("coalesce(layout_mn)", "coalesce(layout_mn)"),
        ("right_inverse(layout_mn)", "inverse = right_inverse(layout_mn)"),
    ])?;
    let [mn, inverse] = writer.layouts(["layout_mn", "inverse"])?;
    writer.check("inverse(i) is 16·(i%8) + i/8", [128], |[i]| Ok(inverse.eval(i)? == 16 * (i % 8) + i / 8))?;
    writer.check("layout_mn maps that back to i", [128], |[i]| Ok(mn.eval(inverse.eval(i)?)? == i))
}

impl Example {
    fn element(&self, t: i64, v: i64) -> (i64, i64) {
        (t / 8, self.values * (t % 8) + v)
    }

    fn index(&self, t: i64, v: i64) -> i64 {
        self.element(t, v).0 + self.threads / 8 * self.element(t, v).1
    }

    fn derive(&self, writer: &mut TranscriptWriter, explains: bool) -> Result<()> {
        let Self { name, threads, values, .. } = *self;
        let paragraph = |writer: &mut TranscriptWriter, prose| {
            if explains {
                writer.paragraph(prose);
            }
        };
        paragraph(
            writer,
            "One layout arranges the threads, and one the values of each. Their raked product says for each element
            of the tile who has it, as thread + threads·value. A copy needs the opposite direction, so it is
            inverted.",
        );
        writer.derive(&[
            ("thr_layout", &format!("thr = ({},8):(8,1)", threads / 8)),
            ("val_layout", &format!("val = (1,{values}):(0,1)")),
            ("logical_product", "logical_product(thr, val)"),
            ("layout_mn", "layout_mn = raked_product(thr, val)"),
            ("coalesce(layout_mn)", "coalesce(layout_mn)"),
            ("right_inverse(layout_mn)", "inverse = right_inverse(layout_mn)"),
            ("Tiler_MN", "product_each(layout_mn)"),
            ("TiledLayout_TV", "TV = composition(inverse, make_layout((size(thr), size(val))))"),
        ])?;
        paragraph(
            writer,
            "The atom is one thread's cp.async. Nothing changes hands in it, so its three layouts are one and the
            route is the identity.",
        );
        writer.define(&format!(
            "CP = Copy_Atom(SM80_CP_ASYNC_CACHEALWAYS<u{}>, f16); {name} = make_tiled_copy(CP, thr, val)",
            16 * values
        ))?;
        writer.derive(&[
            ("AtomLayoutSrc", "ValLayoutSrc(CP)"),
            ("AtomLayoutDst", "ValLayoutDst(CP)"),
            ("AtomLayoutRef", "Ref = ValLayoutRef(CP)"),
            ("source_to_reference", "to_ref = composition(right_inverse(Ref), ValLayoutSrc(CP))"),
            ("get_layoutS_TV", &format!("get_layoutS_TV({name})")),
            ("get_layoutD_TV", &format!("get_layoutD_TV({name})")),
        ])?;
        paragraph(
            writer,
            "To get there, TV is cut into atoms, the route is applied within each, and threads and values are
            gathered again. The profile keeps threads apart from values, and one instruction's values apart from the
            rest.",
        );
        writer.derive(&[
            ("partition_S/atom_layout_TV", "atoms = zipped_divide(TV, product_each(Ref))"),
            ("partition_S/trg_layout_TV", "target = composition(atoms, (to_ref, _))"),
            ("partition_S/zip(trg_layout_TV)", "zip(target)"),
            ("partition_S/coalesce with profile", "coalesce(zip(target), (1,(1,1)))"),
            ("partition_S/coalesce without profile", "coalesce(zip(target))"),
        ])
    }

    /// Checks the copy against its closed formula. `tvs` are the layouts that should map (thread, value) to the index.
    fn check(&self, writer: &mut TranscriptWriter, tvs: &[(&str, Layout)]) -> Result<()> {
        let Self { name, threads, values, pitch } = *self;
        let copy = writer.copy(name)?;
        let mn = writer.layout("layout_mn")?;
        let bounds = [threads, values];
        let tile = [threads / 8, 8 * values];
        writer.paragraph(&format!(
            "Value v of thread t should be (m,n) = (t/8, {values}·(t%8) + v), with the index q = m + {}n.",
            tile[0]
        ));
        let parts = |side| Partitions::of_copy(&copy, side, &Tensor::identity(tile)?);
        let source = parts(Side::Source)?;
        let destination = parts(Side::Destination)?;
        for (claim, parts) in [("partition_S gives (m,n)", &source), ("partition_D gives (m,n)", &destination)] {
            writer.check(claim, bounds, |[t, v]| Ok(parts.element(t, v)? == self.element(t, v)))?;
        }
        for (name, tv) in tvs {
            writer.check(&format!("{name}(t,v) is q"), bounds, |[t, v]| Ok(tv.eval((t, v))? == self.index(t, v)))?;
        }
        writer.check(&format!("layout_mn(q) is t + {threads}v"), bounds, |[t, v]| {
            Ok(mn.eval(self.index(t, v))? == t + threads * v)
        })?;
        let padded = Partitions::of_copy(&copy, Side::Destination, &Tensor::counting(Layout::new(tile, (pitch, 1))?))?;
        writer.check(
            &format!("in a tile with rows of {pitch}, the same copy writes at {pitch}m+n"),
            bounds,
            |[t, v]| Ok(padded.offset(t, v)? == pitch * self.element(t, v).0 + self.element(t, v).1),
        )?;
        writer.check_cover("each element is copied once", bounds, tile, 1, |t, v| source.element(t, v))
    }
}
