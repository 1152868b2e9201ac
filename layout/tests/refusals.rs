//! Bad input gets an error that names the cause, and no input panics.

use lanescope_layout::calc::{Calculator, FUNCTIONS};
use lanescope_layout::picture::Options;
use lanescope_layout::*;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

fn refusal(text: &str) -> String {
    Calculator::default().evaluate(text).result.expect_err(text).to_string()
}

#[test]
fn a_refusal_names_the_mode_and_the_condition() {
    for (text, parts) in [
        ("composition((4,6):(1,8), 3:6)", &["3:6", "mode 4:1", "step of 6", "no multiple"][..]),
        ("composition(((4,3),8):((1,5),16), <6:1,2:1>)", &["in mode 0", "mode 4:1", "4 elements", "6 wanted"]),
        ("complement((4,4):(1,2), 32)", &["mode 4:2", "within the 4 offsets"]),
        ("left_inverse((2,2):(2,3))", &["mode 2:3", "multiple of 2"]),
        ("upcast((4,6):(1,6), 4)", &["mode 6:6", "by 4"]),
        ("downcast((4,8):(2,8), 2)", &["no mode of stride 1"]),
        ("tile_to_shape((8,64):(64,1), (64,96))", &["in mode 1", "64 elements", "96"]),
        ("zipped_divide((4,4):(1,4), <_,2>)", &["mode 4:1", "undivided"]),
        ("slice((2,(3,4)):(1,(2,6)), (_,(1,1,_)))", &["(1,1,_)", "shape (3,4)"]),
        ("Copy_Atom(SM75_U16x8_LDSM_T, f32)", &["split elements of 32 bits"]),
        ("Copy_Atom(SM80_CP_ASYNC_CACHEGLOBAL<u64>, f16)", &["cp.async.cg 16"]),
        ("logical_devide(8:1, 2)", &["did you mean `logical_divide`"]),
        ("composition(8:1)", &["too few arguments", "composition(A, T, [B])"]),
        ("blocked_product(8:1, 4)", &["argument 2 (B)", "an integer"]),
        ("(4,2):(1)", &["nested differently"]),
        ("(4,0):(1,4)", &["extent 0"]),
        ("Sw<3,0,2> o 0 o 8:1", &["overlap"]),
    ] {
        let message = refusal(text);
        assert!(parts.iter().all(|part| message.contains(part)), "{text}: {message}");
    }
}

#[test]
fn overflow_and_absurd_sizes_are_refused() {
    let deep = format!("{}1{}:1", "(".repeat(99_999), ")".repeat(99_999));
    let doubled = |step: &str| format!("a = 1:0; {}", step.repeat(200));
    for text in [
        "99999999999999999999",
        "(4294967296,4294967296):(1,1)",
        "crd2idx(4:4611686018427387904, 3)",
        "cosize((3,3):(4611686018427387904,1))",
        "composition(2:4294967296, 2:4294967296)",
        "logical_product(4294967296:1, 4294967296:1)",
        "downcast(4611686018427387904:1, 4)",
        "Sw<30,30,30>",
        &deep,
        &"size(".repeat(99_999),
        &doubled("a = make_layout(a, a);"),
        &doubled("a = make_layout(a);"),
        &doubled("a = (a, a);"),
        &doubled("a = (a);"),
    ] {
        let refusal = Calculator::default().evaluate(text).result.unwrap_err();
        assert!(matches!(refusal.error, Error::TooLarge(_)), "{refusal}");
    }
    let deep = (0..1000).fold(IntTuple::Int(1), |inner, _| (inner,).into());
    let tiler = (0..1000).fold(Tiler::Int(1), |inner, _| (inner,).into());
    for result in
        [Layout::column_major(&deep), Layout::new(&deep, &deep), logical_divide(&Layout::new(4, 1).unwrap(), tiler)]
    {
        assert!(matches!(result, Err(Error::TooLarge(_))));
    }
}

#[test]
fn an_atom_whose_shape_was_set_to_zero_is_not_tiled() {
    let mut atom = atom::MmaAtom::named("SM80_16x8x16_F32F16F16F32_TN").unwrap();
    atom.shape.m = 0;
    let (mma, _) = explain(|| TiledMma::new(&atom, &Layout::column_major(1)?, ..));
    assert!(mma.unwrap_err().to_string().contains("m0n8k16"));
}

#[test]
fn parsing_a_type_takes_no_calls() {
    for text in ["", "4", "(4,2):1", "(4,2:(1,4)", "4:1 x", "coalesce(4:1)", "Sw<3,3,3> o 0 o 8:1", "4:1;"] {
        assert!(text.parse::<Layout>().is_err(), "{text}");
    }
}

#[test]
fn a_tensor_stays_within_its_storage() {
    let words = [0u32; 8];
    let tensor = Tensor::new(&words[..], 1, Layout::new((4, 2), (1, 4)).unwrap());
    assert!(tensor.get((2, 1)).is_ok() && tensor.get((3, 1)).is_err() && tensor.get((-2, 0)).is_err());
    assert!(tensor.recast::<[u32; 2]>().unwrap_err().to_string().contains("starts at element 1"));
    let backwards = Tensor::new(&[1u8, 2, 3, 4][..], 3, Layout::new(4, -1).unwrap()).recast::<[u8; 2]>().unwrap();
    assert_eq!([backwards.get(0), backwards.get(1)], [Ok(&[3, 4]), Ok(&[1, 2])]);
}

/// Evaluates `text`, prints the value, and with `draws` also draws it. It returns whether there was a value.
fn exercise(calculator: &mut Calculator, text: &str, draws: bool) -> bool {
    let Ok(value) = calculator.evaluate(text).result else { return false };
    assert!(!value.to_string().is_empty());
    if draws {
        let mut options = Options::default();
        _ = value.table();
        _ = value.picture(&options);
        options.element_bits = Some(4);
        options.thread = 33;
        _ = value.picture(&options);
        if let Some(copy) = value.as_tiled_copy() {
            let side = *copy.atom().op().shared_sides().first().unwrap_or(&Side::Source);
            _ = copy.on_shared(side, &"(64,64):(4611686018427387,-1)".parse().unwrap());
        }
    }
    true
}

fn rounds() -> usize {
    std::env::var("LANESCOPE_FUZZ_ROUNDS").map_or(100, |rounds| rounds.parse().unwrap())
}

const EXTREMES: &[&str] = &[
    "0",
    "1",
    "-1",
    "3",
    "-7",
    "62",
    "4294967296",
    "4611686018427387904",
    "9223372036854775807",
    "-9223372036854775807",
    "_",
    "()",
    "(1)",
    "1@0",
    "():()",
];

const QUESTIONS: &[&str] = &[
    "descriptor(smem_ptr[16b](0x400) o Sw<2,3,3> o 0 o (16,32,2):(32,1,512), f16, Major::K, 8)",
    "smem_layout(4611686293305360448, uint_bit_t<16>, Major::MN, 64)",
    "agree(tensor_map(u8, (256,256), (256), (16,64), 0, (1,1)), 34363932672, Major::K, 64, 0)",
    "agree(tensor_map(f16, (256,256), (512), (64,64), 128), 4611686293305360384, Major::MN, 128, 0)",
    "tensor_map(make_tma_copy(SM90_TMA_LOAD, gmem_ptr[16b](0x0) o (64,8,2):(1,64,512), (8,8):(1,8), (8,8), 2))",
    "tcgen05_descriptor(smem_ptr[4b](0x400) o Sw<1,5,3> o 0 o (16,64,2):(64,1,1024), uint_bit_t<4>, Major::K, 8)",
    "smem_layout(2305913515395907648, uint_bit_t<32>, Major::MN, 64)",
    "agree(tensor_map(f32, (256,256), (1024), (32,64), 128), 4611756662049538048, Major::MN, 32, 0)",
    "make_tmem_copy(SM100_TMEM_LOAD_32dp32b1x, tmem_[32b](0x0000.0000) o (128,8):(65536,1))",
    "equivalent(SM80_8x8x4_F64F64F64F64_TN::CLayout, ((4,8),2):((16,1),8))",
    "bank_conflicts(tensor<8x8xf16, #ttg.linear<{register = [[0, 1]], lane = [[0, 2], [0, 4], [1, 0], [2, 0], [4, 0]], \
     warp = []}>>, Sw<1,1,3> o 0 o (8,8):(8,1))",
];

#[test]
fn damaged_expressions_never_panic() {
    let cases = include_str!("data/reference.jsonl").lines().chain(include_str!("data/generated.jsonl").lines());
    let mut texts: Vec<_> = cases.map(|line| line.split('"').nth(3).unwrap()).collect();
    texts.extend(include_str!("data/printed.txt").split("----").flat_map(|text| [text; 20]));
    let sources = include_str!("data/sources.jsonl").lines().chain(include_str!("data/triton.jsonl").lines());
    let sources = sources.chain(include_str!("data/blackwell.jsonl").lines());
    texts.extend(sources.map(|line| line.split('"').nth(3).unwrap()));
    texts.extend(QUESTIONS.iter().flat_map(|&text| [text; 20]));
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    let mut answered = 0;
    for round in 0..100 * rounds() {
        let text = texts.choose(&mut random).unwrap();
        let is_number = |c: &u8| c.is_ascii_digit();
        let mut tokens: Vec<_> = text.as_bytes().chunk_by(|a, b| is_number(a) && is_number(b)).collect();
        for _ in 0..random.random_range(1..3) {
            let numbers: Vec<_> =
                (0..tokens.len()).filter(|&i| round % 9 == 0 || tokens[i].first().is_some_and(is_number)).collect();
            if let Some(&i) = numbers.choose(&mut random) {
                tokens[i] = EXTREMES.choose(&mut random).unwrap().as_bytes();
            }
        }
        answered += usize::from(exercise(
            &mut Calculator::default(),
            str::from_utf8(&tokens.concat()).unwrap(),
            round % 40 == 0,
        ));
    }
    assert!(answered > 10 * rounds(), "only {answered} expressions got as far as an answer");
}

#[test]
fn no_function_panics_on_any_kind_of_argument() {
    let mut calculator = Calculator::default();
    let objects = "atom = SM80_16x8x32_S32S4S4S32_TN; mma = make_tiled_mma(atom, (2,2):(1,4));
        ld = Copy_Atom(SM75_U32x2_LDSM_N, u4); copy = make_tiled_copy_A(ld, mma);
        id = make_identity_tensor((64,(8,8))); sw = Sw<2,3,-2> o 8 o (64,64):(64,1);
        wide = make_tiled_mma(SM90_64x8x16_F32F16F16_SS); thr = get_slice(wide, 3); bytes = Layout_K_SW32_Atom<f16>;
        start = make_smem_ptr<f16>(16); staged = make_tensor(start, bytes); map = tensor_map(f16, 64, box=8);
        pair = make_tiled_mma(SM100_MMA_MXF4_2x1SM_SS<e2m1, e2m1, f32, ue8m0, 128, 64, 32, Major::K, Major::K>);
        sums = partition_fragment_C(pair, (128,64)); frg = FrgTypeSFB(pair); scales = Sm1xxBlockScaledConfig<16>";
    assert!(exercise(&mut calculator, objects, false));
    let arguments = [
        EXTREMES,
        &["wide", "thr", "bytes", "start", "staged", "map", "Major::MN", "SM90_TMA_LOAD"],
        &[
            "pair",
            "sums",
            "frg",
            "scales",
            "((64,(16,4)),1,2)",
            "SM100_TMEM_LOAD_16dp64b2x",
            "SM100_UTCCP_4dp256bit_2cta",
        ],
        &[
            "atom",
            "mma",
            "ld",
            "copy",
            "id",
            "sw",
            "mma",
            "ld",
            "copy",
            "id",
            "sw",
            "f16",
            "u1",
            "LayoutRight",
            "Sw<1,1,1>",
        ],
        &[
            "(2,_)",
            "(64,64)",
            "8:1",
            "(4,8):(8,1)",
            "(2,(2,2),4):(0,(-1,8),16)",
            "(2,2):(1@1,1)",
            "ptr[3b](0xfffffffffffffff0) o 4:1",
        ],
        &[
            "2:4611686018427387904",
            "(4294967296,2):(1,-1)",
            "DefaultCopy",
            "UniversalCopy<u128>",
            "(1,1,1,1,1)",
            "(4:2,(2,_))",
        ],
    ]
    .concat();
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    for function in FUNCTIONS.iter().flat_map(|(_, functions)| *functions) {
        let mut name = function.names.split(' ').next().unwrap().to_owned();
        if let Some((open, close)) = name.find('{').zip(name.find('}')) {
            let first = name[open + 1..close].split(',').next().unwrap().to_owned();
            name.replace_range(open..=close, &first);
        }
        for round in 0..10 * rounds() {
            let count = random.random_range(1..=function.parameters.split(", ").count());
            let given: Vec<_> = (0..count).map(|_| *arguments.choose(&mut random).unwrap()).collect();
            exercise(&mut calculator, &format!("{name}({})", given.join(",")), round % 200 == 0);
        }
    }
}
