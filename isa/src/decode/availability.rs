//! Which architectures have which instructions, by their names alone.
//!
//! The rules say what `ptxas` 13.0 accepts. `tests/generate/availability.py` asks it, and a test compares the two.

use self::Needs::{From, Specific};
use crate::gpu::Gpu;

/// The architectures that have an instruction, by their compute capabilities.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Needs {
    /// This one and all later ones.
    From(u32),
    /// Only these, and only in PTX whose `.target` ends in `a` or `f`.
    Specific(&'static [u32]),
}

const HOPPER_ON: Needs = Specific(&[90, 100, 120]);
const BLACKWELL: Needs = Specific(&[100, 120]);

/// What is needed by these opcodes, or by all, where each part of the condition holds. A part lists modifiers, or runs
/// of them, of which one must be there. The strictest rules come first.
#[rustfmt::skip]
const RULES: &[(Needs, &str, &str)] = &[
    (Specific(&[90]), "wgmma", ""),
    (Specific(&[120]), "mma", "kind::f8f6f4|block_scale"),
    (Specific(&[100]), "tcgen05", ""),
    (Specific(&[100]), "cp", "cta_group::1|cta_group::2|tile::scatter4"),
    (Specific(&[100]), "cp", "tile::gather4 shared::cluster|prefetch"),
    (Specific(&[100]), "redux", "f32"),
    (BLACKWELL, "ldmatrix stmatrix", "m16n16|m8n16|m16n8"),
    (BLACKWELL, "clusterlaunchcontrol tensormap", "multicast::cluster::all|swizzle_atomicity"),
    (From(100), "clusterlaunchcontrol", ""),
    (From(100), "st", "bulk"),
    (From(100), "cp", "tile::gather4"),
    (From(100), "add sub fma", "f32.f16|f32.bf16"),
    (HOPPER_ON, "setmaxnreg", ""),
    (HOPPER_ON, "tensormap", "replace"),
    (BLACKWELL, "cvt", "e2m1x2|e2m3x2|e3m2x2|ue8m0x2"),
    (From(100), "add sub mul fma", "f32x2"),

    (From(90), "elect getctarank griddepcontrol mapa stmatrix tensormap", ""),
    (From(90), "", "cluster|shared::cluster"),
    (From(90), "cp", "bulk"),
    (From(90), "st red fence", "async"),
    (From(90), "fence prefetch", "tensormap|tensormap::generic|sync_restrict::shared::cta"),
    (From(90), "mbarrier", "try_wait|expect_tx|complete_tx|relaxed"),
    (From(90), "add sub mul ex2 tanh set setp atom red", "bf16|bf16x2"),
    (From(90), "add min max", "s16x2|u16x2|relu"),
    (From(90), "atom red", "v2|v4|v8|b128"),
    (From(90), "cvt", "bf16 bf16.bf16|f16|f64|s8|s16|s32|s64|u8|u16|u32|u64"),
    (From(90), "cvt", "f32.bf16 ftz"),
    (From(90), "cvt", "tf32 rn|rz"),
    (From(90), "mma", "f64 m16n8k4|m16n8k8|m16n8k16"),

    (From(89), "cvt mma", "e4m3|e5m2|e4m3x2|e5m2x2"),
    (From(86), "min max", "xorsign"),

    (From(80), "applypriority cp createpolicy discard mbarrier redux", ""),
    (From(80), "", "bf16|bf16x2|tf32|relu|NaN|L2::cache_hint|L2::256B"),
    (From(80), "prefetch", "L2::evict_last|L2::evict_normal"),
    (From(80), "min max cvt", "f16x2"),
    (From(80), "min max", "f16"),
    (From(80), "mma wmma", "f64|and|m16n16k8|sp|sp::ordered_metadata|m16n8k16|m16n8k32|m16n8k64|m16n8k128|m16n8k256"),
];

impl Needs {
    pub(crate) fn is_met(self, gpu: &Gpu, is_specific_target: bool) -> bool {
        match self {
            From(first) => gpu.capability() >= first,
            Specific(all) => is_specific_target && all.contains(&gpu.capability()),
        }
    }

    /// The oldest architecture that meets it.
    pub(super) fn first(self) -> u32 {
        match self {
            From(first) => first,
            Specific(all) => all[0],
        }
    }
}

/// The rules that one GPU and one `.target` do not meet.
pub(crate) struct Unavailable(Vec<(Needs, Vec<&'static str>, &'static str)>);

impl Unavailable {
    pub(crate) fn on(gpu: &Gpu, is_specific_target: bool) -> Self {
        let unmet = RULES.iter().filter(|rule| !rule.0.is_met(gpu, is_specific_target));
        Self(
            unmet
                .map(|&(needs, opcodes, condition)| (needs, opcodes.split_whitespace().collect(), condition))
                .collect(),
        )
    }

    /// What an instruction needs, if that is not there.
    pub(crate) fn find(&self, opcode: &str, modifiers: &[&str]) -> Option<Needs> {
        let has = |run: &str| {
            (0..modifiers.len()).any(|start| {
                run.split('.').enumerate().all(|(step, modifier)| modifiers.get(start + step) == Some(&modifier))
            })
        };
        let mut rules = self.0.iter().filter(|(_, opcodes, _)| opcodes.is_empty() || opcodes.contains(&opcode));
        rules
            .find(|(.., condition)| condition.split_whitespace().all(|part| part.split('|').any(has)))
            .map(|rule| rule.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_architecture_has_what_ptxas_accepts() {
        let mut wrong = Vec::new();
        for line in include_str!("../../../tests/data/hardware/availability.txt").lines().skip(1) {
            let (lacking, forms) = line.split_once(':').unwrap();
            for gpu in Gpu::ALL {
                let is_lacking = lacking.split(' ').any(|it| it == gpu.arch);
                let unavailable = Unavailable::on(gpu, true);
                for form in forms.split_whitespace() {
                    let words: Vec<_> = form.split('.').collect();
                    if unavailable.find(words[0], &words[1..]).is_some() != is_lacking {
                        wrong.push((gpu.arch, form));
                    }
                }
            }
        }
        assert_eq!(wrong, []);
    }
}
