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
    /// Empty kernels with the names of all sections, so that one is chosen as in any module.
    pub names: Module,
    /// The best section for each kernel.
    homes: HashMap<String, Section>,
}

#[derive(Clone)]
struct Section {
    bytes: Range<usize>,
    lines_before: usize,
    arch: u32,
}

/// The 90 of `sm_90a`.
fn number(arch: &str) -> u32 {
    arch.split(|c: char| !c.is_ascii_digit()).find_map(|digits| digits.parse().ok()).unwrap_or(0)
}

/// `None` if no banner comes before the PTX.
fn sections(text: &str) -> Option<Vec<Section>> {
    let (mut sections, mut offset, mut arch, mut is_open) = (None::<Vec<Section>>, 0, 0, false);
    for (lines_before, whole) in text.split_inclusive('\n').enumerate() {
        let (line, bytes) = (whole.trim(), offset..offset + whole.len());
        offset = bytes.end;
        if line.starts_with("Fatbin ") && line.ends_with(" code:") || line.starts_with("member ") && line.ends_with(':')
        {
            (_, is_open) = (sections.get_or_insert_default(), false);
        } else if is_open {
            sections.as_mut()?.last_mut()?.bytes.end = offset;
        } else if line.starts_with(".version") {
            sections.as_mut()?.push(Section { bytes, lines_before, arch });
            is_open = true;
        } else if let Some(name) = line.strip_prefix("arch = ") {
            arch = number(name);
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
        // A card takes the highest that is not above its own.
        let wanted = number(gpu.arch);
        sections.sort_by_key(|it| (it.arch > wanted, it.arch.abs_diff(wanted)));
        let (mut names, mut homes) = (String::from(".version 8.0"), HashMap::new());
        for section in sections {
            let module = lanescope_isa::Module::parse_within(&text[section.bytes.clone()], limits);
            let module = module.map_err(|mut problem| {
                problem.line.0 += section.lines_before as u32;
                problem
            })?;
            for kernel in module.kernels() {
                homes.entry(kernel.name).or_insert_with_key(|name| {
                    names += &format!("\n.entry {name} {{}}");
                    section.clone()
                });
            }
        }
        Ok(Some(Self { text, names: Device::with_limits(gpu, Limits::HIGHEST).load(&names)?, homes }))
    }

    /// The section that has a kernel, on the lines that it has in the file.
    pub(super) fn section_with(&self, kernel: Option<&str>) -> Result<String, Error> {
        let section = &self.homes[&self.names.kernel(kernel)?.name];
        Ok("\n".repeat(section.lines_before) + &self.text[section.bytes.clone()])
    }
}
