//! `lanescope layout`

use std::io::{self, BufRead, Read, Write};
use std::path::PathBuf;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use clap::builder::styling::Style;
use lanescope_layout::calc::{Answer, Calculator, Call, FUNCTIONS, Refusal, Value, constant_names};
use lanescope_layout::{IntTuple, picture, with_max_leaves};
use lanescope_session::files::{self, PendingFile};

use crate::{Failure, Status, print};

/// An expression, or a line of a batch, may have this many bytes for each leaf that a layout may have.
const TEXT_PER_LEAF: u64 = 1024;

const EXAMPLES: &str = "\
Examples:
  lanescope layout 'logical_divide((8,8):(8,1), (2,4))' --explain
  lanescope layout 'Sw<3,3,3> o 0 o (8,64):(64,1)' --svg banks.svg
  lanescope layout 'mma = make_tiled_mma(SM80_16x8x16_F32F16F16F32_TN);
                    make_tiled_copy_A(Copy_Atom(SM75_U32x4_LDSM_N, f16), mma)' --smem '(64,64):(64,1)'
  lanescope layout 'descriptor(tile_to_shape(GMMA::Layout_K_SW128_Atom<half_t>{}, Shape<_128,_64>{}))'
  (cat kernel_traits.h; echo 'Traits<128, half_t>::SmemLayoutQ') | lanescope layout -";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Arguments {
    /// CuTe as in C++, in the CuTe DSL or as cute::print shows it, or Triton's layouts; `-` reads it from standard
    /// input
    #[arg(required_unless_present_any = ["batch", "list"], conflicts_with_all = ["batch", "list"])]
    expression: Option<String>,
    /// Print each intermediate layout
    #[arg(long, requires = "expression")]
    explain: bool,
    /// For a tiled copy or a tensor of Triton: report wavefronts, vector width and alignment on this shared-memory
    /// layout
    #[arg(long, value_name = "LAYOUT", requires = "expression")]
    smem: Option<String>,
    /// Draw the result
    #[arg(long, value_name = "FILE", requires = "expression")]
    svg: Option<PathBuf>,
    /// Colour the picture by bank, for elements of this type [default for a swizzle: f16]
    #[arg(long, value_name = "TYPE", requires = "svg")]
    dtype: Option<String>,
    /// Draw a layout as (thread, value) on a tile of this shape, such as '(16,8)'
    #[arg(long, value_name = "SHAPE", requires = "svg", conflicts_with = "dtype")]
    tile: Option<String>,
    /// The thread to outline in the picture [default: 0]
    #[arg(long, value_name = "N", requires = "svg")]
    thread: Option<u32>,
    /// Read one expression a line from standard input, and answer each with one line
    #[arg(long, conflicts_with = "list")]
    batch: bool,
    /// List the functions, atoms and types
    #[arg(long)]
    list: bool,
    /// The most leaves of a layout or a tuple; the limits on an expression grow with it
    #[arg(long, value_name = "N", default_value_t = 1024, value_parser = clap::value_parser!(u32).range(1024..=65536))]
    max_leaves: u32,
}

pub(crate) fn layout(arguments: &Arguments) -> Result<Status, Failure> {
    let max_text = TEXT_PER_LEAF * u64::from(arguments.max_leaves);
    with_max_leaves(arguments.max_leaves as usize, || match arguments.expression.as_deref() {
        Some("-") => {
            let mut bytes = Vec::new();
            io::stdin().take(max_text + 1).read_to_end(&mut bytes).map_err(cannot_read)?;
            evaluate_one(arguments, &decode(&bytes, max_text)?)
        }
        Some(text) => evaluate_one(arguments, text),
        None if arguments.batch => batch(max_text).map(|()| 0),
        None => print(&list()).map(|()| 0),
    })
}

/// A calculator that knows the simulator's encoding of tensor maps.
fn calculator() -> Calculator {
    Calculator::with_map_decoder(|bytes| match lanescope_sim::decode_hardware_tensor_map(bytes) {
        lanescope_sim::HardwareMap::Tiled(map) => Ok(map),
        _ => lanescope_sim::decode_tensor_map(bytes),
    })
}

/// The value of a text, and its warnings. It may use the names of `sources`, each of which is a name with a text that
/// may use the names before it. What else these texts declare stays apart.
pub fn evaluate_after(sources: &[(String, String)], text: &str) -> Result<(Value, Vec<String>), String> {
    let evaluate = |named: &Calculator, text: &str| {
        let Answer { result, warnings, .. } = named.clone().evaluate(text);
        result.map(|value| (value, warnings)).map_err(|refusal| refused(text, refusal).message())
    };
    let mut named = calculator();
    for (name, source) in sources {
        named.define(name, evaluate(&named, source)?.0);
    }
    evaluate(&named, text)
}

fn cannot_read(error: io::Error) -> String {
    format!("cannot read standard input: {error}")
}

fn decode(bytes: &[u8], max_text: u64) -> Result<String, String> {
    if bytes.len() as u64 > max_text {
        return Err(format!("the expression is longer than {} MiB; `--max-leaves` raises the limit", max_text >> 20));
    }
    Ok(files::decode(bytes).trim_end().into())
}

fn warn(place: &str, warnings: &[String]) {
    for warning in warnings {
        crate::warn(&format!("{place}{warning}"));
    }
}

fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Evaluates one expression a line. Each answer is written at once, so that another program can wait for it.
fn batch(max_text: u64) -> Result<(), Failure> {
    let mut calculator = calculator();
    let mut input = io::stdin().lock();
    let mut bytes = Vec::new();
    for line in 1u64.. {
        bytes.clear();
        if input.by_ref().take(max_text + 1).read_until(b'\n', &mut bytes).map_err(cannot_read)? == 0 {
            break;
        }
        if bytes.len() as u64 > max_text && !bytes.ends_with(b"\n") {
            input.skip_until(b'\n').map_err(cannot_read)?;
        }
        let value = decode(&bytes, max_text).and_then(|text| {
            let Answer { result, warnings, .. } = calculator.evaluate(&text);
            warn(&format!("line {line}: "), &warnings);
            result.map_err(|refusal| refusal.to_string())
        });
        match writeln!(
            io::stdout(),
            "{}",
            value.map_or_else(|why| format!("error: {why}"), |value| one_line(&value.to_string()))
        ) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => break,
            written => written.map_err(|error| format!("cannot print: {error}"))?,
        }
    }
    Ok(())
}

fn list() -> String {
    let bold = Style::new().bold();
    let mut text = String::new();
    for (topic, functions) in FUNCTIONS {
        text += &format!("{bold}{topic}{bold:#}\n");
        for function in *functions {
            let (name, others) = function.names.split_once(' ').unwrap_or((function.names, ""));
            text += &format!("  {:46} {}\n", format!("{name}({})", function.parameters), function.summary);
            if !others.is_empty() {
                text += &format!("    also {}\n", others.replace(' ', ", "));
            }
        }
        text += "\n";
    }
    text += &format!("{bold}Types, orders, copy operations and MMA atoms{bold:#}");
    let names = constant_names().collect::<Vec<_>>().join(" ");
    text + "\n" + &textwrap::indent(&textwrap::fill(&names, 110), "  ") + "\n"
}

/// A calculator that all arguments of one command share, so that a flag can use the expression's variables.
struct Evaluator {
    calculator: Calculator,
    explain: bool,
}

impl Evaluator {
    fn evaluate(&mut self, text: &str) -> Result<Value, Failure> {
        let Answer { result, calls, warnings, .. } = self.calculator.evaluate(text);
        if self.explain {
            print(&calls.iter().map(|call| explanation(text, call)).collect::<String>())?;
        }
        warn("", &warnings);
        result.map_err(|refusal| refused(text, refusal))
    }

    fn option<T>(
        &mut self,
        flag: &str,
        text: &str,
        what: &str,
        convert: impl Fn(&Value) -> Option<T>,
    ) -> Result<T, Failure> {
        let value = self.evaluate(text)?;
        convert(&value)
            .ok_or_else(|| format!("{flag} takes {what}, but `{}` is {}", one_line(text), value.noun()).into())
    }
}

fn refused(text: &str, Refusal { error, span, .. }: Refusal) -> Failure {
    let snippet = Snippet::source(text).annotation(AnnotationKind::Primary.span(span));
    let report = Level::ERROR.primary_title(error.to_string()).element(snippet);
    Failure::Rendered(Renderer::styled().render(&[report]) + "\n")
}

fn explanation(text: &str, call: &Call) -> String {
    let bold = Style::new().bold();
    let mut lines = format!("{bold}{}{bold:#}\n", one_line(&text[call.span.clone()]));
    let width = call.steps.iter().map(|step| step.name.len()).max().unwrap_or(0);
    for step in &call.steps {
        lines += &format!("  {:width$} = {}\n  {:width$} = {}\n", step.name, step.formula, "", step.value);
    }
    if let Some(value) = &call.value {
        lines += &format!("  → {}\n", value.to_string().replace('\n', "\n    "));
    }
    lines + "\n"
}

fn evaluate_one(arguments: &Arguments, text: &str) -> Result<Status, Failure> {
    let mut evaluator = Evaluator { calculator: calculator(), explain: arguments.explain };
    let value = evaluator.evaluate(text)?;
    let mut output = format!("{value}\n");
    match value.table() {
        Some(Ok(table)) => output += &format!("\n{table}"),
        Some(Err(error)) => warn("there is no table: ", &[error.to_string()]),
        None => {}
    }
    let mut status = Status::from(value.as_verdict() == Some(false));
    if let Some(smem) = &arguments.smem {
        if !value.accesses_shared() {
            return Err(format!("--smem needs a tiled copy, but the expression is {}", value.noun()).into());
        }
        let layout = evaluator.option("--smem", smem, "a layout", |value| value.is_layout().then(|| value.clone()))?;
        output += &format!("\nOn {}\n", layout.as_layout().map_or_else(|| layout.to_string(), ToString::to_string));
        for report in value.on_shared(&layout).map_err(|error| error.to_string())? {
            output += &format!("{report}\n");
            if report.cost.is_err() {
                status = 1;
            }
        }
    }
    let mut file = None;
    if let Some(path) = &arguments.svg {
        let svg = value.picture(&picture_options(arguments, &mut evaluator)?).map_err(|error| error.to_string())?;
        file = Some(PendingFile::new(path)?.write_text(&svg)?);
    }
    print(&output)?;
    PendingFile::commit(file)?;
    Ok(status)
}

fn picture_options(arguments: &Arguments, evaluator: &mut Evaluator) -> Result<picture::Options, Failure> {
    let pair = |value: &Value| match value.as_int_tuple()?.modes() {
        &[IntTuple::Int(rows), IntTuple::Int(columns)] => Some([rows, columns]),
        _ => None,
    };
    let mut options = picture::Options::default();
    options.thread = arguments.thread.unwrap_or(0).into();
    if let Some(dtype) = &arguments.dtype {
        options.element_bits = Some(evaluator.option("--dtype", dtype, "a type such as f16", Value::as_type)?);
    }
    if let Some(tile) = &arguments.tile {
        options.tile = Some(evaluator.option("--tile", tile, "(rows, columns)", pair)?);
    }
    Ok(options)
}
