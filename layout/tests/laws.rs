//! Each operation's law, on seeded random layouts.
//!
//! Where CuTe's answer may break a law, the test is that there is a warning exactly when it does.

use std::collections::BTreeSet;

use lanescope_layout::atom::{CopyAtom, CopyOp, MmaAtom};
use lanescope_layout::*;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

fn at(layout: &Layout, index: i64) -> i64 {
    layout.eval(index).unwrap()
}

fn sorted(mut offsets: Vec<i64>) -> Vec<i64> {
    offsets.sort_unstable();
    offsets
}

fn set(layout: &Layout) -> BTreeSet<i64> {
    layout.offsets().unwrap().into_iter().collect()
}

fn pair(a: &Layout, b: &Layout) -> Layout {
    Layout::from_modes([a.clone(), b.clone()]).unwrap()
}

/// The result, and whether it came with a warning.
fn with_warning<T>(work: impl FnOnce() -> Result<T>) -> Option<(T, bool)> {
    let (result, explanation) = explain(work);
    result.ok().map(|result| (result, !explanation.warnings.is_empty()))
}

/// A layout of these leaves, in which some neighbours may be grouped.
fn nested(leaves: impl Strategy<Value = Vec<(i64, i64)>>) -> impl Strategy<Value = Layout> {
    (leaves, 0..4usize, 0..4usize).prop_map(|(leaves, first, count)| {
        let flat =
            Layout::from_modes(leaves.iter().map(|&(extent, stride)| Layout::new(extent, stride).unwrap())).unwrap();
        group(&flat, first..first + count).unwrap_or(flat)
    })
}

/// Any extents, and strides that may overlap or be 0.
fn any_layout() -> impl Strategy<Value = Layout> {
    let strides = select(&[0, 1, 1, 2, 3, 4, 5, 6, 8, 12, 16, 24, 48][..]);
    nested(prop::collection::vec((select(&[1, 2, 2, 3, 4, 4, 6, 8][..]), strides), 1..5))
}

/// An injective layout with its leaves in any order. `gaps` are the factors between the end of a leaf and the next
/// stride.
fn packed(extents: &'static [i64], gaps: &'static [i64]) -> impl Strategy<Value = Layout> {
    let leaves = prop::collection::vec((select(extents), select(gaps)), 1..5).prop_map(|leaves| {
        let mut end = 1;
        let place = |(extent, gap)| {
            end *= gap * extent;
            (extent, end / extent)
        };
        leaves.into_iter().map(place).collect::<Vec<_>>()
    });
    nested(leaves.prop_shuffle())
}

fn injective() -> impl Strategy<Value = Layout> {
    packed(&[1, 2, 3, 4], &[1, 1, 2, 3])
}

/// Layouts of powers of two, among which every divisibility condition holds.
fn powers_of_two() -> impl Strategy<Value = Layout> {
    packed(&[1, 2, 4], &[1, 1, 2])
}

fn bijective() -> impl Strategy<Value = Layout> {
    packed(&[2, 4], &[1])
}

fn swizzle() -> impl Strategy<Value = Swizzle> {
    (1..4u32, 0..4u32, 0..3i32, select(&[1, 1, -1][..]))
        .prop_map(|(bits, base, gap, sign)| Swizzle::new(bits, base, sign * (bits as i32 + gap)).unwrap())
}

fn tiled_mma() -> impl Strategy<Value = TiledMma> {
    let atoms = MmaAtom::names().filter(|name| !name.contains("POPC")).collect::<Vec<_>>();
    (select(atoms), [1..3i64, 1..3i64, 1..3i64], Just(vec![0, 1, 2]).prop_shuffle(), any::<[bool; 3]>()).prop_map(
        |(name, warps, order, permuted)| {
            let atom = MmaAtom::named(&name).unwrap();
            let covered = |i: usize| [atom.shape.m, atom.shape.n, atom.shape.k][i] as i64 * warps[i];
            let permutation = |i: usize| {
                if permuted[i] {
                    Tiler::from(Layout::new((covered(i), 2), (2, 1)).unwrap())
                } else {
                    Tiler::Int(2 * covered(i))
                }
            };
            let warps = Layout::ordered(warps, IntTuple::from_iter(order)).unwrap();
            TiledMma::new(&atom, &warps, [0, 1, 2].map(permutation)).unwrap()
        },
    )
}

fn operand() -> impl Strategy<Value = Operand> {
    select(&[Operand::A, Operand::B, Operand::C][..])
}

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn a_layout_is_its_shape_and_stride_and_its_text(a in any_layout()) {
        prop_assert_eq!(&Layout::new(a.shape(), a.stride())?, &a);
        prop_assert_eq!(&a.to_string().parse::<Layout>()?, &a);
        prop_assert_eq!(&Layout::from_modes(a.modes())?, &a);
        prop_assert_eq!(a.cosize()?, set(&a).last().unwrap() + 1);
        prop_assert_eq!((0..a.size()).map(|i| at(&a, i)).collect::<Vec<_>>(), a.offsets()?);
    }

    #[test]
    fn a_coordinate_is_its_index(a in injective(), i in 0..256i64) {
        let i = i % a.size();
        let compact = Layout::column_major(a.shape())?;
        let coordinate = IntTuple::from_iter(a.coordinate_of(at(&a, i))?);
        prop_assert_eq!((compact.eval(&coordinate)?, a.eval(&coordinate)?), (i, at(&a, i)));
        prop_assert_eq!(compact.eval(Tensor::identity(a.shape())?.coordinate(i)?)?, i);
    }

    #[test]
    fn regrouping_and_coalescing_keep_the_function(a in any_layout()) {
        let fewest = coalesce(&a)?;
        for same in [&flatten(&a)?, &group(&a, 0..1)?, &fewest, &coalesce_by(&a, (1,))?] {
            prop_assert_eq!(same.offsets()?, a.offsets()?);
        }
        prop_assert!(fewest.depth() <= 1 && coalesce(&fewest)? == fewest);
        prop_assert_eq!(coalesce_by(&a, (1,))?.extents(), a.extents());
    }

    #[test]
    fn filtering_keeps_the_offsets(a in any_layout()) {
        prop_assert_eq!(set(&filter(&a)?), set(&a));
        prop_assert_eq!(set(&filter_by(&a, (1,))?), set(&a));
        prop_assert!(filter(&a)?.size() == 1 || !filter(&a)?.stride().leaves().contains(&0));
    }

    #[test]
    fn zip_is_its_own_inverse(a in powers_of_two(), b in powers_of_two()) {
        let square = pair(&pair(&a, &b), &pair(&b, &a.mode(0)?));
        prop_assert_eq!(zip(&square)?.mode(1)?, pair(&b, &a.mode(0)?));
        prop_assert_eq!(zip(&zip(&square)?)?, square);
    }

    #[test]
    fn compact_layouts_are_bijections(a in injective()) {
        let ordered = Layout::ordered(a.shape(), IntTuple::from_iter((0..a.rank() as i64).rev()))?;
        for compact in [Layout::row_major(a.shape())?, ordered, make_fragment_like(&a)?] {
            prop_assert_eq!(sorted(compact.offsets()?), Layout::column_major(a.shape())?.offsets()?);
        }
    }

    #[test]
    fn composition_is_one_function_after_the_other(a in powers_of_two(), b in powers_of_two()) {
        let result = composition(&a, &b)?;
        prop_assert_eq!(result.offsets()?, b.offsets()?.into_iter().map(|i| at(&a, i)).collect::<Vec<_>>());
        prop_assert_eq!(result.extents(), b.extents());
    }

    #[test]
    fn composition_warns_exactly_where_it_is_not(a in any_layout(), b in any_layout()) {
        if let Some((result, warned)) = with_warning(|| composition(&a, &b)) {
            prop_assert_eq!(warned, (0..b.size()).any(|i| at(&result, i) != at(&a, at(&b, i))));
        }
    }

    #[test]
    fn composition_is_associative_and_goes_mode_by_mode(a in powers_of_two(), b in powers_of_two(), c in bijective()) {
        let b = pair(&b, &complement_to(&b, 256 * b.cosize()?)?);
        let left = composition(&composition(&a, &b)?, &c)?;
        let right = composition(&a, composition(&b, &c)?)?;
        prop_assert_eq!(left.offsets()?, right.offsets()?);
        prop_assert_eq!(composition(&pair(&a, &b), (.., &c))?, pair(&a, &composition(&b, &c)?));
    }

    #[test]
    fn the_complement_is_ordered_and_fills_the_gaps(a in injective(), target in 1..500i64) {
        let rest = complement_to(&a, target)?;
        prop_assert!(rest.offsets()?.is_sorted());
        let both = pair(&a, &rest);
        prop_assert!(both.size() >= target && sorted(both.offsets()?).into_iter().eq(0..both.size()));
    }

    #[test]
    fn the_complement_warns_exactly_where_gaps_stay(a in any_layout()) {
        if let Some((rest, warned)) = with_warning(|| complement(&a)) {
            let both = set(&pair(&a, &rest));
            prop_assert_eq!(both.len() as i64, filter(&a)?.size() * rest.size());
            prop_assert_eq!(warned, !both.iter().copied().eq(0..both.len() as i64));
        }
    }

    #[test]
    fn the_right_inverse_inverts_as_far_as_it_can(a in any_layout(), b in injective()) {
        let inverse = right_inverse(&a)?;
        prop_assert!((0..inverse.size()).all(|i| at(&a, at(&inverse, i)) == i));
        prop_assert!(!set(&b).contains(&right_inverse(&b)?.size()));
    }

    #[test]
    fn the_left_inverse_inverts(a in injective(), b in any_layout()) {
        let inverse = left_inverse(&a)?;
        prop_assert!((0..a.size()).all(|i| at(&inverse, at(&a, i)) == i));
        if let Some((inverse, warned)) = with_warning(|| left_inverse(&b)) {
            prop_assert_eq!(warned, (0..b.size()).any(|i| at(&b, at(&inverse, at(&b, i))) != at(&b, i)));
        }
    }

    #[test]
    fn a_divide_starts_with_the_tile_and_permutes_the_elements(a in powers_of_two(), tile in powers_of_two()) {
        let divided = logical_divide(&a, &tile)?;
        prop_assert_eq!(divided.mode(0)?, composition(&a, &tile)?);
        if pair(&tile, &complement(&tile)?).size() <= a.size() {
            prop_assert_eq!(sorted(divided.offsets()?), sorted(a.offsets()?));
        }
    }

    #[test]
    fn the_divides_differ_only_in_their_brackets(m in 1..20i64, n in 1..20i64, rows in 1..6i64, columns in 1..6i64) {
        let a = Layout::new((m, n), (100, 1))?;
        let tile = (rows, columns);
        let zipped = zipped_divide(&a, tile)?;
        prop_assert_eq!(&zipped, &zip(&logical_divide(&a, tile)?)?);
        prop_assert_eq!(&zipped, &group(&tiled_divide(&a, tile)?, 1..3)?);
        prop_assert_eq!(flatten(&zipped)?, flat_divide(&a, tile)?);
        prop_assert!(set(&zipped).is_superset(&set(&a)));
    }

    #[test]
    fn a_product_repeats_without_overlap(a in powers_of_two(), b in powers_of_two()) {
        let product = logical_product(&a, &b)?;
        prop_assert_eq!((product.mode(0)?, product.mode(1)?.extents()), (a.clone(), b.extents()));
        prop_assert_eq!(set(&product).len() as i64, a.size() * b.size());
        for same in [zipped_product(&a, &b)?, tiled_product(&a, &b)?, flat_product(&a, &b)?] {
            prop_assert_eq!(flatten(&same)?, flatten(&product)?);
        }
    }

    #[test]
    fn blocked_and_raked_products_hold_the_block_in_each_mode(a in bijective(), b in bijective()) {
        let blocked = zip(&blocked_product(&a, &b)?)?;
        let raked = zip(&raked_product(&a, &b)?)?;
        prop_assert_eq!(blocked.mode(0)?.offsets()?, a.offsets()?);
        prop_assert!(b.offsets()?.iter().map(|block| block * a.size()).eq(blocked.mode(1)?.offsets()?));
        prop_assert_eq!(pair(&raked.mode(1)?, &raked.mode(0)?), blocked);
    }

    #[test]
    fn tile_to_shape_fills_the_shape(a in bijective(), counts in [1..4i64, 1..4i64, 1..4i64, 1..4i64]) {
        let shape: Vec<_> = a.extents().iter().zip(counts).map(|(extent, count)| extent * count).collect();
        let filled = tile_to_shape(&a, IntTuple::from_iter(shape.clone()))?;
        prop_assert_eq!(filled.extents(), shape);
        prop_assert!(sorted(filled.offsets()?).into_iter().eq(0..filled.size()));
    }

    #[test]
    fn casts_keep_the_memory(a in bijective(), swizzle in swizzle(), power in 0..4u32) {
        let a = SwizzledLayout::new(swizzle, 0, a);
        let factor = 1 << power;
        let narrow = downcast(&a, factor)?;
        let parts = a.offsets()?.into_iter().flat_map(|offset| factor * offset..factor * (offset + 1));
        prop_assert_eq!(sorted(narrow.offsets()?), sorted(parts.collect()));
        prop_assert_eq!(&upcast(&narrow, factor)?, &a);
        prop_assert_eq!(recast(&a, 8 << power, 8)?, narrow);
    }

    #[test]
    fn upcast_divides_the_offsets_or_warns(a in any_layout(), factor in select(&[2, 4, 8][..])) {
        if let Some((wide, warned)) = with_warning(|| upcast(&a, factor)) {
            prop_assert_eq!(warned, set(&wide) != set(&a).iter().map(|offset| offset / factor).collect());
        }
    }

    #[test]
    fn a_common_vector_is_contiguous_in_both_and_ends(a in powers_of_two(), b in bijective()) {
        let count = max_common_vector(&a, &b)?;
        let inverse = right_inverse(&b)?;
        prop_assert_eq!(count, (0..b.size()).take_while(|&i| at(&a, at(&inverse, i)) == i).count() as i64);
    }

    #[test]
    fn a_swizzle_is_its_own_inverse(swizzle in swizzle(), x in 0..1i64 << 16) {
        prop_assert_eq!(swizzle.apply(swizzle.apply(x)), x);
        prop_assert_eq!((swizzle.apply(x) ^ x) % (1 << swizzle.base()), 0);
    }

    #[test]
    fn a_slice_of_a_tensor_has_its_elements(
        a in powers_of_two(), swizzle in prop::option::of(swizzle()), i in 0..256i64,
    ) {
        let rows = pair(&a.mode(0)?, &Layout::from_modes(a.modes().skip(1).chain([Layout::new(1, 0)?]))?);
        let tensor = Tensor::new((), 7, SwizzledLayout::new(swizzle.unwrap_or(Swizzle::NONE), 0, rows.clone()));
        let row = i % rows.extents()[0];
        let column = i % rows.extents()[1];
        let across = slice(&tensor, (row, ..))?;
        let down = slice(&tensor, (.., column))?;
        prop_assert!((0..across.size()).all(|j| across.offset(j) == tensor.offset((row, j))));
        prop_assert!((0..down.size()).all(|j| down.offset(j) == tensor.offset((j, column))));
    }

    #[test]
    fn a_swizzled_slice_warns_exactly_where_it_is_wrong(
        a in any_layout(), b in any_layout(), swizzle in swizzle(), offset in 0..9i64,
    ) {
        let tensor = Tensor::counting(SwizzledLayout::new(swizzle, offset, pair(&a, &b)));
        if let Some((row, warned)) = with_warning(|| slice(&tensor, (a.size() - 1, ..))) {
            prop_assert_eq!(warned, (0..b.size()).any(|j| row.offset(j) != tensor.offset((a.size() - 1, j))));
        }
    }

    #[test]
    fn tiles_and_threads_find_their_elements(tile in [1..9i64, 1..9i64], which in [0..3i64, 0..3i64], i in 0..64i64) {
        let matrix = Tensor::identity((17, 24))?;
        let [m, n] = [i % tile[0], i / 8 % tile[1]];
        let element = IntTuple::from((which[0] * tile[0] + m, which[1] * tile[1] + n));
        prop_assert_eq!(&local_tile(&matrix, tile, which)?.coordinate((m, n))?, &element);
        let part = local_partition(&matrix, &Layout::row_major(tile)?, m * tile[1] + n)?;
        prop_assert_eq!(part.coordinate(which)?, element);
    }
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn partitions_of_an_mma_are_its_thread_value_layout(mma in tiled_mma(), operand in operand(), thread in 0..256i64) {
        let (tv, warned) = with_warning(|| mma.layout_tv(operand)).unwrap();
        let tile = mma.operand_tile(operand);
        prop_assert_eq!(warned, !set(&tv).into_iter().eq(0..tile[0] * tile[1]));
        let thread = thread % mma.thread_layout().size();
        let part = mma.partition(operand, &Tensor::counting(Layout::column_major(tile)?), thread)?;
        prop_assert!(warned || part.offsets()? == slice(&Tensor::counting(tv), (thread, ..))?.offsets()?);
        let fragment = mma.partition_fragment(operand, &Layout::row_major(tile)?, thread)?;
        prop_assert!(sorted(fragment.offsets()?).into_iter().eq(0..part.size()));
    }

    #[test]
    fn a_swizzle_moves_a_partition_with_its_elements(
        mma in tiled_mma(), operand in operand(), swizzle in swizzle(), thread in 0..32i64,
    ) {
        let tile = mma.operand_tile(operand).map(|extent| 2 * extent);
        let shared = SwizzledLayout::new(swizzle, 0, Layout::row_major(tile)?);
        let elements = mma.partition(operand, &Tensor::identity(tile)?, thread)?;
        let offsets = mma.partition(operand, &Tensor::counting(shared.clone()), thread)?;
        prop_assert!((0..offsets.size()).all(|v| offsets.offset(v) == shared.eval(elements.coordinate(v).unwrap())));
    }

    #[test]
    fn a_retiled_partition_is_what_the_copy_delivers(
        mma in tiled_mma(), operand in operand(), matrices in select(&[1, 2, 4][..]), transposed: bool,
        thread in 0..32i64,
    ) {
        let atom = CopyAtom::new(CopyOp::LoadMatrix { matrices, transposed }, 16)?;
        if let Some((copy, false)) = with_warning(|| TiledCopy::for_operand(atom, &mma, operand)) {
            let tile = Tensor::identity(mma.operand_tile(operand).map(|extent| 2 * extent))?;
            let retiled = copy.retile(&mma.partition(operand, &tile, thread)?)?;
            let delivered = copy.partition(Side::Destination, &tile, thread)?;
            prop_assert!((0..delivered.size()).all(|v| retiled.coordinate(v) == delivered.coordinate(v)));
            prop_assert_eq!(set(&copy.layout_tv(Side::Source)?), set(&copy.layout_tv(Side::Destination)?));
        }
    }

    #[test]
    fn a_tiled_copy_moves_each_element_once(threads in bijective(), values in bijective()) {
        let copy = TiledCopy::new(CopyAtom::new(CopyOp::Universal { bits: 32 }, 16)?, &threads, &values)?;
        let tile = Tensor::counting(Layout::column_major(IntTuple::from_iter(copy.tile_shape().iter().copied()))?);
        let part = |thread| copy.partition(Side::Source, &tile, thread).unwrap().offsets().unwrap();
        let parts = (0..threads.size()).flat_map(part);
        prop_assert!(sorted(parts.collect()).into_iter().eq(0..threads.size() * values.size()));
    }
}
