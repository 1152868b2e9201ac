//! Distributed shared memory: its addresses, which [`PeerAddress`] describes, and asynchronous stores to it. One of
//! those brings the answer of `clusterlaunchcontrol`.

use super::Decoder;
use super::memory::{data_type, update};
use crate::atomic::{Atomic, Update};
use crate::error::Result;
use crate::ir::{Action, Input, IrInstruction};
use crate::op::{Address, AsyncStore, Op, Order, Scope, Special};
use crate::scalar::Scalar;
use crate::scalar::bits::Bits;
use crate::scalar::compare::Compare;
use crate::scalar::integer::Integer;
use crate::scalar::moves::Move;
use crate::shared::PeerAddress;
use crate::types::Space;
use crate::types::Type::{self, *};

impl Decoder<'_, '_> {
    fn own_rank(&mut self) -> Input {
        self.read_special::<1>(Special::BlockRank)[0].into()
    }

    fn tag_bits(&mut self, tag: Input) -> Input {
        self.word(Scalar::Bits(Bits::ShiftLeft, B32), &[tag, Input::Immediate(PeerAddress::OFFSET_BITS)])
    }

    /// The address of the block's own shared memory, on a GPU whose addresses have ranks.
    pub(super) fn own_shared_base(&mut self) -> Input {
        let own = self.own_rank();
        self.tag_bits(own)
    }

    /// The rank of the block that a shared address lies in.
    fn rank_of(&mut self, address: Input) -> Input {
        let tag =
            self.word(Scalar::Bits(Bits::ShiftRight, U32), &[address, Input::Immediate(PeerAddress::OFFSET_BITS)]);
        if self.context.gpu.has_tensor_memory() {
            return tag;
        }
        let own = self.own_rank();
        let peer = self.word(Scalar::Integer(Integer::Sub, U32), &[tag, Input::Immediate(1)]);
        let is_peer = self.word(Scalar::Compare(Compare::NOT_EQUAL, U32), &[tag, Input::ZERO]);
        self.word(Scalar::Move(Move::Select), &[peer, own, is_peer])
    }

    /// Whether a shared address lies in another block.
    pub(super) fn is_in_peer(&mut self, address: Input) -> Input {
        let ranks = [self.rank_of(address), self.own_rank()];
        self.word(Scalar::Compare(Compare::NOT_EQUAL, U32), &ranks)
    }

    /// The low word of a shared address, moved to the block with that rank.
    fn mapped(&mut self, address: Input, rank: Input) -> Input {
        self.context.reaches_peers = true;
        let highest = Input::Immediate(PeerAddress::MAX_RANK);
        let mut tag = self.word(Scalar::Integer(Integer::Min { relu: false }, U32), &[rank, highest]);
        if !self.context.gpu.has_tensor_memory() {
            let own = self.own_rank();
            let is_peer = self.word(Scalar::Compare(Compare::NOT_EQUAL, U32), &[rank, own]);
            tag = self.word(Scalar::Integer(Integer::Add, U32), &[tag, Input::Immediate(1)]);
            tag = self.word(Scalar::Move(Move::Select), &[tag, Input::ZERO, is_peer]);
        }
        let tag = self.tag_bits(tag);
        let offset_mask = Input::Immediate((1 << PeerAddress::OFFSET_BITS) - 1);
        let offset = self.word(Scalar::Bits(Bits::And, B32), &[address, offset_mask]);
        self.word(Scalar::Bits(Bits::Or, B32), &[offset, tag])
    }

    /// Takes the modifiers of an instruction on a `shared::cluster` address or a generic one, and gives its type.
    fn cluster_address_type(&mut self) -> Result<Type> {
        self.ignore_flags(&["shared::cluster"]);
        self.ty(&[U32, U64])
    }
}

pub(super) fn mapa(decoder: &mut Decoder) -> Result<()> {
    let ty = decoder.cluster_address_type()?;
    let result = decoder.output(ty)?;
    let mut address = decoder.input(ty)?;
    let rank = decoder.input(U32)?[0];
    address[0] = decoder.mapped(address[0], rank);
    decoder.emit_scalar(Scalar::COPY, &result, &address);
    Ok(())
}

pub(super) fn getctarank(decoder: &mut Decoder) -> Result<()> {
    let ty = decoder.cluster_address_type()?;
    let result = decoder.output(U32)?;
    let address = decoder.input(ty)?[0];
    let rank = decoder.rank_of(address);
    decoder.emit_scalar(Scalar::COPY, &result, &[rank]);
    Ok(())
}

/// `clusterlaunchcontrol`. Its answer is opaque in PTX, and here has the outputs of [`Op::CancelCluster`].
pub(super) fn launch_control(decoder: &mut Decoder) -> Result<()> {
    if decoder.require_choice(&[("try_cancel", true), ("query_cancel", false)])? {
        return try_cancel(decoder);
    }
    let (first, count) = decoder.require_choice(&[
        ("is_canceled", (3, 1)),
        ("get_first_ctaid", (0, 4)),
        ("get_first_ctaid::x", (0, 1)),
        ("get_first_ctaid::y", (1, 1)),
        ("get_first_ctaid::z", (2, 1)),
    ])?;
    if count == 4 {
        decoder.require_flag("v4")?;
    }
    let ty = decoder.ty(if first == 3 { &[Pred] } else { &[B32] })?;
    decoder.ty(&[B128])?;
    decoder.push_outputs(count, ty)?;
    decoder.inputs = decoder.input(B128)?[first..][..count].into();
    if ty == Pred {
        decoder.inputs.push(Input::ZERO);
        return decoder.scalar(Scalar::Compare(Compare::NOT_EQUAL, U32));
    }
    decoder.scalar(Scalar::COPY)
}

fn try_cancel(decoder: &mut Decoder) -> Result<()> {
    decoder.require_flag("async")?;
    decoder.require_flag("mbarrier::complete_tx::bytes")?;
    decoder.ty(&[B128])?;
    let multicasts = decoder.flag("multicast::cluster::all");
    let space = decoder.space();
    let address = Address { spans_cluster: multicasts, ..decoder.address(space)? };
    let barrier = Address { spans_cluster: multicasts, ..decoder.address(space)? };
    let store = Box::new(AsyncStore { access: decoder.access(address, B32, 4, Order::Weak)?, atomic: None, barrier });
    let answer = [(); 4].map(|()| decoder.function.body.new_register());
    decoder.emit(Op::CancelCluster, &answer, &[]);
    let mut inputs = std::mem::take(&mut decoder.inputs);
    inputs.extend(answer.map(Input::from));
    if !multicasts {
        decoder.emit(Op::StoreAsync(store), &[], &inputs);
        return Ok(());
    }
    let blocks = decoder.read_special::<1>(Special::BlockRanks)[0].into();
    let mut runs = decoder.guard_value();
    for rank in (0..decoder.context.gpu.max_cluster_blocks).map(Input::Immediate) {
        let exists = decoder.word(Scalar::Compare(Compare::NOT_EQUAL, U32), &[rank, blocks]);
        let [guard] = decoder.temporary(Scalar::Bits(Bits::And, Pred), &[runs, exists]);
        runs = guard.into();
        let mut mapped = inputs.clone();
        [mapped[0], mapped[2]] = [inputs[0], inputs[2]].map(|address| decoder.mapped(address, rank));
        let store = decoder.instruction(Action::Op(Op::StoreAsync(store.clone())), &[], &mapped);
        decoder.function.body.instructions.push(IrInstruction { guard: Some((guard, false)), ..store });
    }
    Ok(())
}

/// `st.async` and `red.async`.
pub(super) fn store_async(decoder: &mut Decoder) -> Result<()> {
    decoder.require_flag("async")?;
    decoder.require_flag("mbarrier::complete_tx::bytes")?;
    decoder.ignore_flags(&["weak", "relaxed", "cluster"]);
    let space = if decoder.flag("shared::cluster") { Space::Shared } else { Space::Generic };
    let op = if decoder.opcode == "red" { Some(update(decoder)?) } else { None };
    let (ty, count) = match op {
        None => data_type(decoder)?,
        Some(Update::Add) => (decoder.ty(&[U32, S32, U64, S64])?, 1),
        Some(Update::Min | Update::Max) => (decoder.ty(&[U32, S32])?, 1),
        Some(Update::Increment | Update::Decrement) => (decoder.ty(&[U32])?, 1),
        Some(Update::And | Update::Or | Update::Xor) => (decoder.ty(&[B32])?, 1),
        Some(Update::Exchange | Update::CompareAndSwap) => return decoder.missing("another operation"),
    };
    let address = Address { spans_cluster: true, ..decoder.address(space)? };
    decoder.push_inputs(count, ty)?;
    let barrier = Address { spans_cluster: true, ..decoder.address(space)? };
    decoder.inputs[2..].rotate_right(2);
    let order = if op.is_some() { Order::Relaxed(Scope::Cluster) } else { Order::Weak };
    let access = decoder.access(address, ty, count, order)?;
    decoder.op(Op::StoreAsync(Box::new(AsyncStore { access, atomic: op.map(|op| Atomic { op, ty }), barrier })))
}
