//! The builder's tensor copies, descriptors, barriers and roles, beyond what the scenarios use.

use lanescope_layout::atom::{MapBox, SwizzleMode};
use lanescope_layout::{Layout, SwizzledLayout, tile_to_shape};
use lanescope_scenarios::Result;
use lanescope_scenarios::builder::{Int, Kernel};
use lanescope_sim::{Device, Gpu, Options, Type};

/// Fills the buffer `X` with its indices, and gives `Y`.
fn output(k: Kernel) -> Result<Vec<f64>> {
    let mut device = Device::new(&Gpu::SM_90);
    let loaded = k.finish().load(&mut device)?;
    loaded.write(&mut device, "X", |index| index as f64)?;
    let report = device.launch(&loaded.module, &loaded.launch, &Options::default())?;
    assert!(!report.has_errors(), "{:#?}", report.findings);
    loaded.read(&device, "Y")
}

/// A window of `X` that starts above it and ends to the right of it goes through shared memory to `Y`.
fn window_through(atom: &str) -> Result<Kernel> {
    let mut k = Kernel::for_hopper("through", [1], 32, 1)?;
    let x = k.global("X", Type::F32, [20, 60])?.window([16, 64], [-3, 8].map(Int::from))?;
    let y = k.global("Y", Type::F32, [16, 64])?;
    let tile = k.shared("tile", Type::F32, tile_to_shape(&atom.parse::<SwizzledLayout>()?, (16, 64))?)?;
    let full = k.mbarriers("full", 1, 1)?.at(0)?;
    k.barrier();
    k.first_of(32, |k| {
        k.arrive_expecting(&full, 16 * 64 * 4)?;
        k.load_tile(&x, &tile, &full)?;
        k.wait_for(&full, 0)?;
        k.store_tile(&tile, &y)?;
        k.wait_stores(0)
    })?;
    Ok(k)
}

#[test]
fn a_tensor_map_has_the_swizzle_and_the_largest_box_of_its_layout() -> Result<()> {
    let element = |index: i64| (index / 64 - 3, index % 64 + 8);
    let expected = (0..1024).map(element).map(|(r, c)| if r >= 0 && c < 60 { (60 * r + c) as f64 } else { 0.0 });
    for (atom, extents, swizzle) in [
        ("(8,64):(64,1)", [64, 16], SwizzleMode::None),
        ("(8,4):(4,1)", [4, 16], SwizzleMode::None),
        ("Sw<1,2,3> o 0 o (8,8):(8,1)", [8, 16], SwizzleMode::Bytes32),
        ("Sw<3,2,3> o 0 o (8,32):(32,1)", [32, 16], SwizzleMode::Bytes128),
        ("Sw<3,2,3> o 0 o (8,(32,2)):(32,(1,256))", [32, 8], SwizzleMode::Bytes128),
    ] {
        let map = window_through(atom)?.finish().tensor_maps.remove(0).map;
        assert_eq!((map.copied, map.swizzle), (MapBox::Tiled(extents.into()), swizzle), "{atom}");
        assert_eq!(output(window_through(atom)?)?, expected.clone().collect::<Vec<_>>(), "{atom}");
    }
    Ok(())
}

#[test]
fn roles_count_their_own_threads_and_meet_at_a_peer_s_barrier() -> Result<()> {
    let mut k = Kernel::for_hopper("roles", [2], 96, 2)?;
    let x = k.global("X", Type::S32, [5])?;
    let y = k.global("Y", Type::F32, [2, 64])?.at(0, k.rank())?;
    let ready = k.mbarriers("ready", 1, 32)?.at(0)?;
    k.cluster_barrier();
    k.role(0..1, None, |k| k.arrive_in(&ready, (k.rank() + 1) % 2))?;
    k.role(1..3, None, |k| {
        k.wait_for(&ready, 0)?;
        let loaded = k.load_index(&x.window([1], [k.rank() * 3 + 1])?, 3)?;
        let value = k.registers("value", Type::F32, &Layout::column_major(1)?)?;
        k.assign(&value, loaded * 100 + k.thread())?;
        k.copy(&value, &y.window([1], [k.thread()])?)
    })?;
    assert_eq!(output(k)?, (100..164).chain(300..364).map(f64::from).collect::<Vec<_>>());
    Ok(())
}

#[test]
fn what_would_hang_or_trap_a_gpu_is_refused() {
    type Build = fn(&mut Kernel) -> Result<()>;
    let cases: [(Build, &str); 9] = [
        (|k| k.role(0..8, Some(232), |_| Ok(())), "would wait for ever for 232 registers: they can get 168"),
        (|k| k.role(8..12, Some(40), |_| Ok(())).and(k.role(0..8, Some(240), |_| Ok(()))), "they can get 232"),
        (|k| k.role(0..2, Some(40), |_| Ok(())), "whole warpgroups"),
        (|k| k.role(0..4, None, |_| Ok(())).and(k.role(3..5, None, |_| Ok(()))), "have ended with their role"),
        (|k| k.role(1..5, None, Kernel::wgmma_fence), "needs whole warpgroups"),
        (|k| k.mbarriers("full", 3, 1)?.at(k.thread() % 4).map(drop), "must stay within 0..3"),
        (|k| k.mbarriers("full", 1, 1)?.at(0).and_then(|full| k.arrive_in(&full, 2)), "must stay within 0..2"),
        (|_| Kernel::new("old", [1], 128)?.wgmma_fence(), "needs a kernel from `Kernel::for_hopper`"),
        (
            |k| {
                let x = k.global("X", Type::F16, [64, 64])?.window([8, 8], [0, 4].map(Int::from))?;
                let tile = k.shared("tile", Type::F16, Layout::row_major((8, 8))?)?;
                k.store_tile(&tile, &x)
            },
            "starts at no multiple of 16 bytes in its row",
        ),
    ];
    for (build, reason) in cases {
        let why = build(&mut Kernel::for_hopper("refused", [2], 384, 2).unwrap()).unwrap_err().to_string();
        assert!(why.contains(reason), "{why}");
    }
}
