//! The atom table is consistent in itself. The recorded cases compare it with the hardware.

use std::collections::HashSet;

use lanescope_layout::atom::*;

fn assert_covers(fragment: &Fragment, rows: usize, columns: usize) {
    let held = (0..fragment.lanes()).flat_map(|lane| (0..fragment.values()).map(move |v| fragment.element(lane, v)));
    let all = (0..rows).flat_map(|row| (0..columns).map(move |column| (row, column)));
    assert_eq!(held.collect::<HashSet<_>>(), all.collect(), "{}", fragment.layout());
}

#[test]
fn every_fragment_covers_its_matrix() {
    let mut atoms =
        vec![MmaAtom::quad_pairs(Major::Row, Major::Row, 16), MmaAtom::quad_pairs(Major::Col, Major::Col, 32)];
    for (m, n) in [(8, 8), (16, 8), (16, 16), (32, 8), (8, 32)] {
        for (k, bits) in (2..9).flat_map(|k| [1, 4, 8, 16, 32, 64].map(|bits| (1 << k, bits))) {
            let shape = Shape::new(m, n, k);
            atoms.extend([MmaAtom::dense(shape, bits), MmaAtom::sparse(shape, bits)]);
            atoms.extend([MmaAtom::wmma(shape, bits, false), MmaAtom::wmma(shape, bits, true)]);
        }
    }
    assert_eq!(atoms.iter().flatten().count(), 40);
    for atom in atoms.iter().flatten() {
        let Shape { m, n, k } = atom.shape;
        assert_covers(&atom.a, m, k * atom.products / if atom.metadata.is_some() { 2 } else { 1 });
        assert_covers(&atom.b, n, k * atom.products);
        assert_covers(&atom.c, m, n * atom.products);
    }
}

#[test]
fn the_f16_atom_is_written_as_in_cute() {
    let atom = MmaAtom::dense(Shape::new(16, 8, 16), 16).unwrap();
    assert_eq!(atom.a.layout().to_string(), "((4,8),(2,2,2)):((32,1),(16,8,128))");
    assert_eq!(atom.b.layout().to_string(), "((4,8),(2,2)):((16,1),(8,64))");
}

#[test]
fn ldmatrix_gives_each_quad_one_row() {
    let source_of = |transposed, to: (i64, i64)| {
        let from = MatrixCopy::ldmatrix(4, transposed).unwrap().route().eval(to).unwrap();
        (from % 32, from / 32)
    };
    // The upper half of lane 6's second register: (address lane, element of its row).
    assert_eq!(source_of(false, (6, 3)), (9, 5));
    assert_eq!(source_of(true, (6, 3)), (13, 1));
}
