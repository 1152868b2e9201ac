//! A launch that is ready to run, from a launch file or from a scenario.

use std::io;
use std::path::{Path, PathBuf};

use lanescope_scenarios::Scenario;
use lanescope_scenarios::builder::Loaded;
use lanescope_sim::{Argument, Device, Error, Launch, Location, Module, Options, Report, Text};

use crate::Failure;
use crate::files::{Ptx, find_source};
use crate::flags::Flags;
use crate::launch_file::{Buffer, LaunchFile};
use crate::tensor::DType;

pub(crate) struct Prepared {
    pub(crate) ptx: Ptx,
    pub(crate) device: Device,
    pub(crate) buffers: Vec<Buffer>,
    pub(crate) origin: Origin,
}

pub(crate) enum Origin {
    File {
        path: PathBuf,
        file: LaunchFile,
        module: Module,
        launch: Launch,
    },
    Scenario(Scenario, Loaded),
    /// From Python.
    Host(Module, Launch),
}

/// For [`write_safetensors`](crate::tensor::write_safetensors).
pub(crate) fn device_reader(device: &Device) -> impl Fn(&Buffer, usize, &mut [u8]) -> io::Result<()> {
    |buffer, offset, piece| device.read(buffer.address + offset as u64, piece).map_err(io::Error::other)
}

impl Origin {
    pub(crate) fn kernel(&self) -> (&Module, &Launch) {
        match self {
            Self::File { module, launch, .. } | Self::Scenario(_, Loaded { module, launch, .. }) => (module, launch),
            Self::Host(module, launch) => (module, launch),
        }
    }
}

impl Prepared {
    pub(crate) fn from_file(path: &Path, flags: &Flags) -> Result<Self, Failure> {
        let file = LaunchFile::read(path)?;
        let (mut device, limits) = (flags.device(), flags.limits());
        let mut ptx = file.ptx(flags.gpu(), limits)?;
        let module = ptx.load(&mut device, limits, file.kernel.as_deref())?;
        let (launch, buffers) =
            file.set_up(&mut device, limits, flags.threads).map_err(|why| format!("{}: {why}", path.display()))?;
        Ok(Self { ptx, device, buffers, origin: Origin::File { path: path.into(), file, module, launch } })
    }

    pub(crate) fn from_scenario(scenario: Scenario, mut device: Device) -> Result<Self, Failure> {
        let (loaded, program) = (scenario.load(&mut device)?, scenario.program());
        let buffers = program.buffers.iter().zip(&loaded.launch.tensors).map(|(buffer, tensor)| Buffer {
            address: tensor.address,
            ..Buffer::on_host(&buffer.name, DType::of(buffer.ty), buffer.shape.clone())
        });
        let ptx = Ptx { path: "kernel.ptx".into(), text: program.ptx.clone() };
        Ok(Self { ptx, device, buffers: buffers.collect(), origin: Origin::Scenario(scenario, loaded) })
    }

    /// The launch as it would be with the buffers at other addresses.
    pub(crate) fn launch_at(&self, addresses: &[u64]) -> Result<Launch, String> {
        let mut launch = self.origin.kernel().1.clone();
        launch.arguments = match &self.origin {
            Origin::File { file, .. } => {
                file.arguments(&self.buffers.iter().map(|it| &it.name[..]).zip(addresses.iter().copied()).collect())?
            }
            Origin::Scenario(..) => addresses.iter().copied().map(Argument::Address).collect(),
            Origin::Host(..) => return Err("a launch from Python cannot be moved to a card".into()),
        };
        Ok(launch)
    }

    pub(crate) fn simulate<T>(
        &mut self,
        flags: &Flags,
        run: impl FnOnce(&mut Device, &Module, &Launch, Options) -> Result<T, Error>,
    ) -> Result<T, Failure> {
        let (module, launch) = self.origin.kernel();
        flags
            .with_options(|options| run(&mut self.device, module, launch, options))
            .map_err(|error| self.explain(error))
    }

    /// Adds a `mismatch` for each buffer that differs from its expected tensor, or from the scenario's reference.
    pub(crate) fn verify(&self, report: &mut Report) -> Result<(), Failure> {
        if let Origin::Scenario(scenario, loaded) = &self.origin {
            scenario.verify(&self.device, loaded, report)?;
        }
        for (buffer, expected) in self.buffers.iter().filter_map(|buffer| Some((buffer, buffer.expected.as_ref()?))) {
            if !report.complete {
                report.notes.push(format!("`{}` was not compared, since the run stopped early", buffer.name));
                continue;
            }
            match expected.compare(&buffer.name, buffer.dtype, &self.contents(buffer)?) {
                Some(finding) => report.findings.push(finding),
                None => report.notes.push(format!("`{}` matches the expected tensor", buffer.name)),
            }
        }
        Ok(())
    }

    pub(crate) fn contents(&self, buffer: &Buffer) -> Result<Vec<u8>, Failure> {
        let mut data = vec![0; buffer.bytes];
        self.device.read(buffer.address, &mut data).map(|()| data).map_err(|error| self.explain(error))
    }

    pub(crate) fn reader(&self) -> impl Fn(&Buffer, usize, &mut [u8]) -> io::Result<()> {
        device_reader(&self.device)
    }

    pub(crate) fn explain(&self, error: Error) -> Failure {
        match (error, &self.origin) {
            (Error::Launch(why), Origin::File { path, .. }) => format!("{}: {why}", path.display()).into(),
            (other, _) => self.ptx.explain(other),
        }
    }

    /// What the kernel printed, and the report.
    pub(crate) fn text(&self, report: &Report) -> String {
        let text =
            self.render(report.findings.iter().flat_map(|finding| &finding.locations), |text| text.report(report));
        let gap = if report.output.is_empty() || report.output.ends_with('\n') { "" } else { "\n" };
        format!("{}{gap}{text}", report.output)
    }

    /// Calls `render` with a renderer that can quote the sources of these locations.
    pub(crate) fn render<'a>(
        &self,
        locations: impl Iterator<Item = &'a Location>,
        render: impl FnOnce(&Text) -> String,
    ) -> String {
        self.ptx.render(locations, |name| self.source(name), render)
    }

    /// The path and the text of a source that the PTX names.
    pub(crate) fn source(&self, name: &str) -> Option<(String, String)> {
        match &self.origin {
            Origin::File { file, .. } => find_source(name, &[self.ptx.folder(), &file.folder]),
            Origin::Host(..) => find_source(name, &[self.ptx.folder()]),
            Origin::Scenario(scenario, _) => {
                let mut sources = scenario.sources().into_iter();
                sources.find(|(path, _)| path.replace('\\', "/") == name).map(|(_, text)| (name.into(), text.into()))
            }
        }
    }
}
