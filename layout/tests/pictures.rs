//! The pictures are well-formed, stay on their page, and show the right things in the right places.

use lanescope_layout::calc::Calculator;
use lanescope_layout::picture::Options;

const MMA: &str = "make_tiled_mma(SM80_16x8x16_F32F16F16F32_TN)";

struct Cell {
    fill: String,
    /// Its lines, joined by a space.
    text: String,
}

/// The cells in the order of drawing, and the number of arrows.
fn draw(expression: &str, change: impl FnOnce(&mut Options)) -> (Vec<Cell>, usize) {
    let mut options = Options::default();
    change(&mut options);
    let svg = Calculator::default().evaluate(expression).result.unwrap().picture(&options).unwrap();
    let document = roxmltree::Document::parse(&svg).unwrap();
    let number =
        |node: roxmltree::Node, name| node.attribute(name).map_or(0, |text: &str| text.parse::<i64>().unwrap());
    let page = document.root_element();
    let mut cells = Vec::<Cell>::new();
    let mut arrows = 0;
    for node in page.children().find(|node| node.has_tag_name("g")).unwrap().children().filter(|node| node.is_element())
    {
        for (start, length) in [("x", "width"), ("y", "height")] {
            assert!(
                number(node, start) >= 0 && number(node, start) + number(node, length) < number(page, length),
                "{node:?}"
            );
        }
        match node.attribute("class") {
            None => cells.push(Cell { fill: node.attribute("fill").unwrap().into(), text: String::new() }),
            Some("value") => cells.last_mut().unwrap().text += node.text().unwrap_or_default(),
            Some("detail") => cells.last_mut().unwrap().text += &format!(" {}", node.text().unwrap()),
            Some("arrow") => arrows += 1,
            _ => {}
        }
    }
    (cells, arrows)
}

fn texts(cells: &[Cell]) -> Vec<&str> {
    cells.iter().map(|cell| cell.text.as_str()).collect()
}

#[test]
fn a_layout_shows_its_offsets_row_by_row() {
    assert_eq!(texts(&draw("(2,(2,2)):(4,(2,1))", |_| {}).0), ["0", "2", "1", "3", "4", "6", "5", "7"]);
    assert_eq!(texts(&draw("local_tile(make_identity_tensor((4,4)), (1,2), (3,1))", |_| {}).0), ["(3,2)", "(3,3)"]);
    assert_eq!(draw("(4294967296,1000):(1,0)", |_| {}).0.len(), 128 * 128);
}

#[test]
fn a_swizzle_gives_a_column_eight_colours() {
    let (cells, _) = draw("Sw<3,3,3>", |_| {});
    let (plain, swizzled) = cells.split_at(64);
    let colours =
        |cells: &[Cell]| cells.iter().step_by(8).map(|cell| &cell.fill).collect::<std::collections::HashSet<_>>().len();
    assert_eq!((colours(plain), colours(swizzled)), (1, 8));
    assert_eq!(swizzled[8].text, "72–79 b4–7");
    assert_eq!(draw("(2,2):(33,2)", |options| options.element_bits = Some(32)).0[3].text, "35 b3");
}

#[test]
fn a_thread_value_layout_is_turned_around() {
    let (cells, _) = draw(&format!("get_layoutA_TV({MMA})"), |_| {});
    assert_eq!((cells.len(), cells[9].text.as_str(), cells[16 * 9 + 2].text.as_str()), (256, "T0 V5", "T5 V2"));
    let (cells, _) = draw("(2,2):(1,4)", |options| options.tile = Some([2, 3]));
    assert_eq!(texts(&cells), ["T0 V0", "", "T0 V1", "T1 V0", "", "T1 V1"]);
}

#[test]
fn an_mma_shows_the_chosen_thread_and_none_from_a_gap() {
    let (cells, _) = draw("make_tiled_mma(SM80_16x8x16_F32F16F16F32_TN, (2,2):(1,4))", |options| options.thread = 129);
    assert_eq!(cells.len(), 16 * 16 + 32 * 16 + 32 * 16);
    assert_eq!(texts(&cells).iter().filter(|text| text.starts_with("T129 ")).count(), 4 + 8 + 4);
    assert!(!texts(&cells).contains(&"T64 V0"));
}

#[test]
fn a_copy_shows_the_route_of_each_register() {
    let copy = |op| draw(&format!("make_tiled_copy_A(Copy_Atom({op}, f16), {MMA})"), |options| options.thread = 5);
    let (cells, arrows) = copy("SM75_U32x4_LDSM_N");
    assert_eq!(texts(&cells[4 * 256..]), ["1,2", "1,3", "9,2", "9,3", "1,10", "1,11", "9,10", "9,11"]);
    // The first register comes from lane 1's row, and has its colour.
    assert_eq!((&cells[4 * 256].fill, arrows), (&cells[2 * 256 + 8].fill, 4));
    assert_eq!([copy("SM90_U16x8_STSM_T").1, copy("SM75_U32x1_LDSM_N").1, copy("DefaultCopy").1], [8, 1, 0]);
}
