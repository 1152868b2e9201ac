//! An example of the repository, with slips in its PTX or its launch file.

use std::fs;

use serde_json::Value;
use tempfile::TempDir;

use crate::common::{Results, lanescope, root, run};

/// An example's folder, relative to the root of the repository.
pub(crate) struct Example(pub(crate) &'static str);

impl Example {
    /// A copy, in whose files the first occurrence of each text is replaced.
    pub(crate) fn with(&self, changes: &[(&str, &str)]) -> TempDir {
        let names = ["kernel.cu", "kernel.ptx", "launch.toml"];
        let mut texts = names.map(|name| fs::read_to_string(root().join(self.0).join(name)).unwrap());
        for (old, new) in changes {
            let text = texts[1..].iter_mut().find(|text| text.contains(old)).unwrap_or_else(|| panic!("no `{old}`"));
            *text = text.replacen(old, new, 1);
        }
        let folder = TempDir::new().unwrap();
        for (name, text) in names.iter().zip(texts) {
            fs::write(folder.path().join(name), text).unwrap();
        }
        folder
    }

    pub(crate) fn results(&self, changes: &[(&str, &str)]) -> Results {
        run(self.with(changes).path().join("launch.toml"), &[])
    }

    /// Requires that a page of the manual has the text of the first error.
    #[track_caller]
    pub(crate) fn assert_shown(&self, changes: &[(&str, &str)], page: &str) {
        let text = lanescope(self.with(changes).path(), &["run", "launch.toml"]).text;
        let finding = text[text.find("error[").unwrap()..].split("\n\n").next().unwrap();
        assert!(fs::read_to_string(root().join(page)).unwrap().contains(finding), "{finding}");
    }

    /// Requires one error, of that kind and at that source line, whose message or help has those words.
    #[track_caller]
    pub(crate) fn assert_found(&self, changes: &[(&str, &str)], kind: &str, line: u64, words: &str) {
        let report = self.results(changes).report;
        let errors: Vec<_> =
            report["findings"].as_array().unwrap().iter().filter(|it| it["severity"] == "error").collect();
        let [finding] = errors[..] else { panic!("{errors:#?}") };
        let own =
            finding["locations"].as_array().unwrap().iter().find(|at| at["inlined"] != Value::Bool(true)).unwrap();
        let text = format!("{} {}", finding["message"], finding["help"]);
        assert!(finding["kind"] == kind && own["line"] == line && text.contains(words), "{finding:#}");
    }
}
