//! What the decoder takes and what it refuses. Each word in the two tables of `docs/reference/ptx.md` has a sample
//! here.

use std::collections::BTreeSet;

use super::dispatch::decoders;
use crate::{CompileOptions, Gpu, Image, Module, Problem, Program};

const PAGE: &str = include_str!("../../../docs/reference/ptx.md");

/// A row of the page, and statements for it.
type Samples = &'static [(&'static str, &'static str)];

const SUPPORTED: Samples = &[
    (
        "integer",
        "add.s32 r,r,r; sub.s32 r,r,r; mul.lo.s32 r,r,r; mad.lo.s32 r,r,r,r; mul24.lo.s32 r,r,r; mad24.lo.s32 r,r,r,r;
        sad.s32 r,r,r,r; div.s32 r,r,r; rem.s32 r,r,r; abs.s32 r,r; neg.s32 r,r; min.s32 r,r,r; max.s32 r,r,r;
        dp4a.s32.s32 r,r,r,r; dp2a.lo.s32.s32 r,r,r,r; addc.s32 r,r,r; subc.s32 r,r,r; madc.lo.s32 r,r,r,r;
        add.s16x2 r,r,r",
    ),
    (
        "bits",
        "and.b32 r,r,r; or.b32 r,r,r; xor.b32 r,r,r; not.b32 r,r; cnot.b32 r,r; lop3.b32 r,r,r,r,1; shl.b32 r,r,r;
        shr.b32 r,r,r; shf.l.wrap.b32 r,r,r,r; popc.b32 r,r; clz.b32 r,r; brev.b32 r,r; bfind.u32 r,r; fns.b32 r,r,r,r;
        bfe.u32 r,r,r,r; bfi.b32 r,r,r,r,r; bmsk.wrap.b32 r,r,r; szext.wrap.s32 r,r,r; prmt.b32 r,r,r,r",
    ),
    (
        "float",
        "add.f16 h,h,h; sub.bf16 h,h,h; mul.f16x2 r,r,r; fma.rn.bf16x2 r,r,r,r; mad.rn.f32 r,r,r,r; abs.f64 d,d;
        neg.f32 r,r; min.f32 r,r,r; max.f32 r,r,r",
    ),
    ("f32 and f64", "div.rn.f32 r,r,r; rcp.rn.f64 d,d; sqrt.rn.f32 r,r; copysign.f64 d,d,d; testp.finite.f32 p,r"),
    (
        "approximate",
        "ex2.approx.f32 r,r; lg2.approx.f32 r,r; sin.approx.f32 r,r; cos.approx.f32 r,r; tanh.approx.f32 r,r;
        rsqrt.approx.f32 r,r; rcp.approx.f32 r,r; sqrt.approx.f32 r,r; div.approx.f32 r,r,r; div.full.f32 r,r,r",
    ),
    (
        "comparing, moving",
        "set.lt.u32.s32 r,r,r; setp.lt.s32 p,r,r; selp.b32 r,r,r,p; slct.b32.s32 r,r,r,r; mov.b32 r,r;
        cvt.rn.f16.f32 h,r; mov.u32 r,%envreg1; mov.u32 r,%envreg2",
    ),
    (
        "video, one part",
        "vadd.s32.s32.s32 r,r,r; vsub.s32.s32.s32 r,r,r; vabsdiff.s32.s32.s32 r,r,r; vmin.s32.s32.s32 r,r,r;
        vmax.s32.s32.s32 r,r,r; vset.s32.s32.lt r,r,r",
    ),
    (
        "video, two parts",
        "vadd2.s32.s32.s32 r,r,r,r; vsub2.s32.s32.s32 r,r,r,r; vavrg2.s32.s32.s32 r,r,r,r; vset2.s32.s32.lt r,r,r,r;
        vabsdiff2.s32.s32.s32 r,r,r,r; vmin2.s32.s32.s32 r,r,r,r; vmax2.s32.s32.s32 r,r,r,r",
    ),
    (
        "video, four parts",
        "vadd4.s32.s32.s32 r,r,r,r; vsub4.s32.s32.s32 r,r,r,r; vavrg4.s32.s32.s32 r,r,r,r; vset4.s32.s32.lt r,r,r,r;
        vabsdiff4.s32.s32.s32 r,r,r,r; vmin4.s32.s32.s32 r,r,r,r; vmax4.s32.s32.s32 r,r,r,r",
    ),
    (
        "memory",
        "ld.global.b32 r,[d]; ldu.global.b32 r,[d]; st.global.b32 [d],r; atom.global.add.u32 r,[d],r;
        red.global.add.u32 [d],r; cvta.shared.u64 d,d; isspacep.shared p,d; cp.async.ca.shared.global [r],[d],4;
        alloca.u64 d,d; stacksave.u64 d; stackrestore.u64 d; red.global.add.v2.f32 [d],{r,r};
        atom.global.exch.b128 q,[d],q",
    ),
    (
        "hints",
        "createpolicy.fractional.L2::evict_last.b64 d; prefetch.global.L2 [d]; prefetchu.L1 [d];
        applypriority.global.L2::evict_normal [d],128; discard.global.L2 [d],128; pmevent 1",
    ),
    (
        "synchronisation",
        "bar.sync 0; barrier.sync 0; mbarrier.try_wait.shared.b64 p,[r],d; fence.sc.gpu; membar.gl;
        shfl.sync.up.b32 r,r,r,r,r; vote.sync.all.pred p,p,r; match.any.sync.b32 r,r,r; redux.sync.add.s32 r,r,r;
        activemask.b32 r; nanosleep.u32 r; barrier.cluster.arrive; elect.sync r|p,r;
        mbarrier.arrive.expect_tx.shared.b64 d,[r],r; mbarrier.complete_tx.shared.b64 [r],r; griddepcontrol.wait",
    ),
    (
        "matrix",
        "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {r},[r]; stmatrix.sync.aligned.m8n8.x1.shared.b16 [r],{r};
        movmatrix.sync.aligned.m8n8.trans.b16 r,r;
        mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {d,d,d,d},{d,d},{d},{d,d,d,d};
        mma.sp.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {r,r},{r,r},{r,r},{r,r},r,0;
        mma.sp.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {r,r},{r,r},{r,r},{r,r},{r},0;
        wmma.load.c.sync.aligned.row.m16n16k16.f16 {r,r,r,r},[d]",
    ),
    (
        "warpgroups",
        "wgmma.fence.sync.aligned; wgmma.mma_async.sync.aligned.m64n8k16.f16.f16.f16 {r,r},d,d,p,1,-1,0,1;
        wgmma.mma_async.sp.sync.aligned.m64n8k64.s32.s8.u8 {r,r,r,r},{r,r,r,r},d,r,0,1;
        setmaxnreg.inc.sync.aligned.u32 64",
    ),
    (
        "bulk and tensor copies",
        "cp.async.bulk.global.shared::cta.bulk_group [d],[r],16; cp.async.bulk.commit_group;
        cp.async.bulk.tensor.3d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes [r],[d,{r,r,r}],[r],{h};
        cp.async.bulk.prefetch.tensor.1d.L2.global [d,{r}];
        cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u32 [d],[r],16;
        tensormap.replace.tile.global_address.global.b1024.b64 [d],d; fence.proxy.async",
    ),
    (
        "clusters",
        "mapa.u64 d,d,r; getctarank.u64 r,d; st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [r],r,[r];
        red.async.relaxed.cluster.shared::cluster.mbarrier::complete_tx::bytes.add.u32 [r],r,[r]",
    ),
    (
        "Blackwell",
        "tcgen05.wait::ld.sync.aligned; st.bulk.weak.shared::cta [r],d,0;
        clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 p,q",
    ),
    ("control", "bra end; brx.idx r,ends; call f; ret; exit; trap; brkpt"),
];

const REFUSED: Samples = &[
    ("stochastic rounding", "cvt.rs.f16x2.f32 r,r,r,r"),
    ("several GPUs", "multimem.st.b32 [d],r"),
    (
        "textures and surfaces",
        "tex.1d.v4.f32.s32 {r,r,r,r},[d,{r}]; tld4.r.2d.v4.f32.f32 {r,r,r,r},[d,{r,r}]; txq.width.b32 r,[d];
        suld.b.1d.b32.trap {r},[d,{r}]; sust.b.1d.b32.trap [d,{r}],{r}; sured.b.add.1d.u32.trap [d,{r}],r;
        suq.width.b32 r,[d]; istypep.texref p,d",
    ),
    ("video", "vmad.s32.s32.s32 r,r,r,r; vshl.u32.u32.u32.clamp r,r,r; vshr.u32.u32.u32.clamp r,r,r"),
    ("special registers", "mov.u32 r,%pm0; mov.u32 r,%aggr_smem_size; mov.u32 r,%envreg0"),
    ("forms outside the manual", "fma.rz.bf16 h,h,h,h"),
];

fn compile(statement: &str) -> Result<Program, Vec<Problem>> {
    let is_blackwell =
        ["tcgen05", "st.bulk", "clusterlaunchcontrol", "cvt.rs"].iter().any(|it| statement.starts_with(it));
    let gpu = if is_blackwell { &Gpu::SM_100 } else { &Gpu::SM_90 };
    let target = gpu.target();
    let ptx = format!(
        ".version 8.7
        .target {target}
        .func f() {{ ret; }}
        .entry k() {{
            .reg .pred p; .reg .b16 h; .reg .b32 r; .reg .b64 d; .reg .b128 q;
            ends: .branchtargets end;
            {statement};
            end:
        }}"
    );
    let image = Image::new(Module::parse(&ptx).unwrap(), |_, _| Ok(0)).unwrap();
    Program::compile(&image, "k", gpu, CompileOptions::default())
}

/// Each word in the second column of a section's table, with its row.
fn listed(heading: &str) -> Vec<(&'static str, &'static str)> {
    let section = PAGE.split("\n## ").find(|section| section.starts_with(heading)).expect(heading);
    let rows = section.lines().filter(|line| line.starts_with('|')).skip(2);
    rows.flat_map(|row| {
        let cells: Vec<_> = row.split('|').map(str::trim).collect();
        let family = cells[1];
        cells[2].trim_matches('`').split(' ').map(move |word| (family, word))
    })
    .collect()
}

/// Whether the statement has that special register, or starts with that opcode and those modifiers.
fn exemplifies(statement: &str, word: &str) -> bool {
    if word.starts_with('%') {
        statement.split([',', '.']).any(|part| part == word)
    } else {
        statement.strip_prefix(word).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', ' ']))
    }
}

/// The statements, once they are known to match the section's table row by row.
fn statements(heading: &str, samples: Samples) -> Vec<&'static str> {
    let samples = samples.iter().flat_map(|&(family, text)| text.split(';').map(move |sample| (family, sample.trim())));
    let words = listed(heading);
    let samples = samples.collect::<Vec<_>>();
    for &(family, word) in &words {
        assert!(
            samples.iter().any(|entry| entry.0 == family && exemplifies(entry.1, word)),
            "`{word}` of {family} has no sample"
        );
    }
    for &(family, statement) in &samples {
        let is_listed = words.iter().any(|entry| entry.0 == family && exemplifies(statement, entry.1));
        assert!(is_listed, "the page does not have `{statement}` under {family}");
    }
    samples.into_iter().map(|(_, statement)| statement).collect()
}

#[test]
fn what_the_page_calls_supported_is_decoded() {
    for statement in statements("Instructions", SUPPORTED) {
        assert_eq!(compile(statement).err(), None, "{statement}");
    }
}

#[test]
fn what_the_page_calls_refused_is_refused_as_such() {
    for statement in statements("What is refused", REFUSED) {
        let problems = compile(statement).err().unwrap_or_else(|| panic!("`{statement}` is accepted"));
        let reasons = ["is not supported", "no special register that is supported", "needs `.rn`"];
        assert!(reasons.iter().any(|reason| problems[0].message.contains(reason)), "{statement}: {}", problems[0]);
    }
}

#[test]
fn each_opcode_has_one_decoder_and_is_on_the_page() {
    let on_page: BTreeSet<_> = listed("Instructions").iter().filter_map(|(_, word)| word.split('.').next()).collect();
    let decoded: BTreeSet<_> = decoders().map(|(opcode, _)| opcode).collect();
    assert_eq!(decoded.symmetric_difference(&on_page).collect::<Vec<_>>(), [&""; 0]);
    assert_eq!(decoded.len(), decoders().count());
}

#[test]
fn a_long_list_of_targets_cannot_be_multiplied() {
    let branches = format!("many: .branchtargets end{}{}", ",end".repeat(9_999), "; brx.idx r,many".repeat(300));
    assert!(compile(&branches).unwrap_err()[0].message.contains("2097152 targets together"));
}

#[test]
fn a_modifier_that_needs_another_is_refused_alone() {
    for statement in
        ["min.xorsign.f32 r,r,r", "min.abs.f32 r,r,r", "fence.alias.gpu", "fence.proxy.gpu", "lop3.and.b32 r,r,r,r,1"]
    {
        assert!(compile(statement).is_err(), "{statement}");
    }
}
