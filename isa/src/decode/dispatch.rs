//! From an opcode to its family's decoder, and what to say about the rest.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use super::{Decoder, control, matrix, memory, sync};
use crate::error::{Problem, Result};
use crate::op::Op;
use crate::scalar::bits::{self, Bits};
use crate::scalar::integer::{self, Integer};
use crate::scalar::{approximate, compare, convert, float, moves, video};
use crate::types::Type;

type Decode = fn(&mut Decoder) -> Result<()>;

/// Opcodes, separated by spaces, and their decoder. A test holds `docs/ptx.md` against this table.
const DECODERS: &[(&str, Decode)] = &[
    ("add sub", |d| float_or(d, integer::add_or_sub)),
    ("mul mad", |d| float_or(d, integer::multiply)),
    ("min max", |d| float_or(d, integer::min_or_max)),
    ("neg", |d| float_or(d, |d| integer::plain(d, Integer::Neg, 1))),
    ("abs", |d| float_or(d, |d| integer::plain(d, Integer::Abs, 1))),
    ("div", |d| approximate_or(d, |d| float_or(d, |d| integer::plain(d, Integer::Div, 2)))),
    ("rcp sqrt", |d| approximate_or(d, float::decode)),
    ("fma copysign", float::decode),
    ("ex2 lg2 rsqrt sin cos tanh", approximate::decode),
    ("addc subc", integer::add_or_sub),
    ("madc mul24 mad24", integer::multiply),
    ("rem", |d| integer::plain(d, Integer::Rem, 2)),
    ("sad", |d| integer::plain(d, Integer::Sad, 3)),
    ("dp4a dp2a", integer::dot),
    ("and", |d| bits::logic(d, Bits::And)),
    ("or", |d| bits::logic(d, Bits::Or)),
    ("xor", |d| bits::logic(d, Bits::Xor)),
    ("not", bits::not),
    ("lop3", bits::lop3),
    ("cnot shl shr shf popc clz brev bfind fns bfe bfi bmsk szext", bits::decode),
    ("setp", compare::setp),
    ("set", compare::set),
    ("slct", compare::slct),
    ("testp", compare::testp),
    ("mov", moves::mov),
    ("selp", moves::selp),
    ("prmt", moves::prmt),
    ("cvt", convert::decode),
    ("vadd vsub vabsdiff vmin vmax vset", |d| video::decode(d, 1)),
    ("vadd2 vsub2 vavrg2 vabsdiff2 vmin2 vmax2 vset2", |d| video::decode(d, 2)),
    ("vadd4 vsub4 vavrg4 vabsdiff4 vmin4 vmax4 vset4", |d| video::decode(d, 4)),
    ("ld ldu", memory::load),
    ("st", memory::store),
    ("atom red", memory::atomic),
    ("cp", |d| if d.has("async") && !d.has("bulk") { memory::copy_async(d) } else { unsupported(d) }),
    ("cvta", memory::cvta),
    ("isspacep", memory::isspacep),
    ("createpolicy prefetch prefetchu applypriority discard pmevent", memory::hint),
    ("ldmatrix stmatrix movmatrix", matrix::copy),
    ("mma", matrix::mma),
    ("wmma", matrix::wmma),
    ("bar barrier", |d| if d.has("cluster") { sync::cluster_barrier(d) } else { sync::barrier(d) }),
    ("shfl vote match redux", sync::exchange),
    ("activemask", sync::activemask),
    ("mbarrier", sync::mbarrier),
    ("fence membar", sync::fence),
    ("nanosleep", sync::nanosleep),
    ("bra brx", control::branch),
    ("call", control::call),
    ("ret", control::ret),
    ("exit", |d| d.op(Op::Exit)),
    ("trap brkpt", |d| d.op(Op::Trap)),
    ("alloca stacksave stackrestore", control::stack),
];

/// Each opcode that is accepted in some form.
pub(super) fn decoders() -> impl Iterator<Item = (&'static str, Decode)> {
    DECODERS.iter().flat_map(|&(opcodes, decode)| opcodes.split(' ').map(move |opcode| (opcode, decode)))
}

pub(super) fn decode(d: &mut Decoder) -> Result<()> {
    static BY_OPCODE: LazyLock<FxHashMap<&str, Decode>> = LazyLock::new(|| decoders().collect());
    BY_OPCODE.get(d.opcode).copied().unwrap_or(unsupported)(d)
}

fn float_or(d: &mut Decoder, other: Decode) -> Result<()> {
    if d.next_type().is_some_and(Type::is_float) { float::decode(d) } else { other(d) }
}

fn approximate_or(d: &mut Decoder, other: Decode) -> Result<()> {
    if d.has("approx") || d.has("full") { approximate::decode(d) } else { other(d) }
}

fn unsupported(d: &mut Decoder) -> Result<()> {
    let help = way_out(d.opcode).or_else(|| d.later_modifier().and_then(way_out));
    Err(Problem { help, ..Problem::new(d.statement.line, format!("`{}` is not supported", d.name())) })
}

pub(super) const COMPILE_FOR_SM_80: &str = "it needs sm_90 or later: compile for sm_80 or sm_89";

/// What to do about an opcode, a modifier or a special register that is known and left out.
pub(super) fn way_out(word: &str) -> Option<&'static str> {
    Some(match word {
        "wgmma"
        | "tcgen05"
        | "tensormap"
        | "setmaxnreg"
        | "elect"
        | "mapa"
        | "getctarank"
        | "multimem"
        | "griddepcontrol"
        | "clusterlaunchcontrol"
        | "bulk"
        | "shared::cluster"
        | "async"
        | "expect_tx"
        | "complete_tx"
        | "proxy"
        | "f32x2"
        | "block_scale"
        | "rs" => COMPILE_FOR_SM_80,
        _ if ["kind::", "e2m", "e3m2", "ue8m0"].iter().any(|start| word.starts_with(start)) => COMPILE_FOR_SM_80,
        "tex" | "tld4" | "txq" | "suld" | "sust" | "sured" | "suq" | "istypep" => {
            "textures and surfaces are not simulated: read the data through a pointer"
        }
        "vmad" | "vshl" | "vshr" => "write it with `mad`, `shl` or `shr`",
        _ => return None,
    })
}
