//! The decoder of each opcode, and the advice for opcodes that are not supported.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use super::{Decoder, bulk, cluster, control, matrix, memory, sync, tcgen05, warpgroup};
use crate::error::{Problem, Result};
use crate::op::Op;
use crate::scalar::bits::{self, Bits};
use crate::scalar::integer::{self, Integer};
use crate::scalar::{approximate, compare, convert, float, moves, video};
use crate::types::Type;

type Decode = fn(&mut Decoder) -> Result<()>;

/// Opcodes, separated by spaces, and their decoder. A test checks `docs/reference/ptx.md` against this table.
const DECODERS: &[(&str, Decode)] = &[
    ("add sub", |decoder| float_or(decoder, integer::add_or_sub)),
    ("mul mad", |decoder| float_or(decoder, integer::multiply)),
    ("min max", |decoder| float_or(decoder, integer::min_or_max)),
    ("neg", |decoder| float_or(decoder, |decoder| integer::plain(decoder, Integer::Neg, 1))),
    ("abs", |decoder| float_or(decoder, |decoder| integer::plain(decoder, Integer::Abs, 1))),
    ("div", |decoder| {
        approximate_or(decoder, |decoder| float_or(decoder, |decoder| integer::plain(decoder, Integer::Div, 2)))
    }),
    ("rcp sqrt", |decoder| approximate_or(decoder, float::decode)),
    ("fma copysign", float::decode),
    ("ex2 lg2 rsqrt sin cos tanh", approximate::decode),
    ("addc subc", integer::add_or_sub),
    ("madc mul24 mad24", integer::multiply),
    ("rem", |decoder| integer::plain(decoder, Integer::Rem, 2)),
    ("sad", |decoder| integer::plain(decoder, Integer::Sad, 3)),
    ("dp4a dp2a", integer::dot),
    ("and", |decoder| bits::logic(decoder, Bits::And)),
    ("or", |decoder| bits::logic(decoder, Bits::Or)),
    ("xor", |decoder| bits::logic(decoder, Bits::Xor)),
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
    ("vadd vsub vabsdiff vmin vmax vset", |decoder| video::decode(decoder, 1)),
    ("vadd2 vsub2 vavrg2 vabsdiff2 vmin2 vmax2 vset2", |decoder| video::decode(decoder, 2)),
    ("vadd4 vsub4 vavrg4 vabsdiff4 vmin4 vmax4 vset4", |decoder| video::decode(decoder, 4)),
    ("ld ldu", memory::load),
    ("st", |decoder| match () {
        _ if decoder.has("async") => cluster::store_async(decoder),
        _ if decoder.has("bulk") => memory::fill(decoder),
        _ => memory::store(decoder),
    }),
    ("atom", memory::atomic),
    ("red", |decoder| if decoder.has("async") { cluster::store_async(decoder) } else { memory::atomic(decoder) }),
    ("cp", |decoder| if decoder.has("bulk") { bulk::copy(decoder) } else { memory::copy_async(decoder) }),
    ("tensormap", bulk::tensormap),
    ("mapa", cluster::mapa),
    ("getctarank", cluster::getctarank),
    ("cvta", memory::cvta),
    ("isspacep", memory::isspacep),
    ("createpolicy prefetch prefetchu applypriority discard pmevent", memory::hint),
    ("ldmatrix stmatrix movmatrix", matrix::copy),
    ("mma", matrix::mma),
    ("wmma", matrix::wmma),
    ("wgmma", warpgroup::wgmma),
    ("tcgen05", tcgen05::decode),
    ("clusterlaunchcontrol", cluster::launch_control),
    ("setmaxnreg", warpgroup::setmaxnreg),
    ("elect", sync::elect),
    ("griddepcontrol", sync::griddepcontrol),
    (
        "bar barrier",
        |decoder| if decoder.has("cluster") { sync::cluster_barrier(decoder) } else { sync::barrier(decoder) },
    ),
    ("shfl vote match redux", sync::exchange),
    ("activemask", sync::activemask),
    ("mbarrier", sync::mbarrier),
    ("fence membar", sync::fence),
    ("nanosleep", sync::nanosleep),
    ("bra brx", control::branch),
    ("call", control::call),
    ("ret", control::ret),
    ("exit", |decoder| decoder.op(Op::Exit)),
    ("trap brkpt", |decoder| decoder.op(Op::Trap)),
    ("alloca stacksave stackrestore", control::stack),
];

/// Each opcode that is accepted in some form.
pub(super) fn decoders() -> impl Iterator<Item = (&'static str, Decode)> {
    DECODERS.iter().flat_map(|&(opcodes, decode)| opcodes.split(' ').map(move |opcode| (opcode, decode)))
}

pub(super) fn decode(decoder: &mut Decoder) -> Result<()> {
    static BY_OPCODE: LazyLock<FxHashMap<&str, Decode>> = LazyLock::new(|| decoders().collect());
    BY_OPCODE.get(decoder.opcode).copied().unwrap_or(unsupported)(decoder)
}

fn float_or(decoder: &mut Decoder, other: Decode) -> Result<()> {
    if decoder.has("f32x2") || decoder.next_type().is_some_and(Type::is_float) {
        float::decode(decoder)
    } else {
        other(decoder)
    }
}

fn approximate_or(decoder: &mut Decoder, other: Decode) -> Result<()> {
    if decoder.has("approx") || decoder.has("full") { approximate::decode(decoder) } else { other(decoder) }
}

fn unsupported(decoder: &mut Decoder) -> Result<()> {
    let help = help_for(decoder.opcode).or_else(|| decoder.unsupported_modifier().and_then(help_for));
    Err(Problem { help, ..Problem::new(decoder.statement.line, format!("`{}` is not supported", decoder.name())) })
}

/// The advice for an opcode or a modifier that is known but not supported.
pub(super) fn help_for(word: &str) -> Option<&'static str> {
    Some(match word {
        "rs" => "no source says how a GPU uses the random bits: round with `.rn`",
        "im2col::w" | "im2col::w::128" => "the PTX manual defines these modes only by figures: use `.im2col`",
        "multimem" => "it needs memory that several GPUs share, and only one GPU is simulated",
        "tex" | "tld4" | "txq" | "suld" | "sust" | "sured" | "suq" | "istypep" => {
            "textures and surfaces are not simulated: read the data through a pointer"
        }
        "vmad" | "vshl" | "vshr" => "write it with `mad`, `shl` or `shr`",
        _ => return None,
    })
}
