//! Reports for people: as text for a terminal, and as an interactive page.

mod html;
mod text;

pub use self::html::Html;
pub use self::text::Text;
