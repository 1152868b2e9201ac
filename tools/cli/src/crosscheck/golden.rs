//! Golden files: a card's buffers as safetensors, whose metadata identifies the launch. See `docs/tasks/crosscheck.md`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use lanescope_isa::significant_tokens;
use lanescope_session::config::{MachineOptions, on_or_off};
use lanescope_session::files::{PendingFile, cannot, hex};
use lanescope_session::launch_file::Buffer;
use lanescope_session::prepared::Prepared;
use lanescope_session::tensor::{Tensor, read_metadata, reader_of, write_safetensors};
use lanescope_session::{LaunchSettings, Session};
use lanescope_sim::{Comparison, Gpu, Report};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::Failure;

const FORMAT: &str = "lanescope-golden";
const VERSION: &str = "1";

/// Hashes of everything that determines a launch's results. Changing what is hashed makes all golden files stale.
#[derive(Serialize, Deserialize)]
pub(super) struct LaunchHashes {
    ptx_sha256: String,
    inputs_sha256: String,
}

#[derive(Serialize, Deserialize)]
struct Header {
    format: String,
    version: String,
    device: String,
    driver: String,
    arch: String,
    fmad: String,
    method: String,
    #[serde(flatten)]
    hashes: LaunchHashes,
}

pub(crate) struct Golden {
    pub(super) path: PathBuf,
    header: Header,
}

/// Hashes each piece with its length, so that no two lists of pieces give the same bytes.
#[derive(Default)]
struct Hasher(Sha256);

impl Hasher {
    fn add(&mut self, piece: impl AsRef<[u8]>) {
        self.0.update((piece.as_ref().len() as u64).to_le_bytes());
        self.0.update(piece);
    }

    fn finish(self) -> String {
        hex(&self.0.finalize())
    }
}

impl LaunchHashes {
    /// Hashes a launch. It must not have run yet, since its buffers are hashed.
    pub(super) fn of(prepared: &Prepared) -> Result<Self, Failure> {
        let mut ptx = Hasher::default();
        let mut inputs = Hasher::default();
        for token in significant_tokens(&prepared.ptx.text) {
            ptx.add(token);
        }

        // In the order of their names, the buffers are taken to lie 2^40 bytes apart.
        let mut buffers: Vec<_> = prepared.buffers.iter().collect();
        buffers.sort_by_key(|buffer| &buffer.name);
        let address = |buffer: &Buffer| (buffers.partition_point(|other| other.name <= buffer.name) as u64) << 40;
        let launch = prepared.launch_at(&prepared.buffers.iter().map(address).collect::<Vec<_>>())?;
        let kernel = prepared.origin.kernel().0.kernel(launch.kernel.as_deref());
        let call = kernel.and_then(|kernel| Ok((launch.parameter_bytes(&kernel)?, kernel.name)));
        let (parameters, name) = call.map_err(|error| prepared.explain(error))?;
        inputs.add(name);
        for n in launch.grid.iter().chain(&launch.block).chain([&launch.shared]).chain(launch.cluster.iter().flatten())
        {
            inputs.add(n.to_le_bytes());
        }
        inputs.add(parameters);
        for buffer in buffers {
            inputs.add(&buffer.name);
            inputs.add(prepared.contents(buffer)?);
        }
        Ok(Self { ptx_sha256: ptx.finish(), inputs_sha256: inputs.finish() })
    }

    pub(super) fn record(
        self,
        path: &Path,
        card: &Comparison,
        gpu: &Gpu,
        fmad: bool,
        buffers: &[Buffer],
        results: &[Vec<u8>],
    ) -> Result<PendingFile, String> {
        let Comparison { device, driver, method, .. } = card.clone();
        let [format, version, arch, fmad] = [FORMAT, VERSION, gpu.arch, on_or_off(fmad)].map(String::from);
        let header = Header { format, version, device, driver, arch, fmad, method, hashes: self };
        PendingFile::new(path)?.write(|to| {
            let metadata: BTreeMap<String, String> = serde_json::to_value(header).and_then(serde_json::from_value)?;
            write_safetensors(to, buffers, metadata, reader_of(buffers, results))
        })
    }
}

impl Golden {
    pub(super) fn read(path: &Path) -> Result<Self, String> {
        let metadata = read_metadata(path)?;
        let header = match ["format", "version"].map(|key| metadata.get(key).map(String::as_str)) {
            [Some(FORMAT), Some(VERSION)] => {
                serde_json::to_value(&metadata).and_then(serde_json::from_value).map_err(|error| error.to_string())
            }
            [Some(FORMAT), Some(version)] => Err(format!("its version is {version}, which needs a newer lanescope")),
            _ => Err("it is no golden file; `lanescope crosscheck --record` makes one".into()),
        };
        header.map(|header| Self { path: path.into(), header }).map_err(|why| cannot("read", path, why))
    }

    /// Sets `--arch` and `--fmad` to those of the recording, unless they were given.
    pub(super) fn fill_in_options(&self, flags: &mut MachineOptions) -> Result<(), String> {
        let Header { arch, fmad, .. } = &self.header;
        if on_or_off(*flags.fmad.get_or_insert(fmad != "off")) != fmad {
            return Err(format!("`{}` was recorded with `--fmad {fmad}`", self.path.display()));
        }
        flags.arch = flags.arch.or(Gpu::ALL.iter().copied().find(|gpu| gpu.arch == arch));
        let unknown = || format!("`{}` was recorded on {arch}: choose an `--arch` for it", self.path.display());
        flags.arch.map(drop).ok_or_else(unknown)
    }

    pub(super) fn run(&self, session: &Session, prepared: &mut Prepared) -> Result<Report, Failure> {
        let Self { path, header } = self;
        let now = LaunchHashes::of(prepared)?;
        let changed =
            match (now.ptx_sha256 == header.hashes.ptx_sha256, now.inputs_sha256 == header.hashes.inputs_sha256) {
                (true, true) => None,
                (false, true) => Some("the PTX has"),
                (true, false) => Some("the launch or its inputs have"),
                (false, false) => Some("the PTX and the launch or its inputs have"),
            };
        if let Some(changed) = changed {
            let advice = "record it again with `lanescope crosscheck --record`";
            return Err(
                format!("`{}` is stale: {changed} changed since it was recorded; {advice}", path.display()).into()
            );
        }

        let mut report = session.simulate(prepared, LaunchSettings::default())?;
        if !report.complete {
            report.notes.push("the golden file was not compared, since the run stopped early".into());
            return Ok(report);
        }
        let mut comparison = Comparison::default();
        comparison.backend = "golden";
        comparison.method = header.method.clone();
        comparison.device = header.device.clone();
        comparison.driver = header.driver.clone();
        let recorded = |_, buffer: &Buffer| {
            let data = Some(Tensor::read(path, &buffer.name, u64::MAX)?.data).filter(|data| data.len() == buffer.bytes);
            data.ok_or_else(|| {
                cannot("read", path, format!("its `{}` has another size than the launch's", buffer.name))
            })
        };
        super::card::compare(prepared, &mut report, comparison, &header.arch, recorded)?;
        Ok(report)
    }
}
