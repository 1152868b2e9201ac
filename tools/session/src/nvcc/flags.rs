//! The flags that a launch file may give `nvcc`.
//!
//! `nvcc` runs its steps through a shell, and some of its flags name programs. A launch file is only data, so it gets
//! the flags that change what is compiled, with values in which a shell sees nothing.

use std::path::Path;

use crate::files::{Inputs, read_text};

/// These flags take no value.
#[rustfmt::skip]
const SWITCHES: &[&str] = &[
    "G", "device-debug", "g", "debug", "lineinfo", "generate-line-info", "w", "disable-warnings", "m64", "ptx",
    "use_fast_math", "expt-relaxed-constexpr", "expt-extended-lambda", "extended-lambda", "restrict",
    "extra-device-vectorization", "allow-unsupported-compiler", "Wno-deprecated-gpu-targets",
    "Wno-deprecated-declarations",
];
/// The values of these flags are macros or paths, which `nvcc` puts in double quotes.
#[rustfmt::skip]
const QUOTED: &[&str] = &[
    "D", "define-macro", "U", "undefine-macro", "I", "include-path", "isystem", "system-include", "include", "pre-include",
];
/// The values of these flags are plain words.
#[rustfmt::skip]
const PLAIN: &[&str] = &[
    "std", "O", "optimize", "arch", "gpu-architecture", "gencode", "generate-code", "code", "gpu-code", "maxrregcount",
    "ftz", "prec-div", "prec-sqrt", "fmad", "dopt", "diag-suppress", "diag-warn", "diag-error", "Werror", "x", "rdc",
    "relocatable-device-code", "default-stream", "t", "threads", "ftemplate-depth", "ftemplate-backtrace-limit",
    // These two are harmless, since `ptxas` does not run.
    "Xptxas", "ptxas-options",
];
/// These flags pass options on to other programs. Each has the prefixes of the options that are harmless.
const PASSED: &[(&str, &[&str])] =
    &[("Xcompiler", HOST_OPTIONS), ("compiler-options", HOST_OPTIONS), ("Xcudafe", &["--diag_"])];
const HOST_OPTIONS: &[&str] =
    &["-Wno-", "-Wall", "-Wextra", "-Wconversion", "-O", "-fPIC", "-fopenmp", "-fno-", "-fvisibility"];
/// The most levels of files of options.
const MAX_DEPTH: u32 = 8;

/// Flags for `nvcc`, in which each `--options-file` has been expanded.
pub struct Flags(pub(super) Vec<String>);

/// The name of a flag, and the value that it has in the same word.
fn split(flag: &str) -> Option<(&str, Option<&str>)> {
    let bare = flag.strip_prefix("--").or(flag.strip_prefix('-'))?;
    Some(match bare.split_once('=') {
        _ if bare.len() > 1 && bare.starts_with(['D', 'U', 'I', 'O']) => (&bare[..1], Some(&bare[1..])),
        Some((name, value)) => (name, Some(value)),
        None => (bare, None),
    })
}

/// Puts the words of each `--options-file` in its place.
fn expanded(folder: &Path, flags: Vec<String>, depth: u32, inputs: &Inputs) -> Result<Vec<String>, String> {
    let mut all = Vec::new();
    let mut flags = flags.into_iter();
    while let Some(flag) = flags.next() {
        let Some(("optf" | "options-file", value)) = split(&flag) else {
            all.push(flag);
            continue;
        };
        let depth =
            depth.checked_sub(1).filter(|_| all.len() < 1 << 16).ok_or("the files of options include each other")?;
        for name in value.map(str::to_owned).or_else(|| flags.next()).unwrap_or_default().split(',') {
            let path = folder.join(name);
            inputs.add(&path);
            let words =
                shlex::split(&read_text(&path)?).ok_or_else(|| format!("a quote in `{name}` is never closed"))?;
            all.extend(expanded(folder, words, depth, inputs)?);
        }
    }
    Ok(all)
}

fn is_safe(name: &str, value: &str) -> bool {
    let is_word = || value.chars().all(|c| c.is_ascii_alphanumeric() || "+-_=,.[]".contains(c));
    if QUOTED.contains(&name) {
        // GCC reads options from a file whose name follows an `@`.
        // A macro may be a string, as long as that would be one word outside its quotes too.
        let is_macro = matches!(name, "D" | "define-macro") && !value.contains(|c| " ;&|<>()#'*?~{}".contains(c));
        let is_special = |c: char| c.is_control() || "$`\\".contains(c) || c == '"' && !is_macro;
        !value.contains(is_special)
            && !value.split(',').any(|part| part.trim_start_matches([' ', '"']).starts_with('@'))
    } else if let Some((_, starts)) = PASSED.iter().find(|(flag, _)| *flag == name) {
        is_word() && value.split(',').all(|option| starts.iter().any(|start| option.starts_with(start)))
    } else {
        is_word()
    }
}

impl Flags {
    /// Takes flags from the user's own program, which could run anything anyway.
    pub fn trusted(folder: &Path, flags: Vec<String>, inputs: &Inputs) -> Result<Self, String> {
        expanded(folder, flags, MAX_DEPTH, inputs).map(Self)
    }

    /// Takes flags from a launch file.
    pub fn untrusted(folder: &Path, flags: Vec<String>, inputs: &Inputs) -> Result<Self, String> {
        let all = expanded(folder, flags, MAX_DEPTH, inputs)?;
        let mut words = all.iter();
        while let Some(flag) = words.next() {
            let takes_value =
                |name| QUOTED.contains(&name) || PLAIN.contains(&name) || PASSED.iter().any(|&(flag, _)| flag == name);
            let is_allowed = match split(flag) {
                Some((name, None)) if SWITCHES.contains(&name) => true,
                Some((name, value)) if takes_value(name) => {
                    value.or_else(|| words.next().map(String::as_str)).is_some_and(|value| is_safe(name, value))
                }
                _ => false,
            };
            if !is_allowed {
                return Err(format!(
                    "a launch file cannot give nvcc {flag:?} with that value, since it could run a program; if you trust it, \
                     put it in NVCC_APPEND_FLAGS, or compile the PTX yourself"
                ));
            }
        }
        Ok(Self(all))
    }

    pub(super) fn has_architecture(&self) -> bool {
        let mut names = self.0.iter().filter_map(|flag| split(flag)).map(|(name, _)| name);
        names.any(|name| matches!(name, "arch" | "gpu-architecture" | "gencode" | "generate-code"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(line: &str) -> bool {
        Flags::untrusted("".as_ref(), line.split(' ').map(String::from).collect(), &Inputs::default()).is_ok()
    }

    #[test]
    fn flags_that_change_the_code_are_allowed() {
        let line = "-std=c++17 -O3 -DT=Shape<_1,_2> -D NAME=\"x\" -I../a;b --use_fast_math -gencode arch=compute_80,code=sm_80 \
                    -Xcompiler -fPIC,-Wno-psabi -Xptxas=-v";
        assert!(allows(line));
    }

    #[test]
    fn flags_that_could_run_a_program_are_not() {
        let lines = [
            "-ccbin ./evil",
            "--compiler-bindir=.",
            "-DA=$(id)",
            "-D A=`id`",
            "-include @options",
            "-DA,@options",
            "-Xcompiler -wrapper,sh",
            "-Xcompiler=-fplugin=x.so",
            "-Xcompiler -O2;id",
            "-Ia\"b",
            "-DA=\";id;\"",
            "--run",
            "other.cu",
            "-o x",
            "-std",
            "--keep",
        ];
        assert_eq!(lines.into_iter().filter(|line| allows(line)).collect::<Vec<_>>(), [""; 0]);
    }
}
