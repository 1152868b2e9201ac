//! The runtime API: the loop that serves a connection, and the calls that need no working device.

mod calls;
mod properties;

use std::collections::HashMap;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::codes::{Code, NOT_READY, Result, Stop};
use crate::context::{Caller, Process};
use crate::program::{Call, Program};
use crate::protocol::{FAULTED, FORKED, SPAWNED, Verb};
use crate::{Host, Refusal};

/// It serves all processes of a program.
pub struct Server {
    host: Arc<dyn Host>,
    /// The processes, by their tokens, each with the number of its connections.
    clients: Mutex<HashMap<u64, (Arc<Client>, usize)>>,
}

/// One process.
struct Client {
    process: Arc<Process>,
    threads: Mutex<HashMap<u64, Thread>>,
    /// The addresses of the strings that it has been given.
    texts: Mutex<HashMap<&'static str, u64>>,
}

#[derive(Default)]
struct Thread {
    error: Option<Code>,
    /// What stands between `<<<` and `>>>`.
    configurations: Vec<[u64; 6]>,
}

impl Server {
    /// One with no process yet.
    pub fn new(host: Arc<dyn Host>) -> Self {
        Self { host, clients: Mutex::default() }
    }

    /// Answers the calls of one connection until its process ends, or has to be ended.
    pub fn serve(&self, stream: UnixStream) -> std::result::Result<(), Refusal> {
        let program = Program(stream);
        let Ok(mut call) = program.next_call() else { return Ok(()) };
        let token = call.token;
        let client = self.join(token, &program);
        let stop = loop {
            let answered =
                self.answer(&client, &program, &call).and_then(|result| program.order(Verb::Return, &[result]));
            match answered.and_then(|()| program.next_call()) {
                Ok(next) => call = next,
                Err(stop) => break stop,
            }
        };
        let refusal = if let Stop::Refused(refusal) = stop { Some(refusal) } else { None };
        if refusal.is_some() {
            _ = program.order(Verb::Exit, &[2]);
        }
        let late = self.leave(token).then(|| client.process.end()).flatten();
        refusal.or(late).map_or(Ok(()), Err)
    }

    fn join(&self, token: u64, program: &Program) -> Arc<Client> {
        let new = || {
            let process = Arc::new(Process::new(self.host.clone(), program.process().unwrap_or(0)));
            (Arc::new(Client { process, threads: Mutex::default(), texts: Mutex::default() }), 0)
        };
        let mut clients = self.clients.lock();
        let (client, connections) = clients.entry(token).or_insert_with(new);
        *connections += 1;
        client.clone()
    }

    /// Says whether that was the process's last connection.
    fn leave(&self, token: u64) -> bool {
        let mut clients = self.clients.lock();
        clients.entry(token).and_modify(|client| client.1 -= 1);
        clients[&token].1 == 0 && clients.remove(&token).is_some()
    }

    fn answer(&self, client: &Client, program: &Program, call: &Call) -> Result<u64> {
        if call.name == FORKED {
            let parent = self.clients.lock().get(&call.arguments[0]).map(|parent| parent.0.clone());
            let mut registry = parent.map(|parent| parent.process.context.lock().registry.clone()).unwrap_or_default();
            registry.unload();
            client.process.context.lock().registry = registry;
            return Ok(0);
        }
        let mut caller = client.process.enter(program);
        let result = match client.call(&mut caller, call) {
            Err(Stop::Code(code)) => {
                client.with_thread(call, |thread| {
                    thread.error = Some(code).filter(|&code| code != NOT_READY).or(thread.error)
                });
                code.0.into()
            }
            other => other?,
        };
        caller.leave().map(|()| result)
    }
}

impl Client {
    fn with_thread<T>(&self, call: &Call, work: impl FnOnce(&mut Thread) -> T) -> T {
        work(self.threads.lock().entry(call.thread).or_default())
    }

    fn text(&self, program: &Program, text: &'static str) -> Result<u64> {
        let mut texts = self.texts.lock();
        let address = texts.get(text).copied().map_or_else(|| program.keep(text), Ok)?;
        Ok(*texts.entry(text).or_insert(address))
    }

    /// The calls that work after a fault too. [`calls`] has the others.
    fn call(&self, caller: &mut Caller, call: &Call) -> Result<u64> {
        let name = ["_ptsz", "_ptds", "_v2"].iter().fold(&call.name[..], |name, suffix| name.trim_end_matches(suffix));
        let number = |code: Option<Code>| Ok(code.map_or(0, |code| code.0.into()));
        match (name, call.arguments) {
            (FAULTED, [address, ..]) => return caller.faulted(address).map(u64::from),
            (SPAWNED, _) => caller.run_host_function()?,
            ("cudaGetLastError", _) => {
                return number(self.with_thread(call, |thread| thread.error.take()).or(caller.fault));
            }
            ("cudaPeekAtLastError", _) => {
                return number(self.with_thread(call, |thread| thread.error).or(caller.fault));
            }
            ("cudaGetErrorName", [code, ..]) => return self.text(caller.program, Code(code as u32).name()),
            ("cudaGetErrorString", [code, ..]) => return self.text(caller.program, Code(code as u32).string()),
            // The wrapper has a magic number and a version, and then the address.
            ("__cudaRegisterFatBinary", [wrapper, ..]) => {
                let [_, address] = caller.words(wrapper)?;
                return Ok(caller.registry.add_binary(address));
            }
            ("__cudaRegisterFunction" | "__cudaRegisterVar", [handle, address, _, name, ..]) => {
                let name = caller.program.text(name)?;
                caller.registry.add_symbol(handle, address, name);
            }
            ("__cudaRegisterFatBinaryEnd" | "__cudaUnregisterFatBinary", _) => {}
            ("__cudaPushCallConfiguration", [grid, depth, block, height, shared, stream, ..]) => {
                self.with_thread(call, |thread| {
                    thread.configurations.push([grid, depth, block, height, shared, stream])
                });
            }
            ("__cudaPopCallConfiguration", [grid, block, shared, stream, ..]) => {
                let words = self
                    .with_thread(call, |thread| thread.configurations.pop())
                    .unwrap_or_default()
                    .map(u64::to_ne_bytes);
                for (to, from, bytes) in [(grid, 0, 12), (block, 16, 12), (shared, 32, 8), (stream, 40, 8)] {
                    caller.write(to, &words.as_flattened()[from..][..bytes])?;
                }
            }
            // A kernel's handle is the address of its stub.
            ("__cudaGetKernel" | "cudaGetKernel", [result, stub, ..]) => caller.write(result, &stub.to_ne_bytes())?,
            ("cudaDeviceReset" | "cudaThreadExit", _) => {
                self.with_thread(call, |thread| thread.error = None);
                caller.reset()?;
            }
            _ => {
                caller.fault.map_or(Ok(()), Err)?;
                calls::Table { caller, call }.call(name)?;
            }
        }
        Ok(0)
    }
}
