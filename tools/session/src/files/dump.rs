//! The output of `cuobjdump -ptx`. It has a section for each source file and architecture, under a banner:
//!
//! ```text
//! Fatbin ptx code:
//! ================
//! arch = sm_80
//! …
//! .version 9.0
//! ```

use std::collections::HashMap;
use std::ops::Range;

use lanescope_sim::{Device, Error, Gpu, Limits, Module};

const NO_PTX: &str = "this output of `cuobjdump` has no PTX: run it with `-ptx`, on code that was compiled with PTX, \
                      as by `-arch=sm_80`";

pub struct Dump<'a> {
    text: &'a str,
    /// A module with an empty kernel for each name in any section, so that a kernel is looked up as in any other
    /// module.
    pub names: Module,
    /// For each kernel, the section whose architecture fits the GPU best.
    sections_by_kernel: HashMap<String, Section>,
}

#[derive(Clone)]
struct Section {
    bytes: Range<usize>,
    lines_before: usize,
    arch: u32,
    /// Whether it is for a target such as `sm_90a`, which no other architecture runs.
    is_specific: bool,
}

/// Parses an architecture's name: `sm_90a` gives 90.
fn compute_capability(arch: &str) -> u32 {
    arch.split(|c: char| !c.is_ascii_digit()).find_map(|digits| digits.parse().ok()).unwrap_or(0)
}

/// Splits a dump into its PTX sections. Returns `None` if no banner comes before the PTX.
fn sections(text: &str) -> Option<Vec<Section>> {
    let mut sections = None::<Vec<Section>>;
    let mut offset = 0;
    let mut arch = 0;
    let mut is_specific = false;
    let mut is_open = false;
    for (lines_before, whole) in text.split_inclusive('\n').enumerate() {
        let line = whole.trim();
        let bytes = offset..offset + whole.len();
        offset = bytes.end;
        if line.starts_with("Fatbin ") && line.ends_with(" code:") || line.starts_with("member ") && line.ends_with(':')
        {
            sections.get_or_insert_default();
            is_open = false;
        } else if is_open {
            sections.as_mut()?.last_mut()?.bytes.end = offset;
        } else if line.starts_with(".version") {
            sections.as_mut()?.push(Section { bytes, lines_before, arch, is_specific });
            is_open = true;
        } else if let Some(name) = line.strip_prefix("arch = ") {
            (arch, is_specific) = (compute_capability(name), name.trim_end().ends_with('a'));
        }
    }
    sections
}

impl<'a> Dump<'a> {
    pub(super) fn of(text: &'a str, gpu: &'static Gpu, limits: Limits) -> Result<Option<Self>, Error> {
        let Some(mut sections) = sections(text) else { return Ok(None) };
        if sections.is_empty() {
            return Err(Error::Launch(NO_PTX.into()));
        }
        // A GPU takes the highest architecture that is not above its compute capability.
        let wanted = gpu.capability();
        sections.sort_by_key(|section| (section.arch > wanted, section.arch.abs_diff(wanted), !section.is_specific));
        let mut names = String::from(".version 8.0");
        let mut sections_by_kernel = HashMap::new();
        for section in sections {
            let module = lanescope_isa::Module::parse_within(&text[section.bytes.clone()], limits);
            let module = module.map_err(|mut problem| {
                problem.line.0 += section.lines_before as u32;
                problem
            })?;
            for kernel in module.kernels() {
                sections_by_kernel.entry(kernel.name).or_insert_with_key(|name| {
                    names += &format!("\n.entry {name} {{}}");
                    section.clone()
                });
            }
        }
        Ok(Some(Self { text, names: Device::with_limits(gpu, Limits::HIGHEST).load(&names)?, sections_by_kernel }))
    }

    /// The text of the section that has a kernel, padded so that it keeps the line numbers that it has in the file.
    pub(super) fn section_with(&self, kernel: Option<&str>) -> Result<String, Error> {
        let section = &self.sections_by_kernel[&self.names.kernel(kernel)?.name];
        Ok("\n".repeat(section.lines_before) + &self.text[section.bytes.clone()])
    }
}
