//! A design's settings as flags, and as keys of a TOML file.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::path::Path;

use clap::{Arg, ArgAction, ArgMatches, Command};
use lanescope_scenarios::{Design, Setting};
use lanescope_session::files::read_toml;
use toml::Value;

/// For each setting that was given, its values.
pub(super) type Choices = BTreeMap<String, Vec<String>>;

pub(crate) trait ScenarioKind {
    const NAME: &str;

    fn design() -> Design;
}

pub(crate) struct Gemm;
pub(crate) struct Int4Gemm;
pub(crate) struct FlashAttention;

impl ScenarioKind for Gemm {
    const NAME: &str = "gemm";

    fn design() -> Design {
        Design::gemm()
    }
}

impl ScenarioKind for Int4Gemm {
    const NAME: &str = "int4-gemm";

    fn design() -> Design {
        Design::int4_gemm()
    }
}

impl ScenarioKind for FlashAttention {
    const NAME: &str = "flash-attention";

    fn design() -> Design {
        Design::flash_attention()
    }
}

pub(crate) struct Settings<K>(Choices, PhantomData<K>);

impl<K: ScenarioKind> clap::Args for Settings<K> {
    fn augment_args(command: Command) -> Command {
        command.args(K::design().settings().into_iter().map(|Setting { name, about, value, .. }| {
            let help =
                format!("{about}{} [default: {value}]", if name == "fault" { "; `list` lists them" } else { "" });
            let flag = Arg::new(name).long(name).value_name("VALUES").action(ArgAction::Append).help(help);
            let flag = flag.help_heading("Settings").allow_negative_numbers(true);
            if value == "false" { flag.num_args(0..=1).default_missing_value("true") } else { flag }
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<K: ScenarioKind> clap::FromArgMatches for Settings<K> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |Setting { name, .. }| {
            let lists = matches.get_many::<String>(name)?;
            Some((name.to_owned(), lists.flat_map(|list| values(name, split(list))).collect()))
        };
        Ok(Self(K::design().settings().into_iter().filter_map(given).collect(), PhantomData))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|update| self.0.extend(update.0))
    }
}

/// Splits a list at the commas that are in no brackets.
fn split(list: &str) -> Vec<String> {
    let mut depth = 0;
    let is_separator = |c| {
        depth += i64::from("(<[".contains(c)) - i64::from(")>]".contains(c));
        c == ',' && depth == 0
    };
    list.split(is_separator).map(|value| value.trim().into()).collect()
}

/// For a shape or for lengths, a list of plain numbers is one value: `128,128,64` is `128x128x64`.
fn values(name: &str, items: Vec<String>) -> Vec<String> {
    let is_one_shape = matches!(name, "tile" | "warps" | "cluster" | "lengths")
        && items.iter().all(|item| item.parse::<i64>().is_ok());
    if is_one_shape { vec![items.join("x")] } else { items }
}

fn from_toml(name: &str, value: &Value) -> Vec<String> {
    match value {
        Value::String(text) => vec![text.clone()],
        Value::Array(items) => values(name, items.iter().flat_map(|item| from_toml(name, item)).collect()),
        other => vec![other.to_string()],
    }
}

impl<K> Settings<K> {
    /// The settings of the file and of the flags. A flag overrides the file's value.
    pub(super) fn choices(&self, file: Option<&Path>) -> Result<Choices, String> {
        let table: toml::Table = file.map(read_toml).transpose()?.unwrap_or_default();
        let from_file = table.iter().map(|(name, value)| (name.replace('_', "-"), from_toml(name, value)));
        Ok(from_file.chain(self.0.clone()).collect())
    }
}
