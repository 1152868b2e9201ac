//! `tensor_maps.csv` has random arguments near the limits, and whether the driver of CUDA 13.0 took them on an H100.

use lanescope_layout::atom::{Interleave, MapBox, MapElement, SwizzleMode, TensorMap};

fn list<T: std::str::FromStr>(cell: &str) -> Vec<T> {
    cell.split_whitespace().map(|number| number.parse().ok().unwrap()).collect()
}

#[test]
fn a_map_is_refused_just_if_the_driver_refuses_it() {
    let rows: Vec<_> = include_str!("tensor_maps.csv").lines().skip(1).collect();
    assert_eq!(rows.len(), 500);
    for row in rows {
        let cells: Vec<_> = row.split(',').collect();
        let number = |index: usize| cells[index].parse::<usize>().unwrap();
        let copied = match list(cells[12])[..] {
            [channels, pixels] => MapBox::Im2col { lower: list(cells[10]), upper: list(cells[11]), channels, pixels },
            _ => MapBox::Tiled(list(cells[9])),
        };
        let mut map =
            TensorMap::new(number(5) as u64, MapElement::ALL[number(1)], list(cells[6]), list(cells[7]), copied);
        map.element_strides = list(cells[8]);
        map.interleave = Interleave::ALL[number(2)];
        map.swizzle = SwizzleMode::ALL[number(3)];
        map.fills_nan = number(4) == 1;
        assert_eq!(map.check().is_ok(), number(0) == 1, "{map}: {:?}", map.check());
    }
}
