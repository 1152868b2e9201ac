//! From an opcode to its family's decoder, and what to say about the rest.

use super::{Decoder, control, matrix, memory, sync};
use crate::error::{Problem, Result};
use crate::op::Op;
use crate::scalar::bits::{self, Bits};
use crate::scalar::integer::{self, Integer};
use crate::scalar::{approximate, compare, convert, float, moves, video};
use crate::types::Type;

pub(super) fn decode(d: &mut Decoder) -> Result<()> {
    let is_float = d.next_type().is_some_and(Type::is_float);
    match d.opcode {
        "div" | "rcp" | "sqrt" if d.has("approx") || d.has("full") => approximate::decode(d),
        "ex2" | "lg2" | "rsqrt" | "sin" | "cos" | "tanh" => approximate::decode(d),
        "add" | "sub" | "mul" | "mad" | "div" | "neg" | "abs" | "min" | "max" if is_float => float::decode(d),
        "fma" | "rcp" | "sqrt" | "copysign" => float::decode(d),

        "add" | "sub" | "addc" | "subc" => integer::add_or_sub(d),
        "mul" | "mad" | "madc" | "mul24" | "mad24" => integer::multiply(d),
        "min" | "max" => integer::min_or_max(d),
        "neg" => integer::plain(d, Integer::Neg, 1),
        "abs" => integer::plain(d, Integer::Abs, 1),
        "div" => integer::plain(d, Integer::Div, 2),
        "rem" => integer::plain(d, Integer::Rem, 2),
        "sad" => integer::plain(d, Integer::Sad, 3),
        "dp4a" | "dp2a" => integer::dot(d),

        "and" => bits::logic(d, Bits::And),
        "or" => bits::logic(d, Bits::Or),
        "xor" => bits::logic(d, Bits::Xor),
        "not" => bits::not(d),
        "lop3" => bits::lop3(d),
        "cnot" | "shl" | "shr" | "shf" | "popc" | "clz" | "brev" | "bfind" | "fns" | "bfe" | "bfi" | "bmsk"
        | "szext" => bits::decode(d),

        "setp" => compare::setp(d),
        "set" => compare::set(d),
        "slct" => compare::slct(d),
        "testp" => compare::testp(d),
        "mov" => moves::mov(d),
        "selp" => moves::selp(d),
        "prmt" => moves::prmt(d),
        "cvt" => convert::decode(d),

        "ld" | "ldu" => memory::load(d),
        "st" => memory::store(d),
        "atom" | "red" => memory::atomic(d),
        "cp" if d.has("async") && !d.has("bulk") => memory::copy_async(d),
        "cvta" => memory::cvta(d),
        "isspacep" => memory::isspacep(d),
        "createpolicy" | "prefetch" | "prefetchu" | "applypriority" | "discard" | "pmevent" => memory::hint(d),

        "ldmatrix" | "stmatrix" | "movmatrix" => matrix::copy(d),
        "mma" => matrix::mma(d),
        "wmma" => matrix::wmma(d),

        "bar" | "barrier" if !d.has("cluster") => sync::barrier(d),
        "shfl" | "vote" | "match" | "redux" => sync::exchange(d),
        "activemask" => sync::activemask(d),
        "mbarrier" => sync::mbarrier(d),
        "fence" | "membar" => sync::fence(d),
        "nanosleep" => sync::nanosleep(d),

        "bra" | "brx" => control::branch(d),
        "call" => control::call(d),
        "ret" => control::ret(d),
        "exit" => d.op(Op::Exit),
        "trap" | "brkpt" => d.op(Op::Trap),
        "alloca" | "stacksave" | "stackrestore" => control::stack(d),

        opcode => match video::split_opcode(opcode) {
            Some((name, parts)) => video::decode(d, name, parts),
            None => {
                let help = way_out(opcode).or_else(|| d.later_modifier().and_then(way_out));
                Err(Problem { help, ..Problem::new(d.statement.line, format!("`{}` is not supported", d.name())) })
            }
        },
    }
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
        | "cluster"
        | "shared::cluster"
        | "async"
        | "expect_tx"
        | "complete_tx"
        | "proxy"
        | "f32x2"
        | "block_scale"
        | "rs" => COMPILE_FOR_SM_80,
        _ if ["kind::", "e2m", "e3m2", "ue8m0", "%cluster", "%nclusterid"]
            .iter()
            .any(|start| word.starts_with(start)) =>
        {
            COMPILE_FOR_SM_80
        }
        "tex" | "tld4" | "txq" | "suld" | "sust" | "sured" | "suq" | "istypep" => {
            "textures and surfaces are not simulated: read the data through a pointer"
        }
        "vmad" | "vshl" | "vshr" => "write it with `mad`, `shl` or `shr`",
        _ => return None,
    })
}
