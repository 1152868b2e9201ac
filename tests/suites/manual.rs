//! The links of the manual.

use std::fs;
use std::path::{Path, PathBuf};

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn pages_in(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let pages = paths.flat_map(|path| if path.is_dir() { pages_in(&path) } else { vec![path] });
    pages.filter(|path| path.extension().is_some_and(|extension| extension == "md")).collect()
}

/// The text of a page without its blocks of code.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

/// The targets of a page's links, each with its anchor or an empty one.
fn links(page: &Path) -> Vec<(PathBuf, String)> {
    let target = |rest: &str| {
        let link = rest.split(')').next().filter(|link| !link.contains("://"))?;
        let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
        Some((if file.is_empty() { page.into() } else { page.parent()?.join(file) }, anchor.into()))
    };
    let without_code: String = prose(page).split('`').step_by(2).collect();
    without_code.split("](").skip(1).filter_map(target).collect()
}

/// The anchors that GitHub makes of a page's headings.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    prose(page).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_link_leads_somewhere() {
    let others = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "tests/README.md"].map(|page| root().join(page));
    for page in pages_in(&root().join("docs")).into_iter().chain(others) {
        for (target, anchor) in links(&page) {
            let exists = target.exists() && (anchor.is_empty() || anchors(&target).contains(&anchor));
            assert!(exists, "{} links to {}#{anchor}", page.display(), target.display());
        }
    }
}

#[test]
fn the_readme_lists_every_page() {
    let listed: Vec<_> = links(&root().join("README.md")).into_iter().map(|(target, _)| target).collect();
    for page in pages_in(&root().join("docs")) {
        assert!(listed.contains(&page), "{}", page.display());
    }
}
