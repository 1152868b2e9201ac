//! Triton's layouts against what Triton itself makes of them.

use lanescope_layout::calc::{Calculator, Value};
use lanescope_layout::picture::Options;

fn evaluate(text: &str) -> Result<Value, String> {
    Calculator::default().evaluate(text).result.map_err(|refusal| refusal.to_string())
}

fn cases(key: &str) -> impl Iterator<Item = serde_json::Value> {
    let all = include_str!("data/triton.jsonl").lines().map(|line| serde_json::from_str(line).unwrap());
    all.filter(move |case: &serde_json::Value| case.get(key).is_some())
}

#[test]
fn each_encoding_is_the_linear_layout_that_triton_makes_of_it() {
    assert!(cases("want").count() > 200);
    for case in cases("want") {
        let (text, want) = (case["type"].as_str().unwrap(), case["want"].as_str().unwrap());
        assert_eq!(evaluate(text).unwrap().to_string(), want, "{text}");
        assert_eq!(evaluate(want).unwrap().to_string(), want);
        let in_cute = evaluate(&format!("to_cute({text})")).unwrap();
        if in_cute.as_layout().unwrap().inner().size() < 1 << 14 {
            assert_eq!(evaluate(&format!("equivalent({text}, {in_cute})")).unwrap().as_verdict(), Some(true), "{text}");
        }
    }
}

/// Triton's count is no guide below 4 bytes a lane, where it misses conflicts that the hardware has.
#[test]
fn stores_of_whole_words_conflict_as_triton_says() {
    let mut compared = 0;
    for case in cases("excess") {
        let [tensor, shared] = ["type", "shared"].map(|key| evaluate(case[key].as_str().unwrap()).unwrap());
        let store = tensor.on_shared(&shared).unwrap().remove(0);
        let cost = store.cost.unwrap();
        if store.access_bits >= 32 {
            assert_eq!(cost.wavefronts, cost.ideal * (1 + case["excess"].as_u64().unwrap()), "{case}");
            compared += 1;
        }
    }
    assert!(compared > 30);
}

#[test]
fn a_pasted_module_is_compared_with_cute() {
    let source = include_str!("data/pasted/module.ttgir");
    let checks: Vec<_> = source.lines().filter_map(|line| line.split_once("check: ")?.1.split_once(" -> ")).collect();
    assert!(checks.len() > 5);
    for (question, want) in checks {
        assert_eq!(evaluate(&format!("{source}\n{question}")).unwrap().to_string(), want.trim_end());
    }
}

#[test]
fn ldmatrix_costs_the_same_from_triton_as_from_cute() {
    let operand = "tensor<16x64xf16, #ttg.dot_op<{opIdx = 0, kWidth = 2, parent = #ttg.nvidia_mma<{versionMajor = 2,
        versionMinor = 0, warpsPerCTA = [1, 1], instrShape = [16, 8]}>}>>";
    for (op, layout) in [
        ("U32x4_LDSM_N", "(16,64):(64,1)"),
        ("U32x4_LDSM_N", "(16,64):(96,1)"),
        ("U32x4_LDSM_N", "Sw<2,3,3> o 0 o (16,64):(64,1)"),
        ("U16x8_LDSM_T", "(16,64):(1,32)"),
    ] {
        let copy =
            format!("make_tiled_copy_A(Copy_Atom(SM75_{op}, f16), make_tiled_mma(SM80_16x8x16_F32F16F16F32_TN))");
        let [from_triton, from_cute] = [operand, &copy].map(|text| {
            let cost =
                evaluate(text).unwrap().on_shared(&evaluate(layout).unwrap()).unwrap().pop().unwrap().cost.unwrap();
            (cost.requests, cost.wavefronts, cost.ideal)
        });
        assert_eq!(from_triton, from_cute, "{layout}");
    }
}

#[test]
fn bases_that_cute_cannot_express_are_still_drawn() {
    let tensor =
        "tensor<4x8xf32, #ttg.linear<{register = [], lane = [[1, 1], [2, 1], [0, 1], [0, 2], [0, 4]], warp = []}>>";
    assert!(evaluate(&format!("to_cute({tensor})")).unwrap_err().contains("no layout of CuTe"));
    assert!(evaluate(tensor).unwrap().picture(&Options::default()).unwrap().contains(">T31<"));
}

#[test]
fn what_is_not_implemented_is_refused_by_name() {
    let blocked = "sizePerThread = [1], threadsPerWarp = [32], warpsPerCTA = [4], order = [0]";
    for (text, reason) in [
        (format!("#ttg.blocked<{{{blocked}, CGALayout = [[1]]}}>"), "several blocks"),
        (format!("#ttg.amd_mfma<{{{blocked}}}>"), "`amd_mfma` is not implemented"),
        (format!("tensor<96xf32, #ttg.blocked<{{{blocked}}}>>"), "power of two"),
        (format!("tensor<8x8xf32, #ttg.blocked<{{{blocked}}}>>"), "no valid encoding"),
        (
            "#ttg.nvmma_shared<{swizzlingByteWidth = 128, transposed = false, elementBitWidth = 8, fp4Padded = true}>"
                .into(),
            "`fp4Padded`",
        ),
    ] {
        assert!(evaluate(&text).unwrap_err().contains(reason), "{text}");
    }
}
