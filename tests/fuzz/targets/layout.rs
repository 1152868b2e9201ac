//! The calculator's language, and all that the command does with a value.
#![no_main]

#[path = "common/words.rs"]
mod words;

use lanescope_layout::calc::{Answer, Calculator};
use lanescope_layout::picture;

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    words::mutate(data, size, max_size, seed)
});

// A second line is the layout of `--smem`. The length decides whether the value is drawn.
libfuzzer_sys::fuzz_target!(|text: &str| {
    let (expression, smem) = text.split_once("\n--smem ").unwrap_or((text, ""));
    let mut calculator = Calculator::default();
    let Answer { result, calls, .. } = calculator.evaluate(expression);
    calls.iter().for_each(|call| _ = &expression[call.span.clone()]);
    let Ok(value) = result.map_err(|refusal| &expression[refusal.span]) else { return };
    _ = value.to_string();
    if text.len() % 4 == 0 {
        let mut options = picture::Options::default();
        options.element_bits = (text.len() % 3 == 1).then_some(16);
        options.tile = (text.len() % 3 == 2).then_some([16, 8]);
        _ = (value.table().map(|table| table.map(|table| table.to_string())), value.picture(&options));
    }
    if let (Some(copy), Ok(smem)) = (value.as_tiled_copy(), calculator.evaluate(smem).result)
        && let Some(layout) = smem.as_layout()
    {
        for &side in copy.atom().op().shared_sides() {
            _ = copy.on_shared(side, layout).map(|report| report.to_string());
        }
    }
});
