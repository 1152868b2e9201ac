//! What the device says of itself. The offsets and numbers are those of `driver_types.h` in CUDA 12 and 13.

use lanescope_sim::Gpu;

/// `cudaDevAttrMax`
const ATTRIBUTES: u32 = 148;
/// Where a version's `cudaDeviceProp` does not have the field.
const ABSENT: usize = 0;
const RESERVED_SHARED: u32 = 1024;

/// Its `cudaDeviceAttr`, its offsets in the `cudaDeviceProp` of CUDA 12 and 13, its size there, and its value.
type Property = (u32, [usize; 2], usize, u64);

fn all(gpu: &Gpu, memory: u64) -> impl Iterator<Item = Property> {
    let (int, size) = (
        |attribute, offsets, value: u32| (attribute, offsets, 4, value.into()),
        |attribute, offsets, value: u32| (attribute, offsets, 8, value.into()),
    );
    // As a bus of 5,120 bits at double data rate would have it, in kHz.
    let memory_clock = (gpu.speeds.dram * gpu.speeds.megahertz * 1e3 / (2.0 * 640.0)) as u32;
    let most = [1024, 1024, 1024, 64, i32::MAX as u32, 65535, 65535];
    let limits = (1..).zip(most).map(move |(attribute, most)| int(attribute, [316 + 4 * attribute as usize; 2], most));
    limits.chain([
        (0, [288; 2], 8, memory),
        size(8, [296; 2], 48 << 10),             // shared memory of a block
        size(9, [352; 2], 64 << 10),             // constant memory
        int(10, [308; 2], 32),                   // the warp
        size(11, [312; 2], i32::MAX as u32),     // the largest pitch
        int(12, [304; 2], gpu.speeds.registers), // of a block
        int(13, [348, ABSENT], (gpu.speeds.megahertz * 1e3) as u32), // the clock
        size(14, [368; 2], 512),                 // alignment
        int(16, [388, 384], gpu.multiprocessors),
        int(19, [400, 392], 1), // it can map host memory
        int(31, [576, 560], 1), // concurrent kernels
        int(36, [608, ABSENT], memory_clock),
        int(37, [612, 592], 5120),
        int(38, [616, 596], gpu.speeds.l2_bytes),
        int(39, [624, 604], 32 * gpu.resident_warps),
        int(40, [600, 584], 1), // copy engines
        int(41, [604, 588], 1), // unified addresses
        size(51, [376; 2], 32), // the alignment of a pitch
        int(75, [360; 2], gpu.capability() / 10),
        int(76, [364; 2], gpu.capability() % 10),
        size(81, [640, 624], gpu.shared_bytes + RESERVED_SHARED), // of a multiprocessor
        int(82, [648, 632], gpu.speeds.registers),                // of a multiprocessor
        int(83, [652, 636], 1),                                   // managed memory
        int(89, [676, 656], 1),                                   // the host may use managed memory while a kernel runs
        int(91, [684, 664], 1),                                   // kernels reach registered memory by its host address
        int(95, [688, 668], 1),                                   // cooperative launches
        size(97, [696, 672], gpu.shared_bytes),                   // of a block that asks
        int(99, [728, 704], 1),                                   // `cudaHostRegister`
        int(106, [712, 688], gpu.resident_blocks),
        size(111, [720, 696], RESERVED_SHARED),
        int(115, [744, 720], 1), // `cudaMallocAsync`
    ])
}

/// What is not listed is a feature that the device does not have, or a limit of one.
pub(crate) fn attribute(gpu: &Gpu, attribute: u32) -> Option<u64> {
    let value = all(gpu, 0).find(|property| property.0 == attribute).map_or(0, |property| property.3);
    (1..ATTRIBUTES).contains(&attribute).then_some(value)
}

/// A `cudaDeviceProp`.
pub(crate) fn of_device(gpu: &Gpu, memory: u64, major: u64) -> Vec<u8> {
    let (version, mut bytes) = (usize::from(major > 12), format!("{} (lanescope)", gpu.card).into_bytes());
    bytes.resize([1032, 1008][version], 0);
    for (_, offsets, size, value) in all(gpu, memory).filter(|property| property.1[version] != ABSENT) {
        bytes[offsets[version]..][..size].copy_from_slice(&value.to_le_bytes()[..size]);
    }
    bytes
}
