//! Inspections for a terminal.

use std::collections::BTreeSet;
use std::fmt::Write;

use lanescope_isa::Lanes;

use super::{Departure, Holder, Inspection, Matrix, Operand, SharedTile, Stop, TensorLane, Trace, Value};
use crate::render::{aligned, counted};
use crate::{Location, Text};

/// The most `mma`s that are listed for one store.
const SHOWN_STEPS: usize = 32;
/// The most columns of tensor memory in its table.
const SHOWN_COLUMNS: usize = 4;

/// A number with three or four digits.
fn number(value: &Value) -> String {
    match value.number {
        None => value.bits.clone(),
        Some(x) if x.fract() == 0.0 && x.abs() < 1e10 => format!("{x:.0}"),
        Some(x) if (0.01..1e4).contains(&x.abs()) => {
            format!("{x:.*}", (3.0 - x.abs().log10().floor().max(0.0)) as usize)
        }
        Some(x) => format!("{x:.1e}"),
    }
}

/// `[0, 8]` as `0,8`, without the tensors' names and their blank axes.
fn coordinates(origin: &str) -> String {
    let inner = |half: &str| {
        let indices = half.split_once('[').map_or("-", |(_, rest)| rest.trim_end_matches(']'));
        indices.split(", ").filter(|&index| index != ":").collect::<Vec<_>>().join(",")
    };
    origin.split('·').map(inner).collect::<Vec<_>>().join("·")
}

fn own_place(locations: &[Location]) -> String {
    locations.last().map(Location::short_name).unwrap_or_default()
}

/// `a0, a2 of lanes 0-3`
fn held_in(letter: &str, holders: &[Holder]) -> String {
    let registers: BTreeSet<_> = holders.iter().map(|holder| holder.register).collect();
    let lanes = holders.iter().fold(Lanes::NONE, |lanes, holder| lanes | Lanes::only(holder.lane));
    format!(
        "{} of {lanes}",
        registers.iter().map(|register| format!("{letter}{register}")).collect::<Vec<_>>().join(", ")
    )
}

impl Text<'_> {
    /// Tables of the registers, the route and the banks; or the data path of an element.
    pub fn inspection(&self, inspection: &Inspection) -> String {
        let stop = inspection.stop.iter().map(|stop| self.stop(stop));
        let trace = inspection.trace.iter().map(|trace| self.trace(trace));
        stop.chain(trace).chain(inspection.why.iter().map(|why| self.why(why))).collect()
    }

    fn stop(&self, stop: &Stop) -> String {
        let Stop { op, block: [x, y, z], warp, visit, .. } = stop;
        let lanes = Lanes(stop.lanes);
        let some = if lanes == Lanes::ALL { String::new() } else { format!(", {lanes}") };
        let mut text =
            self.place(&format!("{op} in block ({x},{y},{z}), warp {warp}{some}, visit {visit}"), &stop.locations);
        for object in &stop.objects {
            let rows = object.fields.iter().map(|(name, value)| vec![format!("  {name}"), value.clone()]);
            _ = write!(text, "\n{}\n{}", object.name, aligned(rows.collect(), |_| false));
        }
        if !stop.route.is_empty() {
            let letter = if *op == "ldmatrix" { "d" } else { "r" };
            let header = ["lane", "address", "banks", "holds", "in registers"].map(String::from).to_vec();
            let rows = stop.route.iter().map(|row| {
                let banks = format!("{}-{}", row.bank, row.bank + 3);
                let is_one_part = row.holders.iter().all(|holder| holder.part == row.holders[0].part);
                let part =
                    if is_one_part { ["the low half of ", "the high half of "][row.holders[0].part % 2] } else { "" };
                vec![
                    row.lane.to_string(),
                    row.address.clone(),
                    banks,
                    row.elements.clone(),
                    part.to_owned() + &held_in(letter, &row.holders),
                ]
            });
            _ = write!(
                text,
                "\nthe route\n{}",
                aligned([header].into_iter().chain(rows).collect(), |column| column == 0)
            );
        }
        text.extend(stop.tile.iter().map(tile));
        text.extend(stop.tensor_memory.first().map(|first| tensor_memory(first, &stop.tensor_memory)));
        text.extend(stop.operands.iter().map(operand));
        text
    }

    fn trace(&self, trace: &Trace) -> String {
        let mut text = match trace.stores {
            1 => String::new(),
            0 => format!("the kernel never wrote {}\n", trace.element),
            stores => format!("{} was written {}\n\n", trace.element, counted(stores, "time")),
        };
        text += &trace
            .departures
            .iter()
            .map(|departure| self.departure(&trace.element, departure))
            .collect::<Vec<_>>()
            .join("\n");
        if let Some(note) = &trace.note {
            _ = writeln!(text, "note: {note}");
        }
        text
    }

    fn departure(&self, element: &str, departure: &Departure) -> String {
        let Departure { op, block: [x, y, z], warp, lane, value, steps, .. } = departure;
        let is = if value.bits.is_empty() { String::new() } else { format!(" = {}", number(value)) };
        let title = format!("{element}{is}, from this {op} in block ({x},{y},{z}), warp {warp}, lane {lane}");
        let mut text = self.place(&title, &departure.locations);
        _ = writeln!(text, "\nit is {}", value.origin.as_deref().unwrap_or("a value that came from no memory"));
        for step in &departure.way {
            _ = writeln!(text, "← {step}");
        }
        let Some(last) = steps.last() else { return text };
        let count = steps.len() as u64 + departure.omitted;
        _ = writeln!(
            text,
            "← {} of warp {}, after {}:\n",
            held_in("d", &[last.result]),
            last.warp,
            counted(count, "mma")
        );
        let mut rows: Vec<_> = steps
            .iter()
            .map(|step| {
                let [a, b] = step.elements.clone();
                let [in_a, in_b] = &step.holders;
                vec![own_place(&step.locations), step.warp.to_string(), a, held_in("a", in_a), b, held_in("b", in_b)]
            })
            .collect();
        if count > SHOWN_STEPS as u64 {
            let shown = rows.len().min(SHOWN_STEPS) - 1;
            rows.splice(shown..rows.len() - 1, [vec![format!("… {} more", count - 1 - shown as u64)]]);
        }
        rows.insert(0, ["mma", "warp", "multiplies", "in", "by", "in"].map(String::from).to_vec());
        text + &aligned(rows, |column| column == 1)
    }
}

fn tile(tile: &SharedTile) -> String {
    let header = ["banks".into()].into_iter().chain((0..32).step_by(4).map(|bank| format!("{bank}-{}", bank + 3)));
    let rows = tile.rows.iter().map(|row| {
        let chunks = row.chunks.iter().map(|chunk| match Lanes(chunk.lanes) {
            Lanes::NONE => coordinates(&chunk.first),
            lanes => format!(
                "{} ◂{}",
                coordinates(&chunk.first),
                lanes.to_string().split_once(' ').map_or("", |(_, list)| list)
            ),
        });
        [row.name.clone()].into_iter().chain(chunks).collect()
    });
    let chunks = tile.rows.iter().flat_map(|row| &row.chunks);
    let halves =
        |first: &str| first.split('·').filter_map(|half| Some(half.split_once('[')?.0)).collect::<Vec<_>>().join("·");
    let names: BTreeSet<_> = chunks.map(|chunk| halves(&chunk.first)).filter(|name| !name.is_empty()).collect();
    let of = if names.is_empty() { String::new() } else { format!(" of {}", Vec::from_iter(names).join(", ")) };
    format!(
        "\nshared memory: {}, of which {} would do\neach 16 bytes show their first element{of}, and ◂ the lanes \
         that touch them\n{}",
        counted(tile.traffic.wavefronts, "wavefront"),
        tile.traffic.ideal,
        aligned([header.collect()].into_iter().chain(rows).collect(), |_| false)
    )
}

fn tensor_memory(first: &TensorLane, lanes: &[TensorLane]) -> String {
    let header =
        ["lane".into()].into_iter().chain(first.columns.keys().take(SHOWN_COLUMNS).map(|it| format!("column {it}")));
    let rows = lanes.iter().map(|lane| {
        let cells = lane.columns.values().take(SHOWN_COLUMNS).map(|(thread, origin)| format!("{origin} ◂{thread}"));
        [lane.lane.to_string()].into_iter().chain(cells).collect()
    });
    format!(
        "\ntensor memory: {} of {}\nthe first show their values, and ◂ the thread that moves them\n{}",
        counted(first.columns.len() as u64, "column"),
        counted(lanes.len() as u64, "lane"),
        aligned([header.collect()].into_iter().chain(rows).collect(), |column| column == 0)
    )
}

fn operand(operand: &Operand) -> String {
    let loaded = if operand.loaded_at.is_empty() {
        String::new()
    } else {
        format!(", loaded at {}", own_place(&operand.loaded_at))
    };
    let header =
        ["lane".into()].into_iter().chain(operand.registers.iter().flat_map(|name| [name.clone(), String::new()]));
    let lanes =
        operand.lanes.iter().zip(&operand.origins).enumerate().filter(|(_, (registers, _))| !registers.is_empty());
    let rows = lanes.map(|(lane, (registers, origins))| {
        let cell = |(values, origin): (&Vec<Value>, &String)| {
            [origin.clone(), values.iter().map(number).collect::<Vec<_>>().join(" ")]
        };
        [lane.to_string()].into_iter().chain(registers.iter().zip(origins).flat_map(cell)).collect()
    });
    let table = aligned([header.collect()].into_iter().chain(rows).collect(), |column| column % 2 == 0);
    let matrix = operand.matrix.as_ref().map(|own| matrix(operand, own)).unwrap_or_default();
    format!("\n{}{loaded}\n{table}{matrix}", operand.name)
}

fn matrix(operand: &Operand, matrix: &Matrix) -> String {
    let grid = |cell: &dyn Fn(&Value) -> String| {
        let columns = (0..matrix.holders[0].len()).map(|i| matrix.columns.get(i).cloned().unwrap_or(i.to_string()));
        let rows = matrix.holders.iter().enumerate().map(|(i, row)| {
            let cells = row.iter().map(|at| cell(&operand.lanes[at.lane][at.register][at.part]));
            [matrix.rows.get(i).cloned().unwrap_or(i.to_string())].into_iter().chain(cells).collect()
        });
        aligned([[String::new()].into_iter().chain(columns).collect()].into_iter().chain(rows).collect(), |column| {
            column > 0
        })
    };
    let name = operand.name;
    let columns = if matches!(name, "A" | "B") { "k" } else { "n" };
    let has_origins = operand.origins.iter().flatten().any(|origin| origin.contains('['));
    let mut text = format!("\n{name} as a matrix, with {columns} across\n{}", grid(&number));
    if matrix.rows.is_empty() && has_origins {
        let origin = |value: &Value| coordinates(value.origin.as_deref().unwrap_or_default());
        _ = write!(text, "\nthe coordinates of those, which do not form rows and columns\n{}", grid(&origin));
    }
    text
}
