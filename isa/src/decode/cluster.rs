//! Distributed shared memory: its addresses, which [`PeerAddress`] describes, and asynchronous stores to it.

use super::Decoder;
use super::memory::{data_type, update};
use crate::atomic::{Atomic, Update};
use crate::error::Result;
use crate::ir::Input;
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
    fn word(&mut self, scalar: Scalar, inputs: &[Input]) -> Input {
        self.temporary::<1>(scalar, inputs)[0].into()
    }

    /// One more than the rank of the block that a shared address lies in, or 0 for the thread's own block.
    pub(super) fn peer_tag(&mut self, address: Input) -> Input {
        self.word(Scalar::Bits(Bits::ShiftRight, U32), &[address, Input::Immediate(PeerAddress::OFFSET_BITS)])
    }

    /// Takes the modifiers of an instruction on a `shared::cluster` address or a generic one, and gives its type.
    fn cluster_address_type(&mut self) -> Result<Type> {
        self.ignore_flags(&["shared::cluster"]);
        self.ty(&[U32, U64])
    }
}

/// The same as [`PeerAddress::map`].
pub(super) fn mapa(decoder: &mut Decoder) -> Result<()> {
    let ty = decoder.cluster_address_type()?;
    decoder.context.reaches_peers = true;
    let result = decoder.output(ty)?;
    let mut address = decoder.input(ty)?;
    let rank = decoder.input(U32)?[0];
    let own = decoder.read_special::<1>(Special::BlockRank)[0].into();
    let is_peer = decoder.word(Scalar::Compare(Compare::NOT_EQUAL, U32), &[rank, own]);
    let rank = decoder
        .word(Scalar::Integer(Integer::Min { relu: false }, U32), &[rank, Input::Immediate(PeerAddress::MAX_RANK)]);
    let tag = decoder.word(Scalar::Integer(Integer::Add, U32), &[rank, Input::Immediate(1)]);
    let tag = decoder.word(Scalar::Move(Move::Select), &[tag, Input::ZERO, is_peer]);
    let tag = decoder.word(Scalar::Bits(Bits::ShiftLeft, B32), &[tag, Input::Immediate(PeerAddress::OFFSET_BITS)]);
    let offset_mask = Input::Immediate((1 << PeerAddress::OFFSET_BITS) - 1);
    let offset = decoder.word(Scalar::Bits(Bits::And, B32), &[address[0], offset_mask]);
    address[0] = decoder.word(Scalar::Bits(Bits::Or, B32), &[offset, tag]);
    decoder.emit_scalar(Scalar::COPY, &result, &address);
    Ok(())
}

pub(super) fn getctarank(decoder: &mut Decoder) -> Result<()> {
    let ty = decoder.cluster_address_type()?;
    let result = decoder.output(U32)?;
    let address = decoder.input(ty)?[0];
    let tag = decoder.peer_tag(address);
    let own = decoder.read_special::<1>(Special::BlockRank)[0].into();
    let peer = decoder.word(Scalar::Integer(Integer::Sub, U32), &[tag, Input::Immediate(1)]);
    let is_peer = decoder.word(Scalar::Compare(Compare::NOT_EQUAL, U32), &[tag, Input::ZERO]);
    decoder.emit_scalar(Scalar::Move(Move::Select), &result, &[peer, own, is_peer]);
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
