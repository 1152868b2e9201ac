//! Fat binaries, in which `nvcc` packs a file's PTX and machine code. The layout is as CUDA 12 and 13 write it.
//!
//! | offset | the header | an entry's header |
//! | --- | --- | --- |
//! | 0 | u32 magic | u16 kind: 1 for PTX, 2 for machine code |
//! | 4 | u16 version, u16 size of the header | u32 size of the header |
//! | 8 | u64 size of the entries | u64 size of the contents, with padding |
//! | 16 | | u32 size of compressed contents |
//! | 28 | | u32 architecture |
//! | 40 | | u64 flags |
//! | 56 | | u64 size before compression |

use std::io::Read;

pub(crate) const HEADER_BYTES: u64 = 16;
pub(crate) const MAGIC: u64 = 0xba55_ed50;
const PTX: u64 = 1;
const MACHINE_CODE: u64 = 2;
const LZ4: u64 = 0x2000;
const ZSTD: u64 = 0x8000;
/// The entry is for a target such as `sm_90a`, which no other architecture runs.
const SPECIFIC: u64 = 0x10_0000;
/// A linker cannot make a larger section.
const MAX_BYTES: u64 = 1 << 32;
/// LZ4 cannot pack more bytes into one.
const MAX_LZ4_RATIO: u64 = 255;
const DAMAGED: &str = "its fat binary is damaged, or of a format that is not known";
const TOO_LARGE: &str = "its PTX is larger than the limit; `--max-ptx-size` raises it";

pub(crate) fn field(bytes: &[u8], offset: usize, width: usize) -> Option<u64> {
    Some(bytes.get(offset..offset + width)?.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte)))
}

/// The size of a whole fat binary, from its header.
pub(crate) fn size(header: &[u8]) -> Result<u64, &'static str> {
    let size = || field(header, 6, 2)?.checked_add(field(header, 8, 8)?);
    size().filter(|&size| field(header, 0, 4) == Some(MAGIC) && size <= MAX_BYTES).ok_or(DAMAGED)
}

struct Entry<'a> {
    header: &'a [u8],
    contents: &'a [u8],
}

fn entries(fatbin: &[u8]) -> Option<Vec<Entry<'_>>> {
    let mut rest = fatbin.get(field(fatbin, 6, 2)? as usize..)?;
    let mut entries = Vec::new();
    while !rest.is_empty() {
        let header = rest.split_off(..field(rest, 4, 4)? as usize)?;
        entries.push(Entry { header, contents: rest.split_off(..field(header, 8, 8)? as usize)? });
    }
    Some(entries)
}

impl Entry<'_> {
    fn is_specific(&self) -> bool {
        field(self.header, 40, 8).is_some_and(|flags| flags & SPECIFIC != 0)
    }

    /// The size of the contents as the header states it. No more than this is decompressed.
    fn size(&self) -> Option<u64> {
        let is_packed = field(self.header, 40, 8)? & (LZ4 | ZSTD) != 0;
        if is_packed { field(self.header, 56, 8) } else { Some(self.contents.len() as u64) }
    }

    fn unpacked(&self) -> Option<Vec<u8>> {
        let flags = field(self.header, 40, 8)?;
        let size = self.size()?;
        let packed = self.contents.get(..field(self.header, 16, 4)? as usize);
        let mut bytes = Vec::new();
        match flags & (LZ4 | ZSTD) {
            0 => bytes.extend(self.contents),
            LZ4 if size > MAX_LZ4_RATIO * packed?.len() as u64 => return None,
            LZ4 => bytes = lz4_flex::block::decompress(packed?, size as usize).ok()?,
            _ => _ = ruzstd::decoding::StreamingDecoder::new(packed?).ok()?.take(size).read_to_end(&mut bytes).ok()?,
        }
        Some(bytes)
    }
}

/// The PTX of the code that a card would run.
#[derive(Debug, PartialEq)]
pub(crate) struct Image {
    pub(crate) ptx: String,
    /// The architecture that the PTX targets, such as 80.
    pub(crate) target: u64,
    /// The architecture of the machine code that the card would run, if there is any.
    pub(crate) binary: Option<u64>,
}

/// What a fat binary has for one GPU.
#[derive(Debug, PartialEq)]
pub(crate) enum Contents {
    Ptx(Image),
    /// A cubin, for which the fat binary has no PTX.
    MachineCode(Vec<u8>),
    /// Only code for other GPUs.
    Nothing,
}

/// A card takes the newest machine code of its major version that is not newer than itself, or else the newest such
/// PTX.
pub(crate) fn contents(fatbin: &[u8], arch: u64, max_bytes: u64) -> Result<Contents, &'static str> {
    let entries = entries(fatbin).filter(|entries| !entries.is_empty()).ok_or(DAMAGED)?;
    let of_kind = |kind| {
        let matching = entries.iter().filter(move |entry| field(entry.header, 0, 2) == Some(kind));
        let versioned = matching.filter_map(|entry| Some((field(entry.header, 28, 4)?, entry)));
        versioned.filter(|&(version, entry)| version >= arch || !entry.is_specific())
    };
    let binary = of_kind(MACHINE_CODE)
        .map(|(version, _)| version)
        .filter(|&version| version <= arch && version / 10 == arch / 10)
        .max();
    let newest = |most| {
        of_kind(PTX)
            .filter(|&(version, _)| version <= most)
            .max_by_key(|&(version, entry)| (version, entry.is_specific()))
    };
    let unpack = |entry: &Entry| match entry.size() {
        Some(bytes) if bytes > max_bytes => Err(TOO_LARGE),
        _ => entry.unpacked().ok_or(DAMAGED),
    };
    if let Some((target, entry)) = binary.and_then(newest).or_else(|| newest(arch)) {
        let ptx = String::from_utf8_lossy(&unpack(entry)?).trim_end_matches('\0').into();
        return Ok(Contents::Ptx(Image { ptx, target, binary }));
    }
    if binary.is_none() && of_kind(PTX).next().is_some() {
        return Ok(Contents::Nothing);
    }
    let cubin = of_kind(MACHINE_CODE).filter(|&(version, _)| version <= arch).max_by_key(|&(version, _)| version);
    Ok(Contents::MachineCode(cubin.and_then(|(_, entry)| unpack(entry).ok()).unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(kind: u8, arch: u8, flags: u64, text: &str) -> Vec<u8> {
        let mut contents = match flags {
            LZ4 => lz4_flex::block::compress(text.as_bytes()),
            ZSTD => ruzstd::encoding::compress_to_vec(text.as_bytes(), ruzstd::encoding::CompressionLevel::Fastest),
            _ => text.into(),
        };
        let packed = contents.len() as u64;
        let arch = u64::from(arch) << 32;
        contents.resize(contents.len().next_multiple_of(8), 0);
        let header = [u64::from(kind) | 64 << 32, contents.len() as u64, packed, arch, 0, flags, 0, text.len() as u64];
        [header.map(u64::to_le_bytes).as_flattened(), &contents].concat()
    }

    fn fatbin(entries: &[Vec<u8>]) -> Vec<u8> {
        let header = [MAGIC | 1 << 32 | HEADER_BYTES << 48, entries.concat().len() as u64];
        [header.map(u64::to_le_bytes).as_flattened(), &entries.concat()].concat()
    }

    fn ptx(fatbin: &[u8], arch: u64, max_bytes: u64) -> Result<(String, u64), String> {
        let Contents::Ptx(image) = contents(fatbin, arch, max_bytes)? else { return Err("no PTX".into()) };
        Ok((image.ptx, image.target))
    }

    #[test]
    fn the_ptx_is_the_one_that_the_card_would_run() {
        let all = fatbin(&[
            entry(2, 89, 0, "code"),
            entry(1, 75, 0, "75"),
            entry(1, 80, LZ4, "80"),
            entry(1, 89, ZSTD, "89"),
            entry(1, 90, 0, "90"),
        ]);
        assert_eq!(size(&all), Ok(all.len() as u64));
        assert_eq!([80, 89, 90].map(|arch| ptx(&all, arch, MAX_BYTES).unwrap().0), ["80", "89", "90"]);
        assert_eq!(contents(&fatbin(&[entry(1, 90, 0, "90")]), 80, MAX_BYTES), Ok(Contents::Nothing));
        let specific = fatbin(&[entry(1, 90, SPECIFIC, "90a"), entry(1, 90, 0, "90")]);
        assert_eq!([90, 100].map(|arch| ptx(&specific, arch, MAX_BYTES).unwrap().0), ["90a", "90"]);
        let older = fatbin(&[entry(2, 80, 0, "code"), entry(1, 80, 0, "80"), entry(1, 86, 0, "86")]);
        assert_eq!([89, 90].map(|arch| ptx(&older, arch, MAX_BYTES).unwrap().1), [80, 86]);
        let bare = fatbin(&[entry(2, 90, ZSTD, "code")]);
        assert_eq!(contents(&bare, 90, MAX_BYTES), Ok(Contents::MachineCode(b"code".into())));
    }

    #[test]
    fn no_more_than_the_limit_is_unpacked() {
        for flags in [0, LZ4, ZSTD] {
            let whole = fatbin(&[entry(1, 80, flags, &" ".repeat(1 << 20))]);
            assert_eq!(ptx(&whole, 90, 1 << 20).map(|(text, _)| text.len()), Ok(1 << 20));
            assert_eq!(ptx(&whole, 90, (1 << 20) - 1), Err(TOO_LARGE.into()));
        }
    }

    #[test]
    fn damage_is_refused_or_harmless() {
        for flags in [0, LZ4, ZSTD] {
            let whole = fatbin(&[entry(1, 80, flags, &".version 8.0\n".repeat(9))]);
            assert!((0..whole.len()).all(|end| ptx(&whole[..end], 90, MAX_BYTES).is_err()));
            for (at, byte) in (0..whole.len()).flat_map(|at| [0, 0x20, 0xff].map(|byte| (at, byte))) {
                let damaged = [&whole[..at], &[byte], &whole[at + 1..]].concat();
                assert!(ptx(&damaged, 90, MAX_BYTES).map_or(true, |(text, _)| text.len() < 1 << 20));
            }
        }
    }
}
