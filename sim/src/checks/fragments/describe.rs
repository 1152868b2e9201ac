//! The names of values, for the HTML page and for [`inspect`](crate::inspect).

use super::Fragments;
use super::points::{Points, family_of, halves};
use super::shapes::Shapes;
use super::tile::{ABSENT, Tile, present};
use super::values::lost;
use crate::shadow::origins::{Origin, Origins, Place, address_of};

impl Fragments<'_> {
    /// The shapes by which values are named at this point of the run.
    pub(crate) fn current_names(&self) -> Shapes {
        self.names(None)
    }

    /// The shapes by which an operand with these points is named. The points may show the shape of their allocation.
    pub(crate) fn names_with(&self, points: &Points) -> Shapes {
        let first = points.first();
        let is_matrix = first != 0 && points.known().all(|point| family_of(point) == [family_of(first)[0], 0]);
        self.names(is_matrix.then(|| (first, Tile::new(points).fit())))
    }

    /// The origin of the first bit of the element that an origin lies in, without marks.
    pub(crate) fn element_of(&self, names: &Shapes, origin: Origin) -> Origin {
        let Some(position) = origin.position() else { return origin.bare() };
        let within = names.find(position).map_or(position % 32, |shape| (position - shape.start) % shape.element_bits);
        Origin::new(Place::Element(position - within))
    }

    /// Where these values came from, if from any memory.
    pub(crate) fn describe(&self, origins: &Origins, names: &Shapes, values: &[Origin]) -> Option<String> {
        let parts: Vec<_> = values.iter().map(|&origin| self.values.parts(origins, origin)).collect();
        let name = |part: usize| {
            let own: Vec<_> = parts.iter().map(|parts| parts.get(part).copied().unwrap_or_default()).collect();
            let points: Vec<_> = own.iter().map(|&origin| self.values.point(origin)).collect();
            let first = own.iter().find(|origin| self.values.point(**origin) != 0)?;
            Some(match first.position().filter(|&position| names.find(position).is_none()) {
                Some(position) => self.context.grid.global_address(address_of(position)).to_string(),
                None => names.name(&points, self.values.blank(*first)),
            })
        };
        let names: Vec<_> = (0..parts.iter().map(|parts| parts.len()).max()?).filter_map(name).collect();
        let words = |origin: &Origin| match origin.place() {
            Place::Nowhere => None,
            Place::Lost(lost::SUM) => Some("a sum of several"),
            Place::Lost(lost::EXTREME) => Some("an extreme of several"),
            Place::Result { .. } => Some("a result"),
            _ => Some("a function of several"),
        };
        if names.is_empty() { values.iter().find_map(words).map(Into::into) } else { Some(names.join(" with ")) }
    }
}

impl Shapes {
    /// The name of each row of a matrix of points and the index of each column, if rows and columns follow different axes.
    pub(crate) fn headings(&self, points: &Points, blank: [i64; 2]) -> Option<[Vec<String>; 2]> {
        let first = points.first();
        let tile = points.known().all(|point| family_of(point) == family_of(first)).then(|| Tile::new(points))?;
        let [line, start] = [tile.line_half(), tile.k_half].map(|half| halves(first)[half]);
        let [lines, shape] = [self.find(line)?, self.find(start)?];
        let along = |parts| shape.differing(start, present(parts, tile.k_half).map(|offset| start + offset));
        let axes =
            Some(along(&tile.slots)).filter(|&axes| axes != 0 && axes & along(&tile.rows) == 0 && tile.is_nested())?;
        let summed = if tile.has_results { lines.along(blank[tile.line_half()]) } else { axes };
        let row = |&offset: &_| match offset {
            ABSENT => "-".into(),
            _ => lines.name_of([halves(first + offset)[tile.line_half()]; 2], summed),
        };
        let column = |slot| tile.k(slot).map_or("-".into(), |offset| shape.index(start + offset, axes).to_string());
        Some([tile.rows.iter().map(row).collect(), (0..points.columns).map(column).collect()])
    }
}
