//! Each kernel of `data/advice/` has bank conflicts, and is compiled again with the index that the report advises.

mod common;

use std::fs;

use common::{lanescope, root, run};
use serde_json::Value;

fn total(list: &Value, count: impl Fn(&Value) -> &Value) -> u64 {
    list.as_array().unwrap().iter().map(|item| count(item).as_u64().unwrap()).sum()
}

#[test]
fn the_advised_index_gives_the_predicted_count() {
    for name in ["gemm-f16-plain", "transpose-conflicts", "no-swizzle"] {
        let folder = root().join("tests/data/advice").join(name);
        let [before, after] = ["launch.toml", "advised.toml"].map(|launch| run(folder.join(launch), &[]));
        let advice = &before.report["advice"];
        let source = fs::read_to_string(folder.join("kernel.cu")).unwrap();
        for region in advice.as_array().unwrap() {
            let remedy = &region["remedies"][0];
            assert_eq!((&remedy["wavefronts"], &remedy["extra_bytes"]), (&region["ideal"], &0.into()), "{name}");
            assert!(source.contains(&format!("return {};", remedy["index"].as_str().unwrap())), "{name}: {remedy}");
        }
        let saved = total(advice, |it| &it["wavefronts"]) - total(advice, |it| &it["remedies"][0]["wavefronts"]);
        let [old, new] = [&before, &after].map(|results| total(&results.report["shared"], |it| &it["wavefronts"]));
        assert_eq!((new, new), (old - saved, total(&before.report["shared"], |it| &it["ideal"])), "{name}");
        assert!(saved > 0 && before.buffers == after.buffers, "{name}");
    }
}

#[test]
fn an_epilogue_in_the_same_bytes_is_advised_on_apart() {
    insta::assert_snapshot!(lanescope(&root().join("tests/data/advice/no-swizzle"), &["run", "launch.toml"]).text);
}
