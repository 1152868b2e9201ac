//! The algebra against its laws and against CuTe's own answers.

use lanescope_layout::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn at(layout: &Layout, index: i64) -> i64 {
    layout.eval(&index.into()).unwrap()
}

#[test]
fn answers_are_those_of_cute() {
    for case in include_str!("data/cute.tsv").lines().skip(1) {
        let fields: Vec<&str> = case.split('\t').collect();
        let argument = |i: usize| fields[2 + i].parse::<Layout>().unwrap();
        let answer = match fields[0] {
            "coalesce" => coalesce(&argument(0)),
            "composition" => composition(&argument(0), &argument(1)),
            "right_inverse" => right_inverse(&argument(0)),
            _ => left_inverse(&argument(0)),
        };
        assert_eq!(answer.map_or("error".into(), |layout| layout.to_string()), fields[1], "{case}");
    }
}

#[test]
fn bad_layouts_are_refused() {
    let deep = format!("{}1{}:1", "(".repeat(9999), ")".repeat(9999));
    for text in ["", "4", "(4,2):1", "0:1", "(4,2:(1,4)", "4:1 x", "(4294967296,4294967296):(1,1)", &deep] {
        assert!(text.parse::<Layout>().is_err(), "{text}");
    }
    let huge: Layout = "4:4611686018427387904".parse().unwrap();
    assert_eq!(huge.eval(&3.into()), Err(Error::Overflow));
    assert!(Swizzle::new(3, 0, 2).is_err());
}

#[test]
fn a_swizzled_layout_swizzles_after_its_offset() {
    let layout = SwizzledLayout::new(Swizzle::new(3, 3, 3).unwrap(), 64, "(8,64):(64,1)".parse().unwrap());
    assert_eq!(layout.eval(&"(2,9)".parse().unwrap()), Ok(192 + (9 ^ 24)));
    assert_eq!(layout.to_string(), "Sw<3,3,3> o 64 o (8,64):(64,1)");
}

/// Injective layouts whose extents and gaps are powers of two, with their modes in any order.
fn injective() -> impl Strategy<Value = Layout> {
    let packed = prop::collection::vec((0..3u32, 0..2u32), 1..5).prop_map(|modes| {
        let mut stride = 1;
        let place = |(extent, gap): (u32, u32)| {
            let mode = (1i64 << extent, stride << gap);
            stride = mode.0 * mode.1;
            mode
        };
        modes.into_iter().map(place).collect::<Vec<_>>()
    });
    packed.prop_shuffle().prop_map(|modes| {
        Layout::new(modes.iter().map(|mode| mode.0).collect(), modes.iter().map(|mode| mode.1).collect()).unwrap()
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn coalescing_keeps_the_function(a in injective()) {
        prop_assert_eq!(coalesce(&a)?.offsets(), a.offsets());
    }

    #[test]
    fn composition_is_one_function_after_the_other(a in injective(), b in injective()) {
        let expected: Vec<i64> = b.offsets()?.into_iter().map(|i| at(&a, i)).collect();
        prop_assert_eq!(composition(&a, &b)?.offsets()?, expected);
    }

    #[test]
    fn inverses_invert(a in injective()) {
        let (right, left) = (right_inverse(&a)?, left_inverse(&a)?);
        prop_assert!((0..right.size()).all(|i| at(&a, at(&right, i)) == i));
        prop_assert!(!a.offsets()?.contains(&right.size()));
        prop_assert!((0..a.size()).all(|i| at(&left, at(&a, i)) == i));
    }

    #[test]
    fn a_swizzle_is_its_own_inverse(bits in 0..4u32, base in 0..5u32, gap in 0..3i32, left: bool, x in 0..1i64 << 16) {
        let shift = bits as i32 + gap;
        let swizzle = Swizzle::new(bits, base, if left { -shift } else { shift })?;
        prop_assert_eq!(swizzle.apply(swizzle.apply(x)), x);
    }
}
