//! What a build needs for its kernels to be simulated: the shared runtime, PTX, and line information.

use std::collections::BTreeSet;
use std::path::Path;

use lanescope_sim::Gpu;

/// The flags for any `nvcc` command that does not make a cubin. They add a compilation for `gpu`, since they cannot
/// know the build's own architectures.
pub fn nvcc_flags(gpu: &Gpu) -> String {
    let target = gpu.target().replace("sm_", "compute_");
    format!("-cudart shared -lineinfo -gencode arch={target},code={target}")
}

/// A compiler's command line.
pub(crate) struct CommandLine(pub(crate) Vec<String>);

impl CommandLine {
    fn has(&self, names: &[&str]) -> bool {
        self.0.iter().any(|word| names.contains(&word.as_str()))
    }

    /// The values of an option, which follow it after a space or an equals sign.
    fn values<'a>(&'a self, names: [&'a str; 2]) -> impl Iterator<Item = &'a str> {
        self.0.iter().enumerate().filter_map(move |(index, word)| match word.split_once('=') {
            Some((name, value)) if names.contains(&name) => Some(value),
            _ => self.0.get(index + 1).map(String::as_str).filter(|_| names.contains(&word.as_str())),
        })
    }

    /// Adds the words of the files that `--options-file` names.
    pub(crate) fn with_option_files(mut self, folder: &Path) -> Self {
        let files = self.values(["-optf", "--options-file"]).flat_map(|list| list.split(','));
        let texts: Vec<_> = files.filter_map(|file| std::fs::read_to_string(folder.join(file)).ok()).collect();
        self.0.extend(texts.iter().flat_map(|text| text.split_whitespace()).map(|word| word.replace('"', "")));
        self
    }

    /// Whether `nvcc` makes a fat binary, which can hold PTX beside machine code.
    pub(crate) fn makes_fat_binary(&self) -> bool {
        !self.has(&["-cubin", "--cubin", "-ptx", "--ptx", "-optix-ir", "--optix-ir", "-ltoir", "--ltoir"])
    }

    /// The virtual architectures that `nvcc` compiles for, and whose PTX it would drop.
    fn dropped_targets(&self, gpu: &Gpu) -> BTreeSet<String> {
        let mut dropped = BTreeSet::new();
        let mut kept = BTreeSet::new();
        let codes: Vec<_> = self.values(["-code", "--gpu-code"]).collect();
        let specifications = self.values(["-gencode", "--generate-code"]).filter_map(|specification| {
            let (arch, code) = specification.split_once("code=")?;
            Some((arch.trim_start_matches("arch=").trim_end_matches(','), code.to_owned()))
        });
        let plain = self.values(["-arch", "--gpu-architecture"]).last().map(|arch| (arch, codes.join(",")));
        for (arch, code) in specifications.chain(plain) {
            let target = match arch {
                "native" | "all" | "all-major" => gpu.arch.replace("sm_", "compute_"),
                _ if code.is_empty() => continue,
                _ => arch.to_owned(),
            };
            if code.contains(&target) { &mut kept } else { &mut dropped }.insert(target);
        }
        &dropped - &kept
    }

    /// The flags that an `nvcc` command lacks. Where it has machine code, the PTX of that very code is added.
    pub(crate) fn missing_flags(&self, gpu: &Gpu) -> String {
        let mut flags = Vec::new();
        if self.values(["-cudart", "--cudart"]).last().is_none_or(|runtime| runtime == "static") {
            flags.push("-cudart shared".into());
        }
        if !self.has(&["-G", "--device-debug", "-lineinfo", "--generate-line-info"]) {
            flags.push("-lineinfo".into());
        }
        if self.makes_fat_binary() {
            flags
                .extend(self.dropped_targets(gpu).iter().map(|target| format!("-gencode arch={target},code={target}")));
        }
        flags.join(" ")
    }

    /// The cubin that `ptxas` writes, and the PTX that it reads.
    pub(crate) fn assembled_files(&self) -> Option<(&str, &str)> {
        let cubin = self.values(["-o", "--output-file"]).last().unwrap_or("elf.o");
        Some((cubin, self.0.iter().find(|word| word.ends_with(".ptx"))?))
    }
}

/// A text as one word of a shell's command.
pub fn shell_word(text: &str) -> String {
    shlex::try_quote(text).unwrap_or_default().into()
}

/// How to build a program or a library again, so that it can be simulated.
pub fn rebuild_advice(file: &Path) -> String {
    let folder_with = |name: &str| file.ancestors().skip(1).take(4).find(|folder| folder.join(name).is_file());
    let quoted = |folder: &Path| shell_word(&folder.join(".").components().as_path().to_string_lossy());
    let command = if let Some(folder) = folder_with("CMakeCache.txt") {
        format!("cmake --build {} --clean-first", quoted(folder))
    } else if let Some(folder) = folder_with("Makefile") {
        format!("make --always-make -C {}", quoted(folder))
    } else if let Some(folder) = folder_with("setup.py") {
        format!("env -C {} python setup.py build_ext --inplace --force", quoted(folder))
    } else {
        "nvcc …".into()
    };
    format!(
        "Build it again under `exec`, which adds `-cudart shared`, PTX and line information:\n  \
         lanescope exec -- {command}\nor build it after `eval \"$(lanescope env)\"`"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flags(line: &str) -> String {
        CommandLine(line.split(' ').map(Into::into).collect()).missing_flags(Gpu::ALL[0])
    }

    #[test]
    fn nvcc_gets_only_what_it_lacks() {
        assert_eq!(flags("nvcc -arch=sm_80 a.cu"), "-cudart shared -lineinfo");
        assert_eq!(flags("nvcc -G --cudart=none --generate-code=arch=compute_80,code=[compute_80,sm_80]"), "");
        assert_eq!(flags("nvcc -lineinfo --cubin -gencode arch=compute_80,code=sm_80"), "-cudart shared");
        for line in ["-gencode=arch=compute_90,code=sm_90", "-arch compute_90 -code sm_90", "-arch=native"] {
            let added = flags(&format!("nvcc -lineinfo -cudart shared {line}"));
            assert_eq!(added, "-gencode arch=compute_90,code=compute_90");
        }
    }
}
