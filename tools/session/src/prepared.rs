//! A launch that is ready to run, from a launch file, from a scenario or from Python.

use std::io;
use std::path::{Path, PathBuf};

use lanescope_scenarios::Scenario;
use lanescope_scenarios::builder::Loaded;
use lanescope_sim::inspect::Inspection;
use lanescope_sim::{Device, Error, Launch, Module, Report, View};

use crate::files::{Ptx, Sources};
use crate::launch_file::{Buffer, LaunchFile};
use crate::tensor::DType;
use crate::{Failure, Session};

pub struct Prepared {
    pub ptx: Ptx,
    pub sources: Sources,
    pub device: Device,
    pub buffers: Vec<Buffer>,
    pub origin: LaunchSource,
}

pub enum LaunchSource {
    File {
        path: PathBuf,
        file: LaunchFile,
        module: Module,
        launch: Launch,
    },
    Scenario(Scenario, Loaded),
    /// A launch from Python.
    Host(Module, Launch),
}

impl LaunchSource {
    pub fn kernel(&self) -> (&Module, &Launch) {
        match self {
            Self::File { module, launch, .. } | Self::Scenario(_, Loaded { module, launch, .. }) => (module, launch),
            Self::Host(module, launch) => (module, launch),
        }
    }
}

impl Prepared {
    pub(crate) fn from_file(path: &Path, session: &Session) -> Result<Self, Failure> {
        let machine = &session.config.machine;
        let inputs = &session.inputs;
        let file = LaunchFile::read(path)?;
        inputs.add(path);
        let limits = machine.limits();
        let (mut ptx, code_folder) = file.ptx(machine, inputs)?;
        let mut device = machine.device_for(&ptx.text);
        let module = ptx.load(&mut device, limits, file.kernel.as_deref())?;
        let set_up = file.set_up(&mut device, &module, machine, inputs);
        let (launch, buffers) = set_up.map_err(|why| format!("{}: {why}", path.display()))?;
        let sources = Sources::within([&[code_folder, file.folder.clone()], &machine.sources[..]].concat(), inputs);
        Ok(Self {
            ptx,
            sources,
            device,
            buffers,
            origin: LaunchSource::File { path: path.into(), file, module, launch },
        })
    }

    pub(crate) fn from_scenario(scenario: Scenario, session: &Session) -> Result<Self, Failure> {
        let mut device = session.config.machine.device();
        let sources = Sources::within(Vec::new(), &session.inputs);
        for (path, text) in scenario.sources() {
            sources.insert(path.replace('\\', "/"), text);
        }
        let loaded = scenario.load(&mut device)?;
        let program = scenario.program();
        let buffers = program.buffers.iter().zip(&loaded.launch.tensors).map(|(buffer, tensor)| Buffer {
            address: tensor.address,
            ..Buffer::on_host(&buffer.name, DType::of(buffer.ty), buffer.shape.clone())
        });
        let ptx = Ptx { path: "kernel.ptx".into(), text: program.ptx.as_str().into() };
        Ok(Self { ptx, sources, device, buffers: buffers.collect(), origin: LaunchSource::Scenario(scenario, loaded) })
    }

    /// The launch as it would be with the buffers at other addresses.
    pub fn launch_at(&self, addresses: &[u64]) -> Result<Launch, String> {
        let mut launch = self.origin.kernel().1.clone();
        launch.arguments = match &self.origin {
            LaunchSource::File { file, .. } if file.needs_addresses() => {
                return Err(
                    "a launch with `[variables]`, or with addresses in a buffer, cannot be moved to a card".into()
                );
            }
            LaunchSource::File { file, .. } => file.arguments_at(&self.buffers, addresses)?,
            LaunchSource::Scenario(scenario, _) => {
                scenario.program().arguments(addresses).map_err(|error| error.to_string())?
            }
            LaunchSource::Host(..) => return Err("a launch from Python cannot be moved to a card".into()),
        };
        Ok(launch)
    }

    /// The arrays that findings name: the views of a launch from Python, and otherwise the buffers.
    pub(crate) fn arrays(&self) -> Vec<View> {
        let view = |buffer: &Buffer| {
            let mut view = View::row_major(&buffer.name, buffer.address, buffer.dtype.bytes() as u64, &buffer.shape);
            view.ty = Some(buffer.dtype.in_ptx());
            view
        };
        if let LaunchSource::Host(_, launch) = &self.origin {
            launch.views.clone()
        } else {
            self.buffers.iter().map(view).collect()
        }
    }

    /// Renders the answer to a query as text.
    pub fn inspection_text(&self, inspection: &Inspection) -> String {
        let stores = inspection.trace.iter().flat_map(|trace| &trace.departures).flat_map(|store| &store.locations);
        let stages = inspection.why.iter().flat_map(|why| why.stages.iter().map(|stage| &stage.location));
        let decisions = inspection.why.iter().flat_map(|why| why.decisions.iter().map(|decision| &decision.location));
        let locations =
            inspection.stop.iter().flat_map(|stop| &stop.locations).chain(stores).chain(stages).chain(decisions);
        self.ptx.render(locations, &self.sources, |text| text.inspection(inspection))
    }

    pub fn contents(&self, buffer: &Buffer) -> Result<Vec<u8>, Failure> {
        let mut data = vec![0; buffer.bytes];
        self.device.read(buffer.address, &mut data).map(|()| data).map_err(|error| self.explain(error))
    }

    /// Returns a reader of the buffers on the device, for [`write_safetensors`](crate::tensor::write_safetensors).
    pub fn reader(&self) -> impl Fn(&Buffer, usize, &mut [u8]) -> io::Result<()> {
        |buffer, offset, piece| self.device.read(buffer.address + offset as u64, piece).map_err(io::Error::other)
    }

    pub fn explain(&self, error: Error) -> Failure {
        match (error, &self.origin) {
            (Error::Launch(why) | Error::Rejected(_, why), LaunchSource::File { path, .. }) => {
                format!("{}: {why}", path.display()).into()
            }
            (other, _) => self.ptx.explain(other),
        }
    }

    /// The kernel's `printf` output, followed by the report as text.
    pub fn text(&self, report: &Report) -> String {
        let gap = if report.output.is_empty() || report.output.ends_with('\n') { "" } else { "\n" };
        format!("{}{gap}{}", report.output, self.ptx.report(report, &self.sources))
    }
}
