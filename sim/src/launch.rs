//! What to run, and whether its arguments fit the kernel.

use lanescope_isa::{Kernel, Parameter, Type};

use crate::detail::NamedAddress;
use crate::{Error, View};

const MAX_PARAMETER_BYTES: u64 = 32764;

/// One launch of a kernel.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Launch {
    /// The kernel's name. It may be left out if the module has one kernel.
    pub kernel: Option<String>,
    /// Blocks in x, y and z.
    pub grid: [u32; 3],
    /// Threads of a block in x, y and z.
    pub block: [u32; 3],
    /// Blocks of a cluster in x, y and z. With `None` they are what the kernel requires, or else one.
    pub cluster: Option<[u32; 3]>,
    /// Dynamic shared memory, in bytes.
    pub shared: u32,
    /// The registers of a thread, as `ptxas -v` gives them. The cycle model estimates them otherwise.
    pub registers: Option<u32>,
    /// One for each parameter.
    pub arguments: Vec<Argument>,
    /// Shapes, so that findings can name elements.
    pub tensors: Vec<Tensor>,
    /// The arrays whose elements do not fill their allocations, and those that share one with them.
    pub views: Vec<View>,
    /// Whether all blocks are promised to be resident at once. With `None`, they are if the kernel has a grid barrier.
    pub cooperative: Option<bool>,
    /// Products of those tensors that the kernel is meant to compute, such as `C[m,n] = A[m,k] * B[n,k]`.
    pub intents: Vec<String>,
}

/// The value of a kernel's parameter.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Argument {
    /// A pointer.
    Address(u64),
    /// Stored at the parameter's width, or converted if the parameter is `.f32` or `.f64`.
    Integer(i128),
    /// Stored as the float of the parameter's width. A parameter of an integer type takes only a whole number.
    Float(f64),
    /// The very bytes, as for a struct.
    Bytes(Vec<u8>),
}

/// A named, dense, row-major view of device memory.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tensor {
    /// What findings call it.
    pub name: String,
    /// The address of its first element.
    pub address: u64,
    /// The size of an element.
    pub element_bytes: u64,
    /// Extents, outermost first.
    pub shape: Vec<u64>,
    /// The type of its elements, so that an [`Inspection`](crate::inspect::Inspection) can show numbers.
    pub ty: Option<Type>,
}

impl Tensor {
    /// A view of the memory at `address`.
    pub fn new(name: impl Into<String>, address: u64, element_bytes: u64, shape: Vec<u64>) -> Self {
        Self { name: name.into(), address, element_bytes, shape, ty: None }
    }

    /// The element at an address. The first coordinate may lie outside the shape.
    #[doc(hidden)]
    pub fn element_at(&self, address: u64) -> Option<NamedAddress> {
        let mut index =
            i128::from(address.wrapping_sub(self.address) as i64).checked_div_euclid(self.element_bytes.into())?;
        let mut coordinates = Vec::new();
        for &extent in self.shape.get(1..)?.iter().rev() {
            coordinates.push(index.checked_rem_euclid(extent.into())? as i64);
            index = index.div_euclid(extent.into());
        }
        coordinates.push(index as i64);
        coordinates.reverse();
        Some(NamedAddress::Element { tensor: self.name.clone(), coordinates })
    }
}

fn refuse<T>(message: String) -> Result<T, Error> {
    Err(Error::Launch(message))
}

impl Launch {
    /// A launch of a module's only kernel, without dynamic shared memory.
    pub fn new(grid: [u32; 3], block: [u32; 3], arguments: Vec<Argument>) -> Self {
        Self {
            kernel: None,
            grid,
            block,
            cluster: None,
            shared: 0,
            registers: None,
            arguments,
            tensors: Vec::new(),
            views: Vec::new(),
            cooperative: None,
            intents: Vec::new(),
        }
    }

    pub(crate) fn threads(&self) -> u64 {
        self.block.iter().fold(1, |threads, &extent| threads.saturating_mul(extent.into()))
    }

    pub(crate) fn blocks(&self) -> u64 {
        self.grid.iter().copied().map(u64::from).product()
    }

    /// The contents of the parameter space, as a driver would fill it.
    #[doc(hidden)]
    pub fn parameter_bytes(&self, kernel: &Kernel) -> Result<Vec<u8>, Error> {
        let name = &kernel.name;
        let wanted = kernel.parameters.len();
        let given = self.arguments.len();
        if wanted != given {
            let how = if given < wanted { "few" } else { "many" };
            let types = kernel.parameters.iter().map(type_of).collect::<Vec<_>>().join(", ");
            return refuse(format!(
                "too {how} arguments: `{name}` takes {wanted} ({types}), and the launch gives {given}"
            ));
        }
        let mut bytes = Vec::new();
        for (position, (parameter, argument)) in kernel.parameters.iter().zip(&self.arguments).enumerate() {
            if parameter.offset + parameter.bytes > MAX_PARAMETER_BYTES {
                return refuse(format!("the parameters of `{name}` take more than {MAX_PARAMETER_BYTES} bytes"));
            }
            bytes.resize(parameter.offset as usize, 0);
            bytes.extend(argument.encode(parameter).or_else(|why| {
                refuse(format!(
                    "argument {} is {why}, but `{}` is {}",
                    position + 1,
                    parameter.name,
                    type_of(parameter)
                ))
            })?);
        }
        Ok(bytes)
    }
}

fn type_of(parameter: &Parameter) -> String {
    parameter.ty.map_or_else(|| format!("a struct of {} bytes", parameter.bytes), |ty| format!(".{}", ty.name()))
}

impl Argument {
    /// The argument's bytes. If it does not fit the parameter, the error says what the argument is.
    fn encode(&self, parameter: &Parameter) -> Result<Vec<u8>, String> {
        let bytes = parameter.bytes as usize;
        let is_float = parameter.ty.is_some_and(Type::is_float);
        let is_integer = parameter.ty.is_some_and(|ty| ty.name().starts_with(['u', 's']));
        let fits =
            |n: i128| bytes == 16 || (1..=8).contains(&bytes) && (-1 << (8 * bytes - 1)..1 << (8 * bytes)).contains(&n);
        match *self {
            Self::Bytes(ref given) if given.len() == bytes => Ok(given.clone()),
            Self::Bytes(ref given) => Err(format!("{} bytes long", given.len())),
            Self::Address(address) if bytes == 8 && !is_float => Ok(address.to_le_bytes().into()),
            Self::Address(_) => Err("an address".into()),
            Self::Integer(n) if is_float => Self::Float(n as f64).encode(parameter),
            Self::Integer(n) if fits(n) => Ok(n.to_le_bytes()[..bytes].into()),
            Self::Integer(n) => Err(format!("the integer {n}")),
            Self::Float(x) if is_integer && x.fract() == 0.0 && fits(x as i128) => {
                Self::Integer(x as i128).encode(parameter)
            }
            Self::Float(x) if is_integer => Err(format!("the float {x}")),
            Self::Float(x) if bytes == 8 => Ok(x.to_le_bytes().into()),
            Self::Float(x) if bytes == 4 => Ok((x as f32).to_le_bytes().into()),
            Self::Float(x) if bytes == 2 => Ok(half::f16::from_f64(x).to_le_bytes().into()),
            Self::Float(x) => Err(format!("the float {x}")),
        }
    }
}
