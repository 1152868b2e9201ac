//! A block's warps: first the consumers' warpgroups, then the producer.

use lanescope_layout::TiledMma;

use super::WARPGROUP_ROWS;
use crate::Result;
use crate::builder::{Kernel, WARP_THREADS, WARPGROUP_THREADS, entry_registers};
use crate::design::Context;
use crate::design::refusal::{Change, Checked, refuse_with};

const MAX_CONSUMERS: i64 = 4;
/// The columns of the widest `wgmma`.
const MAX_COLUMNS: i64 = 256;
/// What a consumer needs beside its fragments, for addresses, counters and what is being computed.
const OTHER_REGISTERS: i64 = 32;
/// `ptxas` 13 refuses a `wgmma` unless its accumulators and 26 more fit the registers with which a thread starts,
/// whatever `setmaxnreg` adds. An operand in registers takes another 4.
const BESIDE_ONE_WGMMA: i64 = 30;
/// With fewer registers than this to spare, the consumers take the producer's.
const SPARE_REGISTERS: i64 = 48;
/// For two, three and four warpgroups of consumers: the registers of the producer's threads, and of theirs.
const SHARES: [[i64; 2]; 3] = [[24, 240], [32, 160], [32, 112]];

pub(super) struct Roles {
    pub(super) mma: TiledMma,
    /// The warpgroups of consumers.
    pub(super) consumers: i64,
    /// The registers of the producer and of the consumers, if those need more than an equal share.
    shares: Option<[i64; 2]>,
}

impl Roles {
    /// The roles for products of these tiles. For each row, the fragments that are live at once take `row_words`
    /// registers.
    pub(super) fn new(context: &Context, tiles: &[[i64; 3]], row_words: i64) -> Checked<Self> {
        let Context { common, injector, .. } = context;
        let [warps, warps_n, warps_k] = common.warps;
        let rows = tiles[0][0];
        if warps_n > 1 || warps_k > 1 {
            refuse_with!([common.warps_along_m()], "a wgmma spans all columns of the tile, so the warps lie along M");
        }
        let consumers = warps / 4;
        if warps % 4 != 0 || consumers > MAX_CONSUMERS {
            let remedies = [Change::Round("warps", warps, 4), Change::set("warps", 4 * MAX_CONSUMERS)];
            refuse_with!(
                remedies.into_iter().skip(usize::from(consumers > MAX_CONSUMERS)),
                "the consumers are up to {MAX_CONSUMERS} warpgroups of 4 warps, and not {warps} warps"
            );
        }
        let covered = consumers * WARPGROUP_ROWS;
        if rows % covered != 0 {
            refuse_with!(
                [Change::Round("tile", rows, covered), Change::set("warps", super::default_warps(rows)[0])],
                "a tile has {rows} in M, but the wgmmas of {warps} warps cover {covered} at a time"
            );
        }
        if let Some([_, columns, _]) = tiles.iter().find(|tile| tile[1] > MAX_COLUMNS) {
            let remedies = ["tile", "head-dim"].map(|name| Change::Cap(name, *columns, MAX_COLUMNS));
            refuse_with!(remedies, "a tile has {columns} in N, and a wgmma has at most {MAX_COLUMNS}");
        }
        common.require_tile_limits(tiles)?;

        let fragments = rows * row_words / (consumers * WARPGROUP_THREADS);
        let equal_share = entry_registers((consumers + 1) * WARPGROUP_THREADS);
        let shares = usize::try_from(consumers - 2).ok().map(|index| SHARES[index]);
        let limit = shares.map_or(equal_share, |[_, consumer]| consumer);
        if fragments + OTHER_REGISTERS > limit {
            refuse_with!(
                [Change::set("warps", 2 * warps), Change::Halve("tile")],
                "the fragments take {fragments} of a consumer's {limit} registers, and it needs {OTHER_REGISTERS} more"
            );
        }
        let widest = tiles.iter().map(|tile| tile[1]).fold(0, i64::max);
        let most = (2 * (equal_share - BESIDE_ONE_WGMMA)) / 16 * 16;
        if widest > most {
            refuse_with!(
                [Change::Cap("tile", widest, most), Change::Halve("tile")],
                "{warps} warps start with {equal_share} registers, which hold a wgmma of {most} in N, and not of {widest}"
            );
        }
        let shares = shares.filter(|_| fragments + SPARE_REGISTERS > equal_share);
        Ok(Self { mma: common.tiled_mma(tiles, injector)?, consumers, shares })
    }

    pub(super) fn consumer_warps(&self) -> i64 {
        4 * self.consumers
    }

    /// The producer is one warp, or a whole warpgroup if it has to give up registers.
    fn warps(&self) -> i64 {
        self.consumer_warps() + if self.shares.is_some() { 4 } else { 1 }
    }

    pub(super) fn threads(&self) -> i64 {
        self.warps() * WARP_THREADS
    }

    /// The code of the one thread that begins all loads.
    #[track_caller]
    pub(super) fn producer(&self, k: &mut Kernel, body: impl FnOnce(&mut Kernel) -> Result<()>) -> Result<()> {
        let registers = self.shares.map(|[producer, _]| producer);
        k.lone_role(self.consumer_warps()..self.warps(), registers, body)
    }

    #[track_caller]
    pub(super) fn consumer(&self, k: &mut Kernel, body: impl FnOnce(&mut Kernel) -> Result<()>) -> Result<()> {
        k.role(0..self.consumer_warps(), self.shares.map(|[_, consumer]| consumer), body)
    }
}
