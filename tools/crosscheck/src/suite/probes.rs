//! The instructions of the suite, by family.

use std::sync::Arc;

use lanescope_isa::{Form, FormKind, Gpu, Mma, Type};

use crate::probe::{Probe, Vector};

pub(super) fn all(gpu: &Gpu) -> Vec<(String, Probe)> {
    let forms = Form::all(gpu).into_iter().chain(Form::of_tensor_cores(gpu));
    let mmas: Vec<_> = forms.filter_map(|form| Mma::new(form, gpu).ok()).map(Arc::new).collect();
    let products = mmas.iter().map(|mma| (family(mma.form()), Probe::of(mma)));
    let others = routes(gpu).into_iter().chain(fragments(&mmas)).chain(approximate(gpu));
    let opcode = |name: &str| {
        name.split('.').take_while(|part| !matches!(*part, "sync" | "approx" | "full")).collect::<Vec<_>>().join(".")
    };
    products.chain(others.map(|probe| (opcode(&probe.name), probe))).collect()
}

fn family(form @ Form { kind, types, scaling, .. }: Form) -> String {
    let opcode = match kind {
        FormKind::Dense => "mma",
        FormKind::Sparse { .. } => "mma.sp",
        FormKind::Wmma => "wmma.mma",
        FormKind::Warpgroup { selector: None } => "wgmma",
        FormKind::Warpgroup { selector: Some(_) } => "wgmma.sp",
        FormKind::TensorCore { is_sparse: false } => "tcgen05.mma",
        FormKind::TensorCore { is_sparse: true } => "tcgen05.mma.sp",
    };
    let inputs = match types.a {
        _ if scaling.is_some() => "block-scaled",
        _ if form.has_kind() => "f8f6f4",
        Type::E4m3 | Type::E5m2 => "fp8",
        Type::S8 | Type::U8 => "int8",
        Type::S4 | Type::U4 => "int4",
        other => other.name(),
    };
    format!("{opcode} {inputs} → {}", types.d.name())
}

fn probe(name: String, body: String, inputs: usize, outputs: usize, ty: Type) -> Probe {
    Probe { name, body, inputs, outputs, ty, mma: None }
}

/// Wraps `middle` in code that first fills the shared `tile` from `%r0`, and then loads its first `kept` rows as
/// outputs.
fn on_tile(middle: &str, kept: usize) -> String {
    let lane_address = "mov.u32 %at, tile;\nmad.lo.u32 %at, %lane, 4, %at;\n";
    let fill =
        (0..32).map(|row| format!("mul.lo.u32 %t, %r0, {};\nst.shared.b32 [%at+{}], %t;\n", 2 * row + 1, 128 * row));
    let read = (0..kept).map(|row| format!("\nld.shared.b32 %d{row}, [%at+{}];", 128 * row));
    format!("{lane_address}{}bar.sync 0;\n{middle}\nbar.sync 0;{}", fill.collect::<String>(), read.collect::<String>())
}

fn routes(gpu: &Gpu) -> Vec<Probe> {
    let mut probes = Vec::new();
    for (count, transposed) in [1, 2, 4].into_iter().flat_map(|count| [(count, ""), (count, ".trans")]) {
        let name = |opcode| format!("{opcode}.sync.aligned.m8n8.x{count}{transposed}.shared.b16");
        let row_at =
            |row: &str| format!("{row}\nand.b32 %t, %t, 31;\nmov.u32 %r9, tile;\nmad.lo.u32 %t, %t, 16, %r9;\n");
        let to = Vector::new('d', 0..count, Type::B32).text;
        let from = Vector::new('r', 1..1 + count, Type::B32).text;
        let load = format!("{}{} {to}, [%t];", row_at("mov.u32 %t, %r1;"), name("ldmatrix"));
        probes.push(probe(name("ldmatrix"), on_tile(&load, 0), 2, count, Type::B16));
        // An odd factor gives each lane a row of its own.
        let store = format!("{}{} [%t], {from};", row_at("mad.lo.u32 %t, %lane, 13, %block;"), name("stmatrix"));
        if gpu.capability() >= 90 {
            probes.push(probe(name("stmatrix"), on_tile(&store, 4), 1 + count, 4, Type::B16));
        }
    }
    let name = "movmatrix.sync.aligned.m8n8.trans.b16";
    probes.push(probe(name.into(), format!("{name} %d0, %r0;"), 1, 1, Type::B16));
    for name in ["up", "down", "bfly", "idx"].map(|mode| format!("shfl.sync.{mode}.b32")) {
        let body = format!("{name} %d0|%p, %r0, %r1, %r2, -1;\nselp.b32 %d1, 1, 0, %p;");
        probes.push(probe(name, body, 3, 2, Type::B32));
    }
    probes
}

/// `wmma.load` and `wmma.store` of every fragment that a `wmma.mma` has.
fn fragments(mmas: &[Arc<Mma>]) -> Vec<Probe> {
    let mut probes = Vec::<Probe>::new();
    for mma in mmas.iter().filter(|mma| mma.form().kind == FormKind::Wmma) {
        let shape = mma.form().shape;
        let roles = ["load.a", "load.b", "load.c", "store.d"].into_iter().zip(mma.matrices());
        for ((role, matrix), major) in roles.flat_map(|role| [(role, "row"), (role, "col")]) {
            let ty = matrix.ty;
            let rows = matrix.registers();
            let name =
                format!("wmma.{role}.sync.aligned.{major}.m{}n{}k{}.shared.{}", shape.m, shape.n, shape.k, ty.name());
            if ty.bits() < 8 && (role == "load.a") != (major == "row") || probes.iter().any(|known| known.name == name)
            {
                continue;
            }
            let stride = shape.k.max(32);
            let address = "mov.u32 %t, tile;\n";
            probes.push(if role == "store.d" {
                let Vector { before, text, .. } = Vector::new('r', 1..1 + rows, ty);
                let body = on_tile(&format!("{address}{before}{name} [%t], {text}, {stride};"), 32);
                probe(name, body, 1 + rows, 32, Type::B32)
            } else {
                let Vector { text, after, .. } = Vector::new('d', 0..rows, ty);
                let body = on_tile(&format!("{address}{name} {text}, [%t], {stride};{after}"), 0);
                probe(name, body, 1, rows, Type::B32)
            });
        }
    }
    probes
}

fn approximate(gpu: &Gpu) -> Vec<Probe> {
    let mut probes = Vec::new();
    let mut add = |name: String, ty: Type| {
        let (body, inputs, outputs) = match ty {
            Type::F64 => {
                (format!("mov.b64 %wr0, {{%r0, %r1}};\n{name} %wd0, %wr0;\nmov.b64 {{%d0, %d1}}, %wd0;"), 2, 2)
            }
            _ if name.starts_with("div") => (format!("{name} %d0, %r0, %r1;"), 2, 1),
            _ => (format!("{name} %d0, %r0;"), 1, 1),
        };
        probes.push(probe(name, body, inputs, outputs, ty));
    };
    let singles = ["ex2", "lg2", "rcp", "rsqrt", "sqrt", "sin", "cos", "div"].map(|name| format!("{name}.approx"));
    for name in singles.into_iter().chain(["div.full".into()]) {
        for ftz in ["", ".ftz"] {
            add(format!("{name}{ftz}.f32"), Type::F32);
        }
    }
    add("tanh.approx.f32".into(), Type::F32);
    for name in ["rcp.approx.ftz.f64", "rsqrt.approx.ftz.f64", "rsqrt.approx.f64"] {
        add(name.into(), Type::F64);
    }
    for name in ["ex2.approx.f16x2", "tanh.approx.f16x2"] {
        add(name.into(), Type::F16);
    }
    if gpu.capability() >= 90 {
        for name in ["ex2.approx.ftz.bf16x2", "tanh.approx.bf16x2"] {
            add(name.into(), Type::Bf16);
        }
    }
    probes
}
