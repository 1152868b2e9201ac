//! Decodes and runs a kernel, and renders its report. The last four bytes choose the checks, the GPU and the launch.
#![no_main]

#[path = "common/limits.rs"]
mod limits;
#[path = "common/words.rs"]
mod words;

use lanescope_sim::inspect::{Breakpoint, Query};
use lanescope_sim::{Argument, Device, Error, Gpu, Html, Launch, Parameter, Tensor, Text};

const BUFFER_BYTES: u64 = 32 << 10;

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    words::mutate(data, size, max_size, seed)
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some((ptx, &choices)) = bytes.split_last_chunk() {
        _ = run(&String::from_utf8_lossy(ptx), choices);
    }
});

fn run(ptx: &str, [switches, shape, data, line]: [u8; 4]) -> Result<(), Error> {
    let is_on = |bit: u8| switches >> bit & 1 == 1;
    let pick = |byte: u8, shift: u8| usize::from(byte >> shift & 3);
    let mut options = limits::options();
    (options.checks.banks, options.checks.hazards, options.checks.fragments) = (is_on(0), is_on(1), is_on(2));
    (options.timing, options.html, options.fmad) = (is_on(3), is_on(4), is_on(5));
    let mut device = Device::with_limits(Gpu::ALL[pick(shape, 6) % Gpu::ALL.len()], limits::limits());
    let module = device.load(ptx)?;
    let kernel = module.kernel(None)?;

    let block = kernel.required_block.unwrap_or([[32, 1, 1], [64, 1, 1], [128, 1, 1], [7, 3, 2]][pick(shape, 0)]);
    let mut launch = Launch::new([[1, 1, 1], [2, 1, 1], [1, 2, 1], [3, 1, 1]][pick(shape, 2)], block, Vec::new());
    launch.shared = [0, 256, 16 << 10, 48 << 10][pick(shape, 4)];
    for (index, &Parameter { ty, bytes, .. }) in kernel.parameters.iter().enumerate() {
        let argument = match ty {
            Some(ty) if bytes == 8 && !ty.is_float() => {
                let name = ["A", "B", "C", "D"][index % 4];
                let address = device.allocate(name, BUFFER_BYTES)?;
                let contents = Vec::from_iter((0..256u32).map(|at| (at * at * pick(data, 0) as u32) as u8));
                device.write(address, &contents)?;
                let (width, shape) = [(2, vec![256, 64]), (4, vec![128, 64]), (1, vec![4, 64, 128]), (2, vec![16384])]
                    [pick(data, 2)]
                .clone();
                launch.tensors.push(Tensor::new(name, address, width, shape));
                Argument::Address(address)
            }
            Some(_) => Argument::Integer([64, 32, 1, -1][pick(data, 4)]),
            None => Argument::Bytes(vec![0; bytes.min(1 << 16) as usize]),
        };
        launch.arguments.push(argument);
    }
    launch.intents.extend((pick(data, 6) == 1).then(|| "C[m,n] = A[m,k] * B[n,k]".into()));
    if pick(data, 6) == 2 {
        launch.tensors = Vec::new();
    }

    let text = Text::new("kernel.ptx", ptx);
    if is_on(6) && is_on(7) {
        let mut stop = Breakpoint::new(line.into());
        stop.in_ptx = true;
        let element = Query::Element { tensor: "C".into(), coordinates: vec![0, 0] };
        let query = if line == 0 { element } else { Query::Stop(stop) };
        return device.inspect(&module, &launch, &options, &query).map(|inspection| drop(text.inspection(&inspection)));
    }
    let report = device.launch(&module, &launch, &options)?;
    text.report(&report);
    serde_json::to_vec(&report).expect("a report is JSON");
    if options.html {
        let mut html = Html::default();
        html.add(&report, "kernel.ptx", ptx, |_| Some(ptx.into()));
        html.page();
    }
    Ok(())
}
