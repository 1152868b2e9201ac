//! `C = A · B` with a producer and consumers, on persistent blocks whose clusters share tiles by multicast.

use lanescope_layout::Operand;
use lanescope_sim::Type;

use super::block_scales::BlockScales;
use super::operand::{Sharers, TiledOperand, acquire};
use super::roles::Roles;
use crate::builder::{Int, Kernel, MAX_CLUSTER_BLOCKS, Program, gcd};
use crate::design::Context;
use crate::design::common::{Major, require_size, tile_count};
use crate::design::fault::{self, in_order};
use crate::design::gemm::Gemm;
use crate::design::refusal::{Change, Checked, refuse_with};
use crate::design::smem::CHUNK_BYTES;

pub(crate) const SOURCE: (&str, &str) = (file!(), include_str!("specialized_gemm.rs"));

/// Tiles are dealt out in bands of up to this many rows of tiles, so that those of one wave share more of A and B.
const BAND: i64 = 16;

/// Refuses what tensor maps, descriptors or clusters cannot do.
fn check(gemm: &Gemm, ty: Type) -> Checked<()> {
    let Gemm { extents, majors, tile, cluster, persistent, scale_block } = *gemm;
    let bytes = i64::from(ty.bits() / 8);
    let blocks = cluster[0].saturating_mul(cluster[1]);
    if blocks > MAX_CLUSTER_BLOCKS {
        refuse_with!([Change::Halve("cluster")], "a cluster has at most {MAX_CLUSTER_BLOCKS} blocks, not {blocks}");
    }
    if let Some(count) = persistent.filter(|&count| count < blocks) {
        refuse_with!([Change::set("persistent", blocks)], "a cluster has {blocks} blocks, and the grid only {count}");
    }
    for (axis, (operand, major)) in [("A", "a-major"), ("B", "b-major")].into_iter().enumerate() {
        if majors[axis] == Major::Mn && bytes != 2 {
            let why = "a wgmma transposes only f16 and bf16";
            refuse_with!([Change::set(major, "k")], "{why}, so {operand} of {} has to be K-major", ty.name());
        }
        let [rows, columns] = majors[axis].in_memory([axis, 2]);
        let unit = CHUNK_BYTES / bytes;
        if extents[columns] % unit != 0 {
            refuse_with!(
                [Change::Round(["m", "n", "k"][columns], extents[columns], unit)],
                "a row of {operand} has {} elements, but a tensor map needs a multiple of {CHUNK_BYTES} bytes",
                extents[columns]
            );
        }
        let sharers = cluster[1 - axis];
        if sharers > 1 && tile[rows] % (8 * sharers) != 0 {
            refuse_with!(
                [Change::Halve("cluster"), Change::Round("tile", tile[rows], 8 * sharers)],
                "{sharers} blocks cannot share the {} rows of a tile of {operand} in boxes of multiples of 8 rows",
                tile[rows]
            );
        }
    }
    if ty == Type::S8 && tile[1] > 32 && tile[1] % 16 != 0 {
        refuse_with!([Change::Round("tile", tile[1], 16)], "a wgmma of int8 cannot have {} in N", tile[1]);
    }
    let Some(block) = scale_block else { return Ok(()) };
    if !matches!(ty, Type::E4m3 | Type::E5m2) {
        refuse_with!([Change::set("dtype", "e4m3")], "block scales go with fp8, and not with {}", ty.name());
    }
    if block % tile[2] != 0 {
        let divisor = gcd(block, tile[2]);
        refuse_with!(
            [
                Change::set("tile", format!("{}x{}x{divisor}", tile[0], tile[1])),
                Change::Round("scale-block", block, tile[2])
            ],
            "a step of {} in K would cross the end of a block of {block} with one scale",
            tile[2]
        );
    }
    Ok(())
}

pub(crate) fn gemm(gemm: &Gemm, context: &Context) -> Checked<Program> {
    let Context { common, injector, .. } = context;
    let Gemm { extents: [m, n, depth], majors: [a_major, b_major], tile, cluster: [cluster_m, cluster_n], .. } = *gemm;
    let [tile_m, tile_n, tile_k] = tile;
    let ty = common.ty;
    let stages = common.stages;
    let sum_ty = if ty == Type::S8 { Type::S32 } else { Type::F32 };
    check(gemm, ty)?;
    let roles = Roles::new(context, &[tile], tile_n.saturating_mul(if gemm.scale_block.is_some() { 2 } else { 1 }))?;
    let mma = &roles.mma;
    context.require_room(0, (tile_m + tile_n) * tile_k * i64::from(ty.bits()))?;

    // A cluster's tile is those of its blocks, side by side. The clusters take them in turn.
    let span = [tile_m * cluster_m, tile_n * cluster_n];
    let [rows, columns, steps] = [tile_count(m, span[0]), tile_count(n, span[1]), tile_count(depth, tile_k)];
    require_size(&[&[m, depth], &[n, depth], &[m, n]], &[rows, columns, steps, span[0], span[1], tile_k])?;
    let blocks = cluster_m * cluster_n;
    let tiles = rows * columns;
    let clusters = gemm.persistent.map_or(tiles, |count| tiles.min(count / blocks));
    let mut k = Kernel::for_hopper("gemm", [clusters * blocks], roles.threads(), blocks)?;
    let cluster = &k.block()[0] / blocks;
    let rank = k.rank();
    let rounds = (&cluster * -1 + (tiles - 1)) / clusters + 1;
    let corner = |round: &Int| {
        let index = (round * clusters + &cluster).at_most(tiles - 1);
        let band = gcd(rows, BAND);
        let row = &index % band + &index / (band * columns) * band;
        let column = &index / band % columns;
        [row * span[0] + &rank % cluster_m * tile_m, column * span[1] + &rank / cluster_m * tile_n]
    };

    let a = k.global("A", ty, a_major.in_memory([m, depth]))?;
    let b = k.global("B", ty, b_major.in_memory([n, depth]))?;
    let mut scales = None;
    if let Some(block) = gemm.scale_block {
        let a = k.global("SA", Type::F32, [m, tile_count(depth, block)])?;
        let b = k.global("SB", Type::F32, [tile_count(n, block), tile_count(depth, block)])?;
        scales = Some(BlockScales { a, b, block, tile, mma });
    }
    let c = k.global("C", sum_ty, [m, n])?;
    let a = TiledOperand::new(&mut k, &a, a_major, [tile_m, tile_k], &common.smem, stages)?;
    let a = a.shared_by(Sharers { count: cluster_n, stride: cluster_m });
    let b = TiledOperand::new(&mut k, &b, b_major, [tile_n, tile_k], &common.smem, stages)?;
    let b = b.shared_by(Sharers { count: cluster_m, stride: 1 });
    let refills = steps * tile_count(tiles, clusters) > stages;
    let pipeline = k.cluster_pipeline("stage", stages, roles.consumer_warps())?;
    if blocks > 1 && injector.injects(&fault::MISSING_CLUSTER_BARRIER) {
        k.barrier();
    } else {
        k.cluster_barrier();
    }

    roles.producer(&mut k, |k| {
        k.repeat("round", &rounds, |k, round| {
            let [row, column] = corner(&round);
            k.repeat("step", steps, |k, step| {
                let count = &round * steps + &step;
                let full = acquire(k, &pipeline, &count, a.bytes() + b.bytes(), injector)?;
                a.fill(k, [row, &step * tile_k], &pipeline.stage(&count), &full)?;
                b.fill(k, [column, &step * tile_k], &pipeline.stage(&count), &full)
            })
        })?;
        if blocks > 1 && !injector.injects(&fault::MISSING_DRAIN) {
            k.drain(&pipeline, &(&rounds * steps))?;
        }
        Ok(())
    })?;

    roles.consumer(&mut k, |k| {
        let sums = k.fragment("sums", sum_ty, mma, Operand::C, [tile_m, tile_n])?;
        // The tensor cores keep only 13 bits of a sum of fp8, so each step's part is scaled and added in f32.
        let part = if scales.is_some() {
            k.fragment("part", sum_ty, mma, Operand::C, [tile_m, tile_n])?
        } else {
            sums.clone()
        };
        let releases_early = refills && injector.injects(&fault::EARLY_RELEASE);
        let reads_early = (stages > 1 || scales.is_some()) && injector.injects(&fault::MISSING_WGMMA_WAIT);
        // One step's products stay in flight while the next step's are begun, if nothing has to wait for them.
        let lag = i64::from(stages > 1 && scales.is_none());
        // Waits for all but `pending` steps up to `count`, and releases the latest stage that is then free.
        let retire = |k: &mut Kernel, count: &Int, step: &Int, pending: i64| {
            k.wgmma_wait(pending as u32)?;
            k.if_below(pending - 1, step, |k, _| {
                if releases_early { Ok(()) } else { k.release(&pipeline, &(count - pending)) }
            })
        };
        k.repeat("round", &rounds, |k, round| {
            let corner = corner(&round);
            if scales.is_some() {
                k.assign(&sums, 0.0)?;
            }
            let output = c.window([tile_m, tile_n], corner.clone())?.partition(mma, Operand::C)?;
            k.repeat("step", steps, |k, step| {
                let count = &round * steps + &step;
                let stage = pipeline.stage(&count);
                let factors = scales.as_ref().map(|scales| scales.load(k, &corner, &step, injector)).transpose()?;
                k.wait_full(&pipeline, &count)?;
                k.wgmma_fence()?;
                let adds = if scales.is_some() { 0.into() } else { step.clone() };
                k.wgmma(&part, &a.stage_of_a(&stage, injector)?, &b.stage(&stage)?, adds)?;
                k.wgmma_commit()?;
                if releases_early {
                    k.release(&pipeline, &count)?;
                }
                let use_part = |k: &mut Kernel| match scales.as_ref().zip(factors) {
                    Some((scales, factors)) => scales.add(k, &sums, &part, &factors, injector),
                    None => Ok(()),
                };
                in_order(k, reads_early, |k| retire(k, &count, &step, lag), use_part)
            })?;
            let last = (&round + 1) * steps - 1;
            let retire_last = |k: &mut Kernel| if lag == 1 { retire(k, &last, &0.into(), 0) } else { Ok(()) };
            in_order(k, reads_early, retire_last, |k| k.copy(&sums, &output))
        })
    })?;
    Ok(k.finish())
}
