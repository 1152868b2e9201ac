//! The special registers.

/// A special register, or a value that is read like one. A `usize` is an axis: 0 for x, 1 for y and 2 for z.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Special {
    /// `%tid`
    Thread(usize),
    /// `%ntid`
    BlockSize(usize),
    /// `%ctaid`
    Block(usize),
    /// `%nctaid`
    GridSize(usize),
    /// `%clusterid`
    Cluster(usize),
    /// `%nclusterid`
    Clusters(usize),
    /// `%cluster_ctaid`
    BlockInCluster(usize),
    /// `%cluster_nctaid`
    ClusterSize(usize),
    /// `%cluster_ctarank`
    BlockRank,
    /// `%cluster_nctarank`
    BlockRanks,
    /// `%is_explicit_cluster`
    IsExplicitCluster,
    /// `%laneid`
    Lane,
    /// `%warpid`
    Warp,
    /// `%lanemask_lt` and its relatives.
    LaneMask {
        /// Whether the lower lanes are in the mask.
        below: bool,
        /// Whether the lane itself is in the mask.
        own: bool,
        /// Whether the higher lanes are in the mask.
        above: bool,
    },
    /// The result of `activemask`.
    ActiveMask,
    /// `%nwarpid`
    MaxWarps,
    /// `%smid`
    Multiprocessor,
    /// `%nsmid`
    Multiprocessors,
    /// `%gridid`
    Grid,
    /// `%clock64`, shifted right by that many bits.
    Clock(u32),
    /// `%globaltimer`, shifted right by that many bits.
    Timer(u32),
    /// The address at which cooperative groups keep their grid barrier, shifted right by that many bits.
    Workspace(u32),
    /// `%dynamic_smem_size`
    DynamicShared,
    /// `%total_smem_size`
    TotalShared,
    /// The local address of the function's frame.
    Frame,
    /// The local address of the top of the stack.
    Stack,
}
