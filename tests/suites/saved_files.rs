//! Files as people save them give the results of clean ones, and what is not PTX is called by its name.

mod common;

use std::fs;

use common::{Finished, lanescope, lanescope_reading, root};
use tempfile::TempDir;

/// Thread 1 writes past the buffer, on line 9.
const PTX: &str = "\
.version 9.0
.target sm_80
.address_size 64
.visible .entry stray(.param .u64 out)
{
    .reg .b32 %r; .reg .b64 %a;
    ld.param.u64 %a, [out]; mov.u32 %r, %tid.x; mad.wide.u32 %a, %r, 4, %a;
    .loc 1 3 5
    st.global.u32 [%a], %r;
}
.file 1 \"/gone/gr\\303\\266\\303\\237e \\346\\240\\270.cu\"
";
const SOURCE: &str = "// Größe\n__global__ void stray(int *out) {\n    out[threadIdx.x] = threadIdx.x; // 核\n}\n";
const LAUNCH: &str = "\
ptx = \"größe 核.ptx\" # Größe
grid = 1
block = 2
args = [\"out\"]
[buffers]
out = { dtype = \"u32\", shape = [1] }
";

fn project(ptx: impl AsRef<[u8]>, source: impl AsRef<[u8]>, launch: impl AsRef<[u8]>) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, bytes) in [("größe 核.ptx", ptx.as_ref()), ("größe 核.cu", source.as_ref()), ("l.toml", launch.as_ref())]
    {
        fs::write(folder.path().join(name), bytes).unwrap();
    }
    folder
}

fn run(ptx: impl AsRef<[u8]>, launch: &str, flags: &[&str]) -> Finished {
    lanescope(project(ptx, SOURCE, launch).path(), &[&["run", "l.toml"], flags].concat())
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect()
}

/// A section's banner, as `cuobjdump` 12.8 prints it: 10 lines.
fn banner(kind: &str, arch: &str) -> String {
    format!(
        "\nFatbin {kind} code:\n================\narch = {arch}\ncode version = [9,0]\nhost = linux\n\
         compile_size = 64bit\ncompressed\nidentifier = k.cu\nptxasOptions =  --generate-line-info \n"
    )
}

#[test]
fn every_encoding_gives_the_same_text_report_and_page() {
    let results = |save: &dyn Fn(&str) -> Vec<u8>| {
        let folder = project(save(PTX), save(SOURCE), save(LAUNCH));
        let Finished { status, text } =
            lanescope(folder.path(), &["run", "l.toml", "--json", "r.json", "--html", "r.html"]);
        (status, text, ["r.json", "r.html"].map(|name| fs::read(folder.path().join(name)).unwrap()))
    };
    let clean = results(&|text| text.into());
    assert!(
        clean.0 == 1 && clean.1.contains("größe 核.cu:3") && clean.1.contains("= threadIdx.x; // 核"),
        "{}",
        clean.1
    );
    let crlf = |text: &str| text.replace('\n', "\r\n");
    assert!(clean == results(&|text| crlf(text).into()));
    assert!(clean == results(&|text| format!("\u{feff}{}", crlf(text)).into()));
    assert!(clean == results(&|text| utf16(&crlf(text), u16::to_le_bytes)));
    assert!(clean == results(&|text| utf16(text, u16::to_be_bytes)));
    assert!(clean == results(&|text| text.trim_end().into()));
}

#[test]
fn a_trailing_nul_and_comments_in_other_encodings_are_harmless() {
    let clean = run(PTX, LAUNCH, &[]).text;
    for ptx in [[PTX.as_bytes(), b"\0"], [PTX.as_bytes(), b"\0\n"], [b"/* gr\xf6\xdfe */", PTX.as_bytes()]] {
        assert_eq!(run(ptx.concat(), LAUNCH, &[]).text, clean);
    }
}

#[test]
fn an_expression_may_be_utf_16() {
    let input = utf16("size((2,3):(1,2))\r\n", u16::to_le_bytes);
    assert_eq!(lanescope_reading(root(), &["layout", "-"], &input).text, "6\n");
}

#[test]
fn the_section_of_a_dump_is_chosen_by_kernel_and_architecture_and_keeps_its_lines() {
    let line = |dump: &str, launch: &str, flags: &[&str]| {
        let folder = project(utf16(&dump.replace('\n', "\r\n"), u16::to_le_bytes), SOURCE, launch);
        let results = common::run(folder.path().join("l.toml"), flags);
        results.report["findings"][0]["locations"][0]["ptx_line"].as_u64().unwrap()
    };
    let section = |arch: &str, name: &str| banner("ptx", arch) + &PTX.replace("stray", name);
    assert_eq!(line(&(banner("elf", "sm_80") + &section("sm_80", "stray") + &banner("elf", "sm_90")), LAUNCH, &[]), 29);
    let archs = ["sm_90a", "sm_80", "sm_89"].map(|arch| section(arch, "stray")).concat();
    assert_eq!((line(&archs, LAUNCH, &[]), line(&archs, LAUNCH, &["--arch", "sm_80"])), (19, 40));
    assert_eq!(line(&archs, LAUNCH, &["--arch", "sm_89"]), 61);
    assert_eq!(line(&["sm_90", "sm_90a"].map(|arch| section(arch, "stray")).concat(), LAUNCH, &[]), 40);

    let library = format!("member l.a:a.o:\n{}member l.a:b.o:\n{}", section("sm_80", "a"), section("sm_80", "_Z1bPi"));
    assert_eq!(["a", "b"].map(|name| line(&library, &format!("kernel = '{name}'\n{LAUNCH}"), &[])), [20, 42]);
    let Finished { status, text } = run(&library, LAUNCH, &[]);
    assert!(status == 2 && text.contains("`a`") && text.contains("`b"), "{text}");
    let Finished { text, .. } = lanescope(project(&library, "", "").path(), &["init", "größe 核.ptx"]);
    assert!(text.contains("kernel = \"a\"\n# or     \"b\""), "{text}");

    assert!(run(archs.replace(".address_size", ".adress"), LAUNCH, &[]).text.contains("größe 核.ptx:13"));
    assert!(run(banner("elf", "sm_80"), LAUNCH, &[]).text.contains("has no PTX"));
}

#[test]
fn what_is_not_ptx_is_explained() {
    let elf = |kind: u8, machine: u8| [&b"\x7fELF\x02\x01\x01"[..], &[0; 9], &[kind, 0, machine, 0], &[0; 44]].concat();
    let file = |path: &str| fs::read(root().join(path)).unwrap();
    let others = [
        elf(2, 190),
        elf(1, 62),
        elf(3, 62),
        file("tests/fuzz/seeds/size.fatbin"),
        b"!<arch>\n".into(),
        b"\x1f\x8b\x08".into(),
        file("scenarios/examples/gemm/kernel.cu"),
        file("tests/data/fragments/src/kernels.py"),
        b"module {\n  tt.func public @add() {\n".into(),
        b"target triple = \"nvptx64-nvidia-cuda\"\n".into(),
        (banner("elf", "sm_80") + "\n\tcode for sm_80\n").into(),
        b"\t.headerflags\t@\"EF_CUDA_SM80\"\n".into(),
        utf16(PTX, u16::to_le_bytes)[2..].into(),
        LAUNCH.into(),
        b"// nothing\n".into(),
    ];
    let explain = |bytes: &Vec<u8>| {
        let Finished { status, text } = run(bytes, LAUNCH, &[]);
        assert_eq!((status, &text), (2, &lanescope(project(bytes, "", "").path(), &["init", "größe 核.ptx"]).text));
        text
    };
    let as_launch = lanescope(project("", "", elf(2, 190)).path(), &["run", "l.toml"]).text;
    insta::assert_snapshot!(others.iter().map(explain).collect::<String>() + &as_launch);
}
