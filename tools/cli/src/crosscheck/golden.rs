//! Golden files: a card's buffers as safetensors, whose metadata says what they came of. See `docs/crosscheck.md`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use lanescope_isa::essence;
use lanescope_sim::{Comparison, Gpu, Report};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::Failure;
use lanescope_session::config::{Machine, switch};
use lanescope_session::files::{Pending, cannot, hex};
use lanescope_session::launch_file::Buffer;
use lanescope_session::prepared::Prepared;
use lanescope_session::tensor::{Tensor, read_metadata, reader_of, write_safetensors};
use lanescope_session::{Extras, Session};

const FORMAT: &str = "lanescope-golden";
const VERSION: &str = "1";

/// Hashes of all that decides a launch's results. Stored files depend on the very bytes that go into them.
#[derive(Serialize, Deserialize)]
pub(super) struct Stamp {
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
    stamp: Stamp,
}

pub(crate) struct Golden {
    pub(super) path: PathBuf,
    header: Header,
}

/// Takes pieces with their lengths, so that no two lists of them give the same bytes.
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

impl Stamp {
    /// Takes the stamp of a launch before it runs.
    pub(super) fn of(prepared: &Prepared) -> Result<Self, Failure> {
        let (mut ptx, mut inputs) = (Hasher::default(), Hasher::default());
        essence(&prepared.ptx.text).for_each(|token| ptx.add(token));

        // In the order of their names, the buffers are taken to lie 2^40 bytes apart.
        let mut buffers: Vec<_> = prepared.buffers.iter().collect();
        buffers.sort_by_key(|buffer| &buffer.name);
        let address = |own: &Buffer| (buffers.partition_point(|other| other.name <= own.name) as u64) << 40;
        let launch = prepared.launch_at(&prepared.buffers.iter().map(address).collect::<Vec<_>>())?;
        let kernel = prepared.origin.kernel().0.kernel(launch.kernel.as_deref());
        let call = kernel.and_then(|kernel| Ok((launch.parameter_bytes(&kernel)?, kernel.name)));
        let (parameters, name) = call.map_err(|error| prepared.explain(error))?;
        inputs.add(name);
        launch.grid.iter().chain(&launch.block).chain([&launch.shared]).for_each(|n| inputs.add(n.to_le_bytes()));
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
    ) -> Result<Pending, String> {
        let Comparison { device, driver, method, .. } = card.clone();
        let [format, version, arch, fmad] = [FORMAT, VERSION, gpu.arch, switch(fmad)].map(String::from);
        let header = Header { format, version, device, driver, arch, fmad, method, stamp: self };
        Pending::new(path)?.write(|to| {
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

    pub(super) fn settle(&self, flags: &mut Machine) -> Result<(), String> {
        let Header { arch, fmad, .. } = &self.header;
        if switch(*flags.fmad.get_or_insert(fmad != "off")) != fmad {
            return Err(format!("`{}` was recorded with `--fmad {fmad}`", self.path.display()));
        }
        flags.arch = flags.arch.or(Gpu::ALL.iter().copied().find(|gpu| gpu.arch == arch));
        let unknown = || format!("`{}` was recorded on {arch}: choose an `--arch` for it", self.path.display());
        flags.arch.map(drop).ok_or_else(unknown)
    }

    pub(super) fn run(&self, session: &Session, prepared: &mut Prepared) -> Result<Report, Failure> {
        let (Self { path, header }, now) = (self, Stamp::of(prepared)?);
        let changed = match (now.ptx_sha256 == header.stamp.ptx_sha256, now.inputs_sha256 == header.stamp.inputs_sha256)
        {
            (true, true) => None,
            (false, true) => Some("the PTX has"),
            (true, false) => Some("the launch or its inputs have"),
            (false, false) => Some("the PTX and the launch or its inputs have"),
        };
        if let Some(changed) = changed {
            let way_out = "record it again with `lanescope crosscheck --record`";
            return Err(
                format!("`{}` is stale: {changed} changed since it was recorded; {way_out}", path.display()).into()
            );
        }

        let mut report = session.simulate(prepared, Extras::default())?;
        if !report.complete {
            report.notes.push("the golden file was not compared, since the run stopped early".into());
            return Ok(report);
        }
        let mut comparison = Comparison::default();
        (comparison.backend, comparison.method) = ("golden", header.method.clone());
        (comparison.device, comparison.driver) = (header.device.clone(), header.driver.clone());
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
