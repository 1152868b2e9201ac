//! The special registers.

use super::Decoder;
use crate::error::Result;
use crate::ir::Input;
use crate::op::Special;
use crate::shared::SharedLayout;
use crate::types::Type;

fn named(name: &str, component: Option<&str>) -> Option<Special> {
    let lane_mask = |below, own, above| Special::LaneMask { below, own, above };
    if let Some(component) = component {
        let axis = ["x", "y", "z"].iter().position(|&axis| axis == component)?;
        return Some(match name {
            "%tid" => Special::Thread(axis),
            "%ntid" => Special::BlockSize(axis),
            "%ctaid" => Special::Block(axis),
            "%nctaid" => Special::GridSize(axis),
            "%clusterid" => Special::Cluster(axis),
            "%nclusterid" => Special::Clusters(axis),
            "%cluster_ctaid" => Special::BlockInCluster(axis),
            "%cluster_nctaid" => Special::ClusterSize(axis),
            _ => return None,
        });
    }
    Some(match name {
        "%cluster_ctarank" => Special::BlockRank,
        "%cluster_nctarank" => Special::BlockRanks,
        "%laneid" => Special::Lane,
        "%warpid" => Special::Warp,
        "%nwarpid" => Special::MaxWarps,
        "%smid" => Special::Multiprocessor,
        "%nsmid" => Special::Multiprocessors,
        "%gridid" => Special::Grid,
        "%lanemask_eq" => lane_mask(false, true, false),
        "%lanemask_lt" => lane_mask(true, false, false),
        "%lanemask_le" => lane_mask(true, true, false),
        "%lanemask_gt" => lane_mask(false, false, true),
        "%lanemask_ge" => lane_mask(false, true, true),
        "%clock" | "%clock64" => Special::Clock(0),
        "%clock_hi" => Special::Clock(32),
        "%globaltimer" | "%globaltimer_lo" => Special::Timer(0),
        "%globaltimer_hi" => Special::Timer(32),
        "%envreg1" => Special::Workspace(32),
        "%envreg2" => Special::Workspace(0),
        "%dynamic_smem_size" => Special::DynamicShared,
        "%total_smem_size" => Special::TotalShared,
        _ => return None,
    })
}

impl Decoder<'_, '_> {
    pub(super) fn special(&mut self, name: &str, component: Option<&str>, ty: Type) -> Result<[Input; 2]> {
        let unused_axis = (component == Some("w") && named(name, Some("x")).is_some()).then_some(0);
        if let Some(value) = SharedLayout::reserved_offset(name).or(unused_axis).filter(|_| ty != Type::Pred) {
            return Ok([Input::Immediate(value), Input::ZERO]);
        }
        let special = match ty {
            Type::Pred => (name == "%is_explicit_cluster").then_some(Special::IsExplicitCluster),
            _ => named(name, component),
        };
        let Some(special) = special else {
            let message = format!("`{name}` is no declared register, and no special register that is supported");
            return self.problem(message);
        };
        Ok(match ty.rows() {
            1 => [self.read_special::<1>(special)[0].into(), Input::ZERO],
            _ => self.read_special(special).map(Input::from),
        })
    }
}
