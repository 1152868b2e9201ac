//! The device's properties and attributes. The offsets and numbers are those of `driver_types.h` in CUDA 12 and 13.

use lanescope_sim::Gpu;

/// `cudaDevAttrMax`
const ATTRIBUTES: u32 = 148;
/// The offset of a field that a version's `cudaDeviceProp` does not have.
const ABSENT: usize = 0;

/// A property's `cudaDeviceAttr`, its offsets in the `cudaDeviceProp` of CUDA 12 and 13, its size there, and its value.
type Property = (u32, [usize; 2], usize, u64);

fn all(gpu: &Gpu, memory: u64) -> impl Iterator<Item = Property> {
    let int = |attribute, offsets, value: u32| (attribute, offsets, 4, value.into());
    let size = |attribute, offsets, value: u32| (attribute, offsets, 8, value.into());
    // This is the clock in kHz at which a bus of 5,120 bits at double data rate has the modelled bandwidth.
    let memory_clock = (gpu.speeds.dram * gpu.speeds.megahertz * 1e3 / (2.0 * 640.0)) as u32;
    let reserved = gpu.reserved_shared_bytes();
    let maximum = [1024, 1024, 1024, 64, i32::MAX as u32, 65535, 65535];
    let limits =
        (1..).zip(maximum).map(move |(attribute, maximum)| int(attribute, [316 + 4 * attribute as usize; 2], maximum));
    limits.chain([
        (0, [288; 2], 8, memory),                                    // totalGlobalMem
        size(8, [296; 2], 48 << 10),                                 // sharedMemPerBlock
        size(9, [352; 2], 64 << 10),                                 // totalConstMem
        int(10, [308; 2], 32),                                       // warpSize
        size(11, [312; 2], i32::MAX as u32),                         // memPitch
        int(12, [304; 2], gpu.speeds.registers),                     // regsPerBlock
        int(13, [348, ABSENT], (gpu.speeds.megahertz * 1e3) as u32), // clockRate
        size(14, [368; 2], 512),                                     // textureAlignment
        int(16, [388, 384], gpu.multiprocessors),                    // multiProcessorCount
        int(19, [400, 392], 1),                                      // canMapHostMemory
        int(31, [576, 560], 1),                                      // concurrentKernels
        int(36, [608, ABSENT], memory_clock),                        // memoryClockRate
        int(37, [612, 592], 5120),                                   // memoryBusWidth
        int(38, [616, 596], gpu.speeds.l2_bytes),                    // l2CacheSize
        int(39, [624, 604], 32 * gpu.resident_warps),                // maxThreadsPerMultiProcessor
        int(40, [600, 584], 1),                                      // asyncEngineCount
        int(41, [604, 588], 1),                                      // unifiedAddressing
        size(51, [376; 2], 32),                                      // texturePitchAlignment
        int(75, [360; 2], gpu.capability() / 10),                    // major
        int(76, [364; 2], gpu.capability() % 10),                    // minor
        size(81, [640, 624], gpu.shared_bytes + reserved),           // sharedMemPerMultiprocessor
        int(82, [648, 632], gpu.speeds.registers),                   // regsPerMultiprocessor
        int(83, [652, 636], 1),                                      // managedMemory
        int(89, [676, 656], 1),                                      // concurrentManagedAccess
        int(91, [684, 664], 1),                                      // canUseHostPointerForRegisteredMem
        int(95, [688, 668], 1),                                      // cooperativeLaunch
        size(97, [696, 672], gpu.shared_bytes),                      // sharedMemPerBlockOptin
        int(99, [728, 704], 1),                                      // hostRegisterSupported
        int(106, [712, 688], gpu.resident_blocks),                   // maxBlocksPerMultiProcessor
        size(111, [720, 696], reserved),                             // reservedSharedMemPerBlock
        int(115, [744, 720], 1),                                     // memoryPoolsSupported
        int(120, [772, 748], (gpu.max_cluster_blocks > 1).into()),   // clusterLaunch
    ])
}

/// An attribute that is not listed is 0: it is a feature that the device lacks, or a limit of such a feature.
pub(crate) fn attribute(gpu: &Gpu, attribute: u32) -> Option<u64> {
    let value = all(gpu, 0).find(|property| property.0 == attribute).map_or(0, |property| property.3);
    (1..ATTRIBUTES).contains(&attribute).then_some(value)
}

pub(crate) fn device_name(gpu: &Gpu) -> String {
    format!("{} (lanescope)", gpu.card)
}

/// The bytes of a `cudaDeviceProp`.
pub(crate) fn of_device(gpu: &Gpu, memory: u64, major: u64) -> Vec<u8> {
    let version = usize::from(major > 12);
    let mut bytes = device_name(gpu).into_bytes();
    bytes.resize([1032, 1008][version], 0);
    for (_, offsets, size, value) in all(gpu, memory).filter(|property| property.1[version] != ABSENT) {
        bytes[offsets[version]..][..size].copy_from_slice(&value.to_le_bytes()[..size]);
    }
    bytes
}
