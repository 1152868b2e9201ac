//! The atoms of tensor memory say what the tables say that the simulator executes from. `cute.rs` compares those atoms
//! with CuTe.

use lanescope_layout::Side;
use lanescope_layout::atom::*;
use lanescope_layout::calc::{Answer, Calculator, constant_names};
use lanescope_layout::picture::Options;

const MMA: &str = "make_tiled_mma(SM100_MMA_F16BF16_SS<f16, f16, f32, 64, 64, Major::K, Major::K>)";

fn evaluate(text: &str) -> Answer {
    Calculator::default().evaluate(&format!("mma = {MMA}; sums = partition_fragment_C(mma, (64,64)); {text}"))
}

fn value(text: &str) -> String {
    evaluate(text).result.unwrap_or_else(|refusal| panic!("{text}: {refusal}")).to_string()
}

/// The lane and the column of a bit of the instruction.
fn place(op: CopyOp, bit: i64) -> TmemAddress {
    TmemAddress::from_bits((op.bit_addresses().unwrap().eval(bit).unwrap() / 32) as u32)
}

#[test]
fn a_load_gives_each_register_the_cell_of_its_fragment() {
    for (_, shape) in TmemShape::ALL {
        for repeats in [1, 2, 8] {
            let op = CopyOp::LoadTensorMemory(TmemAccess { shape, repeats, is_packed: false });
            let registers = op.bit_layout(Side::Destination).unwrap();
            let fragment = shape.fragment(repeats).unwrap();
            for (thread, register) in (0..32).flat_map(|thread| (0..fragment.values()).map(move |r| (thread, r))) {
                let cell = place(op, registers.eval((thread as i64, 32 * register as i64)).unwrap());
                assert_eq!((cell.lane as usize, cell.column as usize), fragment.element(thread, register), "{op}");
            }
        }
    }
}

#[test]
fn a_copy_gives_each_lane_the_row_of_its_quarter() {
    use TmemCopyShape::*;
    for shape in [Rows128x256, Rows128x128, Rows64ToAlternateQuarters, Rows64ToAdjacentQuarters, Rows32ToAllQuarters] {
        let op = CopyOp::SharedToTensorMemory { shape, is_pair: false };
        let addresses = op.bit_addresses().unwrap().offsets().unwrap();
        let read = op.bit_layout(Side::Source).unwrap().offsets().unwrap();
        // The source names the first bit of each row in the order of the rows.
        let starts: Vec<_> = (0..addresses.len()).filter(|&bit| addresses[bit] % (1 << 21) == 0).collect();
        let mut rows: Vec<_> = starts.iter().map(|&bit| read[bit]).collect();
        rows.sort_unstable();
        rows.dedup();
        assert_eq!(starts.len(), 128);
        for bit in starts {
            let lane = place(op, bit as i64).lane;
            let row = rows.binary_search(&read[bit]).unwrap() as u32;
            assert_eq!(row, shape.rows_of(lane / 32).start + lane % 32, "{op}, lane {lane}");
        }
    }
}

#[test]
fn an_accumulator_lies_in_the_quarters_of_its_data_path() {
    for path in [DataPath::FourByOne, DataPath::HalfQuarters, DataPath::TwoByTwo, DataPath::OneByFour] {
        let cells = path.cells(32).unwrap();
        let columns = 32 / path.parts();
        for index in 0..4 {
            let Quarter { first_row, rows, part } = path.quarter(index);
            for (lane, column) in (0..rows).flat_map(|lane| (0..columns).map(move |column| (lane, column))) {
                let cell = cells.eval((i64::from(first_row + lane), i64::from(part * columns + column)));
                assert_eq!(cell, Ok(i64::from(32 * index + lane + 128 * column)), "{path:?}");
            }
        }
    }
}

#[test]
fn what_is_printed_can_be_pasted() {
    let copies = constant_names().filter(|name| name.starts_with("SM100_") && !name.contains("TMA"));
    let atoms: Vec<_> = copies.map(|name| format!("Copy_Atom({name}, u8)")).collect();
    assert_eq!(atoms.len(), 173);
    let others = ["sums(make_coord(17, _), 0, 0)", "make_tmem_copy(SM100_TMEM_LOAD_16dp128b2x, sums)", "mma"];
    for text in atoms.iter().map(String::as_str).chain(others) {
        let printed = value(text);
        assert_eq!(value(&printed), printed, "{text}");
    }
}

#[test]
fn a_load_is_drawn_by_its_registers() {
    let tiled = "make_tmem_copy(SM100_TMEM_LOAD_16dp256b1x, sums((_,_), 0, 0))";
    for text in [tiled, "Copy_Atom(SM100_TMEM_STORE_16dp64b2x, f32)"] {
        let picture = evaluate(text).result.unwrap().picture(&Options::default()).unwrap();
        assert!(picture.contains("Who has it in a register") && picture.contains("T31"), "{text}");
    }
    let copy = evaluate("Copy_Atom(SM100_UTCCP_4x32dp128bit_2cta, u8)").result.unwrap();
    assert!(copy.picture(&Options::default()).unwrap_err().to_string().contains("has no picture"));
    for name in ["SM100_U8x8_LDSM_T", "SM100_U8x4_STSM_T", "SM100_SU6_DU8x16_x4_LDSM_N"] {
        let atom = evaluate(&format!("Copy_Atom({name}, u8)")).result.unwrap();
        assert!(atom.picture(&Options::default()).unwrap().contains("The 16 bytes at each"), "{name}");
    }
}

#[test]
fn a_refusal_says_what_does_not_fit() {
    for (text, reason) in [
        ("make_tmem_copy(SM100_TMEM_LOAD_32dp32b1x, sums)", "lacks some of them"),
        ("make_tmem_copy(SM100_TMEM_LOAD_32dp32b1x, layout(sums))", "must lie in tensor memory"),
        ("make_tmem_copy(SM75_U32x1_LDSM_N, sums)", "does not access tensor memory"),
        ("make_utccp_copy(SM100_TMEM_LOAD_16dp64b1x, sums)", "it takes SM100_UTCCP_"),
        ("bank_conflicts(make_tmem_copy(SM100_TMEM_LOAD_16dp64b1x, sums), sums)", "does not access shared memory"),
        ("partition_fragment_C(mma, (1024,1024))", "more than tensor memory holds"),
        ("SM100_MMA_TF32_2x1SM_SS<tf32, tf32, f32, 64, 64, Major::K, Major::K>", "M must be 128 or 256"),
        ("SM100_MMA_F16BF16_TS<f16, f16, f32, 128, 24, Major::K, Major::K>", "multiple of 16"),
        ("SM100_MMA_F16BF16_TS<f16, f16, f32, 128, 32, Major::MN, Major::K>", "K-major"),
        ("SM100_MMA_S8_SS<i8, i8, f32, 128, 32, Major::K, Major::K>", "cannot accumulate in f32"),
        ("SM100_MMA_MXF4_SS<e2m1, e2m1, f32, ue4m3, 128, 32, 32, Major::K, Major::K>", "ue4m3 for each 32"),
        ("SM100_MMA_F16BF16_SS_SPARSE<f16, f16, f32, 128, 32, Major::K, Major::K>", "is unknown"),
    ] {
        let message = evaluate(text).result.expect_err(text).to_string();
        assert!(message.contains(reason), "{text}: {message}");
    }
    let doubtful = evaluate("SM120_16x8x64_TN_VS<e2m1, e2m1, f32, ue4m3, 32>");
    assert!(doubtful.result.is_ok() && doubtful.warnings.concat().contains("no instruction with K = 64"));
}

#[test]
fn a_tensor_moves_to_the_address_that_it_is_given() {
    let moved = value("sums.data() = 0x200010; sums");
    assert_eq!(moved, "tmem_[32b](0x0020.0010) o (((16,4),64),1,1):(((65536,2097152),1),0,0)");
    assert!(value("sums.data() = 8; sums.data() = allocated; sums").starts_with("tmem_[32b](0x0000.0000) o "));
    assert_eq!(
        value("t = make_tensor(make_smem_ptr<f16>(0), 4:1); t.data() = t.data() + 8; t"),
        "smem_ptr[16b](0x10) o 4:1"
    );
}
