//! Source of C++ and of the CuTe DSL, as it is pasted.

use lanescope_layout::Error;
use lanescope_layout::calc::{Answer, Calculator};
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

const SOURCES: [&str; 4] = [
    include_str!("data/pasted/traits.cpp"),
    include_str!("data/pasted/kernel.cpp"),
    include_str!("data/pasted/blackwell.cpp"),
    include_str!("data/pasted/dsl.txt"),
];

fn evaluate(text: &str) -> Answer {
    Calculator::default().evaluate(text)
}

fn value(text: &str) -> String {
    evaluate(text).result.unwrap_or_else(|refusal| panic!("{text}: {refusal}")).to_string()
}

fn refusal(text: &str) -> String {
    evaluate(text).result.expect_err(text).to_string()
}

/// The questions in a source's comments, which read `check: expression -> answer`.
fn checks(source: &str) -> impl Iterator<Item = (&str, &str)> {
    source.lines().filter_map(|line| line.split_once("check: ")?.1.trim_end().split_once(" -> "))
}

#[test]
fn sources_give_the_answers_of_cute_however_they_are_pasted() {
    for source in SOURCES {
        let source = source.replace("\r\n", "\n");
        let ways = [
            source.clone(),
            format!("\u{feff}{}", source.replace('\n', "\r\n")),
            source.replace('\n', "\r"),
            source.replace("    ", "\t"),
            source.replace(' ', "\u{a0}").replace(',', ",\u{200b}"),
        ];
        assert!(checks(&source).count() > 10);
        for pasted in ways {
            let mut calculator = Calculator::default();
            _ = calculator.evaluate(&pasted);
            for (question, want) in checks(&source) {
                let answer = calculator.evaluate(question).result.map(|value| value.to_string());
                assert_eq!(answer.as_deref(), Ok(want), "{question} after {pasted:?}");
            }
        }
    }
}

#[test]
fn constant_expressions_follow_their_language() {
    for (text, want) in [
        ("Int<2 + 3 * 4 - 1>{}", "13"),
        ("Int<(2 + 3) * 4 % 7>{}", "6"),
        ("Int<(8 > 4) ? 1 << 3 >> 1 : 0>", "error"),
        ("Int<(8 > 4 ? 1 << 3 >> 1 : 0)>", "4"),
        ("int n = 96; n % 64 == 0 ? 64 : n % 32 == 0 ? 32 : 16", "32"),
        ("int n = 0; n != 0 && 8 / n > 1 || !n", "1"),
        ("int n = -7 / 2 * 10 + -7 % 2;", "-31"),
        ("cutlass.Int32(-7 // 2 * 10 + -7 % 2)", "-39"),
        ("int n = 6 & 3 == 3;", "0"),
        ("cutlass.const_expr(6 & 3 == 2)", "1"),
        ("cutlass.const_expr((3 > 2 > 1, -2 ** 2, 0 or 5, not 1 == 2))", "(1,-4,5,1)"),
        ("int n = 1'024u + 0x10 + (int)sizeof(float) + static_cast<int>(sizeof_bits_v<int4b_t>);", "1048"),
        ("cutlass.Float16 in (cutlass.BFloat16, cutlass.Float16) and 3 not in (1, 2)", "1"),
        (
            "\nclass A:\n    def f(self, n):\n        return n, cute.make_swizzle(3, 3, 3)\nn, s = self.f(64)\ns(n)",
            "72",
        ),
        ("S<3,3,3> o 0 o (8,64):(64,1)", "Sw<3,3,3> o 0 o (8,64):(64,1)"),
        ("bool b = 5;", "1"),
        ("float x = 3; int n = x / 2 * 2;", "error"),
        ("uint8_t n = 256;", "error"),
        ("cutlass.Int32(7 / 2)", "error"),
        ("std::conditional_t<is_same_v<half_t, bfloat16_t>, Missing, cute::_8>", "8"),
        ("auto a = make_layout((8));", "8:1"),
        ("make_layout((8))", "(8):(1)"),
        ("auto a = (8):(2);", "(8):(2)"),
        ("cute.make_layout((8,))", "(8):(1)"),
        ("enum class Order { Rows = 2, Columns }; int n = int(Order::Columns);", "3"),
    ] {
        assert_eq!(evaluate(text).result.map_or("error".into(), |value| value.to_string()), want, "{text}");
    }
}

#[test]
fn an_undefined_name_is_asked_for() {
    for (text, name) in [
        ("using L = Layout<Shape<Int<kRowsPerBlock>, _4>>;", "kRowsPerBlock"),
        ("constexpr int a = 2 * kStageCount;\nusing L = Layout<Int<a>>;\ncosize(L{})", "kStageCount"),
        ("auto t = make_tiled_mma(UniversalFMA<float>{}).get_slice(threadIdx.x);", "threadIdx.x"),
        ("using L = typename Traits::SmemLayout;", "Traits::SmemLayout"),
        ("Tensor t = make_tensor(make_gmem_ptr(C), Shape<_4>{});", "C"),
        ("cute.make_layout(self.tile_extents)", "self.tile_extents"),
        ("tensor<64xf16, #blocked7>", "#blocked7"),
    ] {
        assert!(refusal(text).contains(&format!("`{name} = …;`")), "{text}: {}", refusal(text));
    }
    assert_eq!(value("Traits::kRows = 8; Layout<Int<Traits::kRows>>{}"), "8:1");
}

#[test]
fn what_is_not_carried_out_leaves_no_stale_value() {
    for text in [
        "int n = 4; for (int i = 0; i < 3; ++i) { n *= 2; } n",
        "int n = 4; if (unknown) n = 8; n",
        "int n = 4; ++n; n",
        "int n = 4; n <<= 1; n",
        "int f(int a) { if (unknown) { return 1; } return 2; } f(0)",
        "int f(int a) { return 1; } int f(int a, int b = 0) { return 2; } f(0)",
        "template <int N> struct S { static constexpr int v = 1; };
         template <> struct S<2> { static constexpr int v = 2; }; S<2>::v",
        "n, m = 4, 2\nfor i in cutlass.range(3):\n    n, m = m, n\nn",
        "int n = 3; static_assert(n % 2 == 0, \"odd\"); 8",
    ] {
        assert!(evaluate(text).result.is_err(), "{text}: {}", value(text));
    }
    let answer = evaluate("int n = 4;\n__syncthreads();\nint m = unknown;\nn");
    assert_eq!(answer.result.unwrap().as_int(), Some(4));
    assert!(answer.warnings[0].contains("2 statements") && answer.warnings[0].contains("line 2"));
    assert!(evaluate("n = 4; m = unknown; n").result.is_err(), "the calculator's own statements are all needed");
}

#[test]
fn doubts_are_warned_of() {
    for (text, want, warning) in [
        ("n = 128 // 8", "128", "taken as a comment"),
        ("#if __CUDA_ARCH__ >= 800\nint n = 1;\n#else\nint n = 2;\n#endif", "2", "`__CUDA_ARCH__` as not defined"),
        ("GMMA::Layout_K_SW128_Atom<half_t>{}(1, 0)", "64", "to bytes"),
    ] {
        let answer = evaluate(text);
        assert_eq!(answer.result.unwrap().to_string(), want);
        assert!(answer.warnings.concat().contains(warning), "{text}: {:?}", answer.warnings);
    }
}

#[test]
fn a_short_text_cannot_take_long() {
    let doubling = (1..60).map(|i| format!("int f{i}(int n) {{ return f{0}(n) + f{0}(n); }}\n", i - 1));
    for text in [
        format!("int f0(int n) {{ return n; }}\n{}f59(1)", doubling.collect::<String>()),
        "int f(int n) { return f(n); } f(1)".into(),
        "template <int N> struct S { using T = typename S<N + 1>::T; }; S<0>::T".into(),
        format!("struct A {{}}; template <class T> struct S {{ using I = T; }}; {}", "using A = S<A>;".repeat(999)),
        format!("{}int a = 1;{}", "namespace n {".repeat(999), "}".repeat(999)),
        "{".repeat(99_999),
        format!("int a = {}", "(".repeat(99_999)),
        "a<".repeat(99_999) + "{",
        format!("int a = {}1;", "!".repeat(99_999)),
        "cute.rank((1,) * 10 ** 12)".into(),
    ] {
        let refusal = evaluate(&text).result.unwrap_err();
        assert!(matches!(refusal.error, Error::TooLarge(_)), "{}: {refusal}", &text[..20]);
    }
}

#[test]
fn damaged_sources_never_panic() {
    let sources = [SOURCES[0], SOURCES[1], SOURCES[2], SOURCES[3], include_str!("data/pasted/module.ttgir")];
    let others =
        ["é", "\u{a0}", "\"", "'", "#", "\n#if ", "\n#define ", "\\", "/*", "0", "-1", "4611686018427387904", "\n"];
    let rounds = std::env::var("LANESCOPE_FUZZ_ROUNDS").map_or(100, |rounds| rounds.parse().unwrap());
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    let mut answered = 0;
    for _ in 0..4 * rounds {
        let source = sources.choose(&mut random).unwrap();
        let is_word = |c: &u8| c.is_ascii_alphanumeric() || *c == b'_';
        let mut tokens: Vec<_> = source.as_bytes().chunk_by(|a, b| is_word(a) && is_word(b)).collect();
        for _ in 0..random.random_range(1..30) {
            let at = random.random_range(0..tokens.len());
            tokens[at] = match random.random_range(0..4) {
                0 => b"",
                1 => others.choose(&mut random).unwrap().as_bytes(),
                _ => tokens.choose(&mut random).unwrap(),
            };
        }
        tokens.truncate(random.random_range(0..2 * tokens.len()));
        let text = String::from_utf8(tokens.concat()).unwrap();
        let mut calculator = Calculator::default();
        let answer = calculator.evaluate(&text);
        assert!(answer.calls.iter().all(|call| text.get(call.span.clone()).is_some()));
        assert!(answer.result.err().is_none_or(|refusal| text.get(refusal.span).is_some()));
        answered += checks(source).filter(|(question, _)| calculator.evaluate(question).result.is_ok()).count();
    }
    assert!(answered > 4 * rounds, "only {answered} questions got as far as an answer");
}
