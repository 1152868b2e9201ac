//! The modules of `src` import in one direction: the order in which `lib.rs` declares them.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// The text of a module's files, without their comments.
fn code(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| code(&entry.unwrap().path())).collect(),
        Err(_) => {
            let text = fs::read_to_string(path.with_extension("rs")).unwrap_or_default();
            text.lines().flat_map(|line| [line.split("//").next().unwrap(), "\n"]).collect()
        }
    }
}

#[test]
fn each_module_imports_only_those_before_it() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let root = code(&source.join("lib"));
    let modules: Vec<_> = root
        .lines()
        .filter_map(|line| line.trim_start_matches("pub ").strip_prefix("mod ")?.strip_suffix(';'))
        .collect();
    // For each name at the crate's root, the position of the module that it comes from.
    let mut homes: BTreeMap<_, _> = modules.iter().copied().zip(0..).collect();
    for statement in root.split("pub use ").skip(1) {
        let mut names = words(statement.split(';').next().unwrap());
        if let Some(&home) = names.next().and_then(|module| homes.get(module)) {
            homes.extend(names.map(|name| (name, home)));
        }
    }
    assert!(modules.len() > 10 && homes["Report"] == homes["report"]);
    for (position, module) in modules.iter().enumerate() {
        for path in code(&source.join(module)).split("crate::").skip(1) {
            let names =
                path.strip_prefix('{').map_or(words(path).next().unwrap(), |group| group.split('}').next().unwrap());
            let later: Vec<_> =
                words(names).filter(|name| homes.get(name).is_some_and(|&home| home > position)).collect();
            assert!(later.is_empty(), "`{module}` imports {later:?}");
        }
    }
}

/// Checks and the cycle model learn of asynchronous operations from events, so a new one needs no edit of theirs.
#[test]
fn only_the_machine_names_asynchronous_operations() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let names_one = |module: &str| {
        let code = code(&source.join(module));
        ["Op::CopyAsync", "Op::CommitGroup"].iter().any(|name| code.contains(name))
    };
    assert!(names_one("machine"));
    for module in ["shadow", "checks", "timing", "inspect"] {
        assert!(!names_one(module), "`{module}`");
    }
}
