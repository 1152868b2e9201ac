//! From a function on one lane's values to vector code for a warp.
//!
//! An effect is written once, as a closure such as `|(a, b): (u32, u32)| a ^ b`. Its argument and result types say
//! how many rows it reads and writes, and the loop over the lanes is compiled anew for it.

use std::fmt;
use std::sync::Arc;

use super::dependence::Dependence;
use super::real::RealFunction;
use super::value_flow::ValueFlow;
use crate::lanes::{LANES, Lanes, Registers, Row, Slot};
use crate::simd::{WarpFunction, vectorized_function};

const MAX_INPUTS: usize = 8;
const MAX_OUTPUTS: usize = 4;

/// A lane's value, or several, in consecutive rows.
pub(crate) trait LaneValue: Copy + 'static {
    const ROWS: usize;
    fn read(rows: &[&Row], lane: usize) -> Self;
    fn write(self, rows: &mut [Row], lane: usize);
}

macro_rules! one_row {
    ($($ty:ty: $from_bits:expr, $to_bits:expr;)*) => {$(
        impl LaneValue for $ty {
            const ROWS: usize = 1;
            #[inline(always)]
            fn read(rows: &[&Row], lane: usize) -> Self {
                $from_bits(rows[0][lane])
            }
            #[inline(always)]
            fn write(self, rows: &mut [Row], lane: usize) {
                rows[0][lane] = $to_bits(self);
            }
        }
    )*};
}

one_row! {
    bool: |bits| bits != 0, u32::from;
    u16: |bits| bits as u16, u32::from;
    i16: |bits| bits as i16, |value| value as u32;
    u32: u32::from, u32::from;
    i32: u32::cast_signed, i32::cast_unsigned;
    f32: f32::from_bits, f32::to_bits;
}

macro_rules! two_rows {
    ($($ty:ty: $from_bits:expr, $to_bits:expr;)*) => {$(
        impl LaneValue for $ty {
            const ROWS: usize = 2;
            #[inline(always)]
            fn read(rows: &[&Row], lane: usize) -> Self {
                $from_bits(u64::from(rows[0][lane]) | u64::from(rows[1][lane]) << 32)
            }
            #[inline(always)]
            fn write(self, rows: &mut [Row], lane: usize) {
                let bits: u64 = $to_bits(self);
                rows[0][lane] = bits as u32;
                rows[1][lane] = (bits >> 32) as u32;
            }
        }
    )*};
}

two_rows! {
    u64: u64::from, u64::from;
    i64: u64::cast_signed, i64::cast_unsigned;
    f64: f64::from_bits, f64::to_bits;
}

impl<A: LaneValue, B: LaneValue> LaneValue for (A, B) {
    const ROWS: usize = A::ROWS + B::ROWS;
    #[inline(always)]
    fn read(rows: &[&Row], lane: usize) -> Self {
        (A::read(rows, lane), B::read(&rows[A::ROWS..], lane))
    }
    #[inline(always)]
    fn write(self, rows: &mut [Row], lane: usize) {
        self.0.write(rows, lane);
        self.1.write(&mut rows[A::ROWS..], lane);
    }
}

impl<A: LaneValue, B: LaneValue, C: LaneValue> LaneValue for (A, B, C) {
    const ROWS: usize = <(A, (B, C))>::ROWS;
    #[inline(always)]
    fn read(rows: &[&Row], lane: usize) -> Self {
        let (a, (b, c)) = LaneValue::read(rows, lane);
        (a, b, c)
    }
    #[inline(always)]
    fn write(self, rows: &mut [Row], lane: usize) {
        (self.0, (self.1, self.2)).write(rows, lane);
    }
}

impl<A: LaneValue, B: LaneValue, C: LaneValue, D: LaneValue> LaneValue for (A, B, C, D) {
    const ROWS: usize = <((A, B), (C, D))>::ROWS;
    #[inline(always)]
    fn read(rows: &[&Row], lane: usize) -> Self {
        let ((a, b), (c, d)) = LaneValue::read(rows, lane);
        (a, b, c, d)
    }
    #[inline(always)]
    fn write(self, rows: &mut [Row], lane: usize) {
        ((self.0, self.1), (self.2, self.3)).write(rows, lane);
    }
}

/// The effect of an instruction in which each lane computes on its own registers.
#[derive(Clone)]
pub struct Compute {
    body: Arc<WarpFunction>,
    /// How values pass from the inputs to the outputs.
    pub value_flow: ValueFlow,
    /// What it computes of numbers, if that is a function on the reals.
    pub function: Option<RealFunction>,
    pub(super) dependence: Dependence,
}

impl Compute {
    /// Runs the instruction in the `active` lanes. Outputs may be inputs too.
    #[inline(always)]
    pub fn run(&self, registers: &mut Registers, outputs: &[Slot], inputs: &[Slot], active: Lanes) {
        (self.body)(registers, outputs, inputs, active);
    }

    /// Vectorises `effect` over the lanes. An instruction may have fewer operands than `effect`: the inputs that it
    /// lacks are zero, and the outputs that it lacks are dropped.
    pub(crate) fn new<I: LaneValue, O: LaneValue>(effect: impl Fn(I) -> O + Send + Sync + 'static) -> Self {
        Self::checked(
            #[inline(always)]
            move |input| (effect(input), false),
            None::<fn(I) -> O>,
        )
    }

    /// Wraps an effect that is too long to become vector code. The effect is compiled once, and runs in active lanes
    /// only.
    pub(crate) fn by_lane<I: LaneValue, O: LaneValue>(effect: impl Fn(I) -> O + Send + Sync + 'static) -> Self {
        let effect: Box<dyn Fn(I) -> O + Send + Sync> = Box::new(effect);
        Self::from_boxed(effect)
    }

    fn from_boxed<I: LaneValue, O: LaneValue>(effect: Box<dyn Fn(I) -> O + Send + Sync>) -> Self {
        Self::from_warp_function(Arc::new(move |registers, outputs, inputs, active| {
            let rows = gather::<I>(registers, inputs);
            let mut results = [Row::ZERO; MAX_OUTPUTS];
            for lane in active.iter() {
                effect(I::read(&rows, lane)).write(&mut results, lane);
            }
            scatter::<O>(registers, outputs, &results, active);
        }))
    }

    /// Vectorises `fast_path`, which gives a result and whether that result may be wrong. `exact` recomputes the lanes
    /// in which it may be.
    pub(crate) fn checked<I: LaneValue, O: LaneValue>(
        fast_path: impl Fn(I) -> (O, bool) + Send + Sync + 'static,
        exact: Option<impl Fn(I) -> O + Send + Sync + 'static>,
    ) -> Self {
        Self::from_warp_function(vectorized_function(
            #[inline(always)]
            move |registers, outputs, inputs, active| {
                let rows = gather::<I>(registers, inputs);
                let mut results = [Row::ZERO; MAX_OUTPUTS];
                let mut needs_exact = Row::ZERO;
                for lane in 0..LANES {
                    let (result, may_be_wrong) = fast_path(I::read(&rows, lane));
                    result.write(&mut results, lane);
                    needs_exact[lane] = may_be_wrong.into();
                }
                if let Some(exact) = &exact {
                    for lane in (needs_exact.true_lanes() & active).iter() {
                        exact(I::read(&rows, lane)).write(&mut results, lane);
                    }
                }
                scatter::<O>(registers, outputs, &results, active);
            },
        ))
    }

    /// Vectorises `effect(a, prepare(b))`. If all lanes have the same `b`, `prepare` runs only once.
    pub(crate) fn prepared<T: Copy, O: LaneValue>(
        prepare: impl Fn(f32) -> T + Copy + Send + Sync + 'static,
        effect: impl Fn(f32, T) -> O + Copy + Send + Sync + 'static,
    ) -> Self {
        let in_each_lane = Self::new(
            #[inline(always)]
            move |(a, b)| effect(a, prepare(b)),
        );
        Self::from_warp_function(vectorized_function(
            #[inline(always)]
            move |registers, outputs, inputs, active| {
                let [a, b, ..] = gather::<(f32, f32)>(registers, inputs);
                if !b.is_uniform(Lanes::ALL) {
                    return in_each_lane.run(registers, outputs, inputs, active);
                }
                let shared = prepare(f32::from_bits(b[0]));
                let mut results = [Row::ZERO; MAX_OUTPUTS];
                for lane in 0..LANES {
                    effect(f32::from_bits(a[lane]), shared).write(&mut results, lane);
                }
                scatter::<O>(registers, outputs, &results, active);
            },
        ))
    }

    /// Wraps an effect from one row to one row that has vector code of its own.
    pub(crate) fn of_row(effect: impl Fn(&Row) -> Row + Send + Sync + 'static) -> Self {
        Self::from_warp_function(vectorized_function(
            #[inline(always)]
            move |registers, outputs, inputs, active| {
                let result = effect(gather::<u32>(registers, inputs)[0]);
                registers.assign(outputs, &[result], active);
            },
        ))
    }

    fn from_warp_function(body: Arc<WarpFunction>) -> Self {
        Self { body, value_flow: ValueFlow::ANY, function: None, dependence: Dependence::ALL }
    }

    /// The output rows for inputs that are the same in all lanes.
    pub(crate) fn evaluate(&self, inputs: &[u32], outputs: usize) -> Vec<u32> {
        let slots: Vec<Slot> = (0..(inputs.len() + outputs) as u32).map(Slot).collect();
        let mut registers = Registers(inputs.iter().map(|&input| Row::splat(input)).collect());
        registers.0.resize(slots.len(), Row::ZERO);
        let (inputs, outputs) = slots.split_at(inputs.len());
        self.run(&mut registers, outputs, inputs, Lanes::only(0));
        outputs.iter().map(|&slot| registers[slot][0]).collect()
    }
}

#[inline(always)]
fn gather<'a, I: LaneValue>(registers: &'a Registers, inputs: &[Slot]) -> [&'a Row; MAX_INPUTS] {
    let mut rows = [&Row::ZERO; MAX_INPUTS];
    for (i, row) in rows.iter_mut().enumerate().take(I::ROWS) {
        if let Some(&slot) = inputs.get(i) {
            *row = &registers[slot];
        }
    }
    rows
}

#[inline(always)]
fn scatter<O: LaneValue>(registers: &mut Registers, outputs: &[Slot], results: &[Row; MAX_OUTPUTS], active: Lanes) {
    for (i, result) in results.iter().enumerate().take(O::ROWS) {
        if let Some(&slot) = outputs.get(i) {
            registers[slot].assign(result, active);
        }
    }
}

impl fmt::Debug for Compute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Compute({:?})", self.value_flow)
    }
}
