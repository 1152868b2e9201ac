//! The runtime API: the loop that serves a connection, and the calls that need no working device.

mod calls;
mod driver;
mod properties;

use std::collections::HashMap;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::codes::{CallError, ErrorCode, INVALID_VALUE, NOT_READY, Result};
use crate::context::{Caller, Process};
use crate::program::{Call, Program};
use crate::protocol::{FAULTED, FORKED, SPAWNED, ShimOp};
use crate::{Frontend, Refusal};

/// Serves the runtime calls of all processes of a program.
pub struct Server {
    frontend: Arc<dyn Frontend>,
    /// The processes, by their tokens, each with the number of its connections.
    clients: Mutex<HashMap<u64, (Arc<Client>, usize)>>,
}

/// One process of the program.
struct Client {
    process: Arc<Process>,
    threads: Mutex<HashMap<u64, Thread>>,
    /// The addresses of the error names and strings that have been copied into the process.
    texts: Mutex<HashMap<&'static str, u64>>,
}

#[derive(Default)]
struct Thread {
    error: Option<ErrorCode>,
    /// The stack of execution configurations that `<<<…>>>` has pushed.
    configurations: Vec<[u64; 6]>,
}

impl Server {
    /// Creates a server that no process has connected to yet.
    pub fn new(frontend: Arc<dyn Frontend>) -> Self {
        Self { frontend, clients: Mutex::default() }
    }

    /// Answers the calls of one connection until its process ends, or has to be ended.
    pub fn serve(&self, stream: UnixStream) -> std::result::Result<(), Refusal> {
        let program = Program(stream);
        let Ok(mut call) = program.next_call() else { return Ok(()) };
        let token = call.token;
        let client = self.connect(token, &program);
        let error = loop {
            let answered = self
                .answer(&client, &program, &call)
                .and_then(|result| program.send_request(ShimOp::Return, &[result]));
            match answered.and_then(|()| program.next_call()) {
                Ok(next) => call = next,
                Err(error) => break error,
            }
        };
        let refusal = if let CallError::Refused(refusal) = error { Some(refusal) } else { None };
        if refusal.is_some() {
            _ = program.send_request(ShimOp::Exit, &[2]);
        }
        let at_exit = if self.disconnect(token) { client.process.end() } else { None };
        refusal.or(at_exit).map_or(Ok(()), Err)
    }

    fn connect(&self, token: u64, program: &Program) -> Arc<Client> {
        let new = || {
            let process = Arc::new(Process::new(self.frontend.clone(), program.process().unwrap_or(0)));
            (Arc::new(Client { process, threads: Mutex::default(), texts: Mutex::default() }), 0)
        };
        let mut clients = self.clients.lock();
        let (client, connections) = clients.entry(token).or_insert_with(new);
        *connections += 1;
        client.clone()
    }

    /// Closes one connection of a process, and returns whether it was the last.
    fn disconnect(&self, token: u64) -> bool {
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
            Err(CallError::Code(code)) => {
                client.with_thread(call, |thread| {
                    thread.error = Some(code).filter(|&code| code != NOT_READY).or(thread.error)
                });
                code.0.into()
            }
            other => other?,
        };
        caller.finish().map(|()| result)
    }
}

impl Client {
    fn with_thread<T>(&self, call: &Call, work: impl FnOnce(&mut Thread) -> T) -> T {
        work(self.threads.lock().entry(call.thread).or_default())
    }

    fn text(&self, program: &Program, text: &'static str) -> Result<u64> {
        let mut texts = self.texts.lock();
        let address = texts.get(text).copied().map_or_else(|| program.allocate_string(text), Ok)?;
        Ok(*texts.entry(text).or_insert(address))
    }

    /// Handles the calls that work after a sticky error too, and passes the others to [`calls`].
    fn call(&self, caller: &mut Caller, call: &Call) -> Result<u64> {
        let name = ["_ptsz", "_ptds", "_v2"].iter().fold(&call.name[..], |name, suffix| name.trim_end_matches(suffix));
        let number = |code: Option<ErrorCode>| Ok(code.map_or(0, |code| code.0.into()));
        match (name, call.arguments) {
            (FAULTED, [address, ..]) => return caller.handle_page_fault(address).map(u64::from),
            (SPAWNED, _) => caller.run_host_function()?,
            ("cudaGetLastError", _) => {
                return number(self.with_thread(call, |thread| thread.error.take()).or(caller.fault));
            }
            ("cudaPeekAtLastError", _) => {
                return number(self.with_thread(call, |thread| thread.error).or(caller.fault));
            }
            ("cudaGetErrorName", [code, ..]) => return self.text(caller.program, ErrorCode(code as u32).name()),
            ("cudaGetErrorString", [code, ..]) => return self.text(caller.program, ErrorCode(code as u32).string()),
            ("cuGetErrorName" | "cuGetErrorString", [code, result, ..]) => {
                let (name_of_code, string) = driver::error_words(code as u32).ok_or(INVALID_VALUE)?;
                let text = self.text(caller.program, if name == "cuGetErrorName" { name_of_code } else { string })?;
                caller.write(result, &text.to_ne_bytes())?;
            }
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
            ("__cudaPushCallConfiguration", [grid_xy, grid_z, block_xy, block_z, shared, stream, ..]) => {
                self.with_thread(call, |thread| {
                    thread.configurations.push([grid_xy, grid_z, block_xy, block_z, shared, stream])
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
                calls::Dispatcher { caller, call }.call(name)?;
            }
        }
        Ok(0)
    }
}
