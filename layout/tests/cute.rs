//! The calculator against what CuTe itself prints.

use lanescope_layout::atom::MmaAtom;
use lanescope_layout::calc::{Calculator, Value};
use lanescope_layout::{Layout, Operand, TiledMma};

fn value(text: &str) -> Value {
    Calculator::default().evaluate(text).result.unwrap_or_else(|refusal| panic!("{text}: {refusal}"))
}

fn assert_answers(cases: &str) {
    for line in cases.lines() {
        let case: serde_json::Value = serde_json::from_str(line).unwrap();
        let answer = Calculator::default().evaluate(case["expr"].as_str().unwrap()).result;
        assert_eq!(answer.as_ref().ok().map(Value::to_string).as_deref(), case["want"].as_str(), "{line}: {answer:?}");
        // What is printed can be pasted.
        if let Some(want) = case["want"].as_str().filter(|want| !want.starts_with("Sw<0")) {
            assert_eq!(value(want).to_string(), want);
        }
    }
}

#[test]
fn the_reference_expressions() {
    assert_answers(include_str!("data/reference.jsonl"));
}

#[test]
fn random_expressions() {
    assert_answers(include_str!("data/generated.jsonl"));
}

#[test]
fn random_expressions_in_cpp() {
    for line in include_str!("data/sources.jsonl").lines().chain(include_str!("data/blackwell.jsonl").lines()) {
        let case: serde_json::Value = serde_json::from_str(line).unwrap();
        let text = format!("#define CUTE_SM90_EXTENDED_MMA_SHAPES_ENABLED\n{}", case["expr"].as_str().unwrap());
        let answer = Calculator::default().evaluate(&text).result;
        assert_eq!(answer.as_ref().ok().map(Value::to_string).as_deref(), case["want"].as_str(), "{line}: {answer:?}");
    }
}

fn printed() -> Vec<&'static str> {
    include_str!("data/printed.txt").split("----").map(str::trim).collect()
}

#[test]
fn what_cute_prints_can_be_pasted() {
    let mma = "make_tiled_mma(SM80_16x8x16_F32F16F16F32_TN, (2,2):(1,2), <32,(2,16):(16,1),_>)";
    let ldmatrix = "Copy_Atom(SM75_U16x4_LDSM_T, f16)";
    let copy = &format!("make_tiled_copy_B({ldmatrix}, {mma})");
    let meanings = [
        mma,
        mma,
        "SM80_8x8x4_F64F64F64F64_TN",
        ldmatrix,
        copy,
        copy,
        "make_tiled_copy(Copy_Atom(UniversalCopy<u128>, f16), (16,8):(8,1), (1,8):(0,1))",
        "Copy_Atom(DefaultCopy, f32)",
        "smem_ptr[16b](0x400) o composition(Sw<3,3,3>, (64,64):(64,1))",
        "local_tile(smem_ptr[16b](0x400) o Sw<3,3,3> o 0 o (64,64):(64,1), (2,64), (3,0))",
        "recast(gmem_ptr[64b](0x7f00) o (8,2):(2,1), f32)",
        "ptr[32b](0x0) o 4:1",
        "slice(ArithTuple((0,0),0) o ((4,1),8,25,8):((1@0@0,1@1@0),1@1,4@0@0,8@1), (_,_,1,2))",
        "Sw<3,3,3> o 0 o (8,64):(64,1)",
        "smem_ptr[16b](0x400) o Sw<3,3,3> o 64 o (8,64):(64,1)",
        "counting_iter(5) o make_layout(4, -1)",
        "<_, 2:1, 4>",
    ];
    for (printed, meaning) in printed().into_iter().zip(meanings) {
        assert_eq!(value(printed).to_string(), value(meaning).to_string(), "{printed}");
    }
}

#[test]
fn a_pasted_mma_need_not_be_in_the_table() {
    let [.., volta, want, _] = printed()[..] else { unreachable!() };
    assert_eq!(value(&format!("get_layoutC_TV({volta})")).to_string(), want.replace('_', ""));
}

#[test]
fn pasted_run_time_bits_stay_run_time() {
    let row = |offset| value(&format!("coalesce(slice(Sw<3,3,3> o {offset} o (8,64):(64,1), (0,_)))")).to_string();
    assert_eq!(row("_0"), "64:1");
    assert_eq!(row("M_0|(0&448)=0"), "(8,2,2,2):(1,8,16,32)");
}

#[test]
fn cpp_spellings_are_understood() {
    let atom = "composition(Swizzle<3,3,3>{}, Layout<Shape<_8,Int<64>>, Stride<_64,_1>>{})";
    assert_eq!(value(&format!("upcast<8>({atom})")).to_string(), "Sw<3,0,3> o 0 o (8,8):(8,1)");
    assert_eq!(value("size<1>(cute::Layout<cute::tuple<cute::C<2>, cute::C<6>>>)").as_int(), Some(6));
    assert_eq!(value("crd2idx(Sw<3,3,3>o0o(8,64):(64,1),( _ 1 , 0 ))").as_int(), Some(72));
    assert_eq!(value("slice((1,_), (3,4):(6,1))").to_string(), "(4):(1)");
}

#[test]
fn only_the_calculator_has_the_faulty_table() {
    assert_eq!(MmaAtom::names().count(), 81);
    let mut overridden = 0;
    for name in MmaAtom::names() {
        let mma = TiledMma::new(&MmaAtom::named(&name).unwrap(), &Layout::column_major(1).unwrap(), ..).unwrap();
        for operand in [Operand::A, Operand::B, Operand::C] {
            let hardware = mma.layout_tv(operand).unwrap();
            let mut offsets = hardware.offsets().unwrap();
            offsets.sort_unstable();
            assert!(offsets.into_iter().eq(0..mma.operand_tile(operand).iter().product()), "{name}");

            let answer = Calculator::default().evaluate(&format!("get_layout{operand:?}_TV(make_tiled_mma({name}))"));
            let differs = answer.result.unwrap().to_string() != hardware.to_string();
            let does_not_compile = name.contains("16x8x128") && operand == Operand::A;
            assert_eq!(answer.warnings.len(), usize::from(differs || does_not_compile), "{name}, {operand:?}");
            overridden += usize::from(differs);
        }
    }
    assert_eq!(overridden, 8);
}
