//! The C++ names of kernels: demangling them, shortening them, and finding a kernel by one.

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};
use lanescope_isa::Kernel;

/// CUTLASS nests templates deeper than the demangler allows by default.
const MAX_DEPTH: u32 = 256;
/// Substitutions can make a name grow exponentially.
const MAX_BYTES: usize = 1 << 20;

/// A string that refuses to grow beyond [`MAX_BYTES`].
struct BoundedString(String);

impl std::fmt::Write for BoundedString {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.0.push_str(text);
        if self.0.len() > MAX_BYTES { Err(std::fmt::Error) } else { Ok(()) }
    }
}

fn demangle(name: &str, options: DemangleOptions) -> String {
    let symbol = Symbol::new_with_options(name, &ParseOptions::default().recursion_limit(MAX_DEPTH)).ok();
    let mut text = BoundedString(String::new());
    let options = options.no_return_type().recursion_limit(MAX_DEPTH);
    let symbol = symbol.filter(|_| name.starts_with("_Z"));
    symbol.and_then(|symbol| symbol.structured_demangle(&mut text, &options).ok()).map_or(name.into(), |()| text.0)
}

/// `gemm<128>` for `_Z4gemmILi128EEvPf`. A name that is not mangled stays as it is.
pub fn demangled(name: &str) -> String {
    demangle(name, DemangleOptions::new().no_params())
}

/// A name without white space, and without the casts and the return type by which demanglers differ.
fn normalized(name: &str) -> String {
    let name = ["(int)", "(unsigned int)", "(long)", "(unsigned long)"]
        .iter()
        .fold(name.to_owned(), |name, cast| name.replace(cast, ""));
    name.strip_prefix("void ").unwrap_or(&name).split_whitespace().collect()
}

/// The ways to name a kernel, from the most exact to the least.
fn spellings(name: &str) -> [String; 4] {
    let plain = demangled(name);
    let bare = plain.split('<').next().unwrap_or(&plain);
    [&demangle(name, DemangleOptions::new()), &plain, bare, bare.rsplit("::").next().unwrap_or(bare)].map(normalized)
}

/// Whether `name` is one of the spellings of the mangled name `kernel`.
pub fn is_called(kernel: &str, name: &str) -> bool {
    kernel == name || spellings(kernel).contains(&normalized(name))
}

/// A kernel's name within a line of text. The names of templates can run to thousands of characters, and may differ only
/// in the middle, so a name that is cut keeps both of its ends and gets a hash of the whole.
pub fn short_name(name: &str) -> String {
    const HEAD: usize = 40;
    const TAIL: usize = 20;
    let plain: Vec<char> = demangled(name).chars().collect();
    if plain.len() <= HEAD + TAIL + 10 {
        return plain.into_iter().collect();
    }
    // FNV-1a, which is the same on every host.
    let hash = name.bytes().fold(0x811c_9dc5u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x100_0193));
    format!("{}…{} #{hash:08x}", String::from_iter(&plain[..HEAD]), String::from_iter(&plain[plain.len() - TAIL..]))
}

/// The kernel that `name` means, or without a name the only kernel. The most exact spelling that matches decides.
pub(crate) fn choose(mut kernels: Vec<Kernel>, name: Option<&str>) -> Result<Kernel, String> {
    if let Some(exact) = kernels.iter().position(|kernel| name.map_or(kernels.len() == 1, |name| kernel.name == name)) {
        return Ok(kernels.swap_remove(exact));
    }
    let list = |kernels: &[Kernel]| {
        kernels
            .iter()
            .map(|kernel| format!("`{}`", demangle(&kernel.name, DemangleOptions::new())))
            .collect::<Vec<_>>()
            .join(", ")
    };
    let name = match name {
        _ if kernels.is_empty() => return Err("the PTX has no kernel (`.entry`)".into()),
        None => return Err(format!("the PTX has several kernels, so name one of them: {}", list(&kernels))),
        Some(name) => name,
    };
    let wanted = normalized(name);
    let spelled: Vec<_> = kernels.iter().map(|kernel| spellings(&kernel.name)).collect();
    let matching = |spelling: usize| {
        kernels
            .iter()
            .zip(&spelled)
            .filter(|(_, spellings)| spellings[spelling] == wanted)
            .map(|(kernel, _)| kernel.clone())
            .collect::<Vec<_>>()
    };
    match (0..4).map(matching).find(|matches| !matches.is_empty()).as_deref() {
        Some([only]) => Ok(only.clone()),
        Some(several) => Err(format!("several kernels are called `{name}`, so name one of them: {}", list(several))),
        None => Err(format!("the PTX has no kernel `{name}`; it has {}", list(&kernels))),
    }
}
