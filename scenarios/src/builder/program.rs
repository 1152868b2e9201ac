//! A finished kernel, with its launch.

use lanescope_sim::{self as sim, Argument, Device, Launch, Module, TensorMap, Type, encode_tensor_map};

use crate::{Error, Result, refuse};

/// PTX, and all that it takes to launch it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Program {
    /// The module, which has one kernel.
    pub ptx: String,
    /// The number of blocks in x, y and z.
    pub grid: [u32; 3],
    /// The threads of a block.
    pub threads: u32,
    /// The blocks of a cluster, which are neighbours along x.
    pub cluster: u32,
    /// Its dynamic shared memory, in bytes.
    pub shared: u32,
    /// The buffers, whose addresses are the first parameters of the kernel.
    pub buffers: Vec<Buffer>,
    /// The tensor maps, which are the other parameters.
    pub tensor_maps: Vec<BufferMap>,
}

/// A tensor map of a whole buffer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BufferMap {
    /// The index of the buffer.
    pub buffer: usize,
    /// The map, with the address 0.
    pub map: TensorMap,
}

/// A dense, row-major tensor in global memory.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Buffer {
    /// The name that findings use for the buffer.
    pub name: String,
    /// The type of its elements.
    pub ty: Type,
    /// The extents, outermost first.
    pub shape: Vec<u64>,
}

impl Buffer {
    fn width(&self) -> usize {
        self.ty.bits() as usize / 8
    }

    fn len(&self) -> usize {
        self.shape.iter().product::<u64>() as usize
    }
}

/// A program on a device, with its buffers.
#[derive(Debug)]
#[non_exhaustive]
pub struct Loaded {
    /// The module, to pass to [`Device::launch`].
    pub module: Module,
    /// The launch, to pass to [`Device::launch`]. Its tensors are the buffers.
    pub launch: Launch,
    buffers: Vec<Buffer>,
}

impl Program {
    /// The kernel's arguments, if its buffers are at these addresses.
    pub fn arguments(&self, addresses: &[u64]) -> Result<Vec<Argument>> {
        let encoded = |BufferMap { buffer, map }: &BufferMap| {
            let Some(&address) = addresses.get(*buffer) else { refuse!("buffer {buffer} has no address") };
            let mut map = map.clone();
            map.address = address;
            encode_tensor_map(&map).map(|bytes| Argument::Bytes(bytes.into())).map_err(Error::Invalid)
        };
        let pointers = addresses.iter().map(|&address| Ok(Argument::Address(address)));
        pointers.chain(self.tensor_maps.iter().map(encoded)).collect()
    }

    /// Loads the PTX, and allocates the buffers, which start as zeros.
    pub fn load(&self, device: &mut Device) -> Result<Loaded> {
        let module = device.load(&self.ptx)?;
        let mut launch = Launch::new(self.grid, [self.threads, 1, 1], Vec::new());
        launch.shared = self.shared;
        for buffer in &self.buffers {
            let address = device.allocate(&buffer.name, (buffer.len() * buffer.width()) as u64)?;
            let mut tensor = sim::Tensor::new(&buffer.name, address, buffer.width() as u64, buffer.shape.clone());
            tensor.ty = Some(buffer.ty);
            launch.tensors.push(tensor);
        }
        launch.arguments = self.arguments(&launch.tensors.iter().map(|tensor| tensor.address).collect::<Vec<_>>())?;
        launch.cluster = (self.cluster > 1).then_some([self.cluster, 1, 1]);
        Ok(Loaded { module, launch, buffers: self.buffers.clone() })
    }
}

impl Loaded {
    fn buffer(&self, name: &str) -> Result<(&Buffer, u64)> {
        let found = self.buffers.iter().zip(&self.launch.tensors).find(|(buffer, _)| buffer.name == name);
        found.map_or_else(|| refuse!("there is no buffer `{name}`"), |(buffer, tensor)| Ok((buffer, tensor.address)))
    }

    /// Sets the element at each row-major index to the nearest value of its type.
    pub fn write(&self, device: &mut Device, name: &str, value: impl FnMut(usize) -> f64) -> Result<()> {
        let (buffer, address) = self.buffer(name)?;
        let bytes = |x| buffer.ty.nearest(x).unwrap_or(0).to_le_bytes().into_iter().take(buffer.width());
        Ok(device.write(address, &(0..buffer.len()).map(value).flat_map(bytes).collect::<Vec<_>>())?)
    }

    /// The elements, in row-major order.
    pub fn read(&self, device: &Device, name: &str) -> Result<Vec<f64>> {
        let (buffer, address) = self.buffer(name)?;
        let mut bytes = vec![0; buffer.len() * buffer.width()];
        device.read(address, &mut bytes)?;
        let bits = |element: &[u8]| element.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
        Ok(bytes.chunks(buffer.width()).map(|element| buffer.ty.number(bits(element)).unwrap_or(f64::NAN)).collect())
    }
}
