//! The loop that serves a connection, and hands each call to its library's table.

use std::collections::HashMap;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::api::Api;
use crate::builds::CommandLine;
use crate::codes::{CallError, ErrorCode, NOT_SUPPORTED, Result};
use crate::context::Process;
use crate::program::{Call, Program};
use crate::protocol::{ASSEMBLED, COMPILING, FAULTED, FORKED, SPAWNED, ShimOp};
use crate::{Frontend, blas, cubins, driver, runtime, support};

/// Serves the calls of all processes of a program.
pub struct Server {
    new_frontend: Box<dyn Fn() -> Arc<dyn Frontend> + Send + Sync>,
    /// The processes, by their tokens, each with the number of its connections.
    clients: Mutex<HashMap<u64, (Arc<Client>, usize)>>,
}

/// One process of the program, with what its libraries keep beside the context.
pub(crate) struct Client {
    process: Arc<Process>,
    frontend: Arc<dyn Frontend>,
    threads: Mutex<HashMap<u64, Thread>>,
    /// The addresses of the texts that have been copied into the process.
    pub(crate) texts: Mutex<HashMap<String, u64>>,
    pub(crate) driver: Mutex<driver::State>,
    pub(crate) blas: Mutex<blas::State>,
}

#[derive(Default)]
pub(crate) struct Thread {
    /// The runtime's last error.
    pub(crate) error: Option<ErrorCode>,
    /// The stack of execution configurations that `<<<…>>>` has pushed.
    pub(crate) configurations: Vec<[u64; 6]>,
    /// The driver's stack of contexts.
    pub(crate) contexts: Vec<u64>,
}

/// How a library carries out a call, and how it returns an error to the program.
pub(crate) struct Library {
    pub(crate) call: fn(&mut Api, &str) -> Result<u64>,
    pub(crate) status: fn(&Api, ErrorCode) -> u32,
}

impl Client {
    pub(crate) fn with_thread<T>(&self, call: &Call, work: impl FnOnce(&mut Thread) -> T) -> T {
        work(self.threads.lock().entry(call.thread).or_default())
    }

    fn answer(&self, program: &Program, call: &Call) -> Result<u64> {
        let library = match call.base_name() {
            _ if call.is_of_driver() => driver::LIBRARY,
            name if name.starts_with("cublas") => blas::LIBRARY,
            name if name.starts_with("lanescope") || name.starts_with("cuda_dialect") => support::LIBRARY,
            name if name.contains("cuda") => runtime::LIBRARY,
            _ => Library { call: shim_call, status: |_, _| 0 },
        };
        let mut caller = self.process.enter(program, call.thread);
        let mut api = Api { client: self, caller: &mut caller, call };
        let result = (library.call)(&mut api, call.base_name());
        let result = match api.caller.finish().and(result) {
            Err(CallError::Refused(refusal)) => {
                if !self.frontend.refuse(refusal) {
                    program.send_request(ShimOp::Exit, &[2])?;
                    return Err(CallError::ProgramEnded);
                }
                Err(NOT_SUPPORTED.into())
            }
            other => other,
        };
        if let Err(CallError::Code(code)) = result { Ok((library.status)(&api, code).into()) } else { result }
    }
}

/// The calls that the shim makes by itself.
fn shim_call(api: &mut Api, name: &str) -> Result<u64> {
    let program = api.caller.program;
    let [argument, ..] = api.call.arguments;
    match name {
        FAULTED => return api.caller.handle_page_fault(argument).map(u64::from),
        SPAWNED => api.caller.run_host_function()?,
        COMPILING => {
            let command = CommandLine(program.arguments()).with_option_files(&program.proc("cwd"));
            api.put_word(argument, command.makes_fat_binary().into())?;
            return program.allocate_string(&command.missing_flags(api.caller.frontend.gpu()));
        }
        ASSEMBLED => {
            if let Some((cubin, ptx)) = CommandLine(program.arguments()).assembled_files() {
                cubins::keep_files(&program.proc("cwd").join(cubin), &program.proc("cwd").join(ptx));
            }
        }
        _ => {}
    }
    Ok(0)
}

impl Server {
    /// Creates a server that no process has connected to yet. Each process gets a front end of its own.
    pub fn new(new_frontend: impl Fn() -> Arc<dyn Frontend> + Send + Sync + 'static) -> Self {
        Self { new_frontend: Box::new(new_frontend), clients: Mutex::default() }
    }

    /// Answers the calls of one connection until its process ends, or has to be ended.
    pub fn serve(&self, stream: UnixStream) {
        let program = Program(stream);
        let Ok(mut call) = program.next_call() else { return };
        let token = call.token;
        let client = self.connect(token, &program);
        loop {
            let result = if call.name == FORKED {
                Ok(self.inherit(&client, call.arguments[0]))
            } else {
                client.answer(&program, &call)
            };
            match result
                .and_then(|result| program.send_request(ShimOp::Return, &[result]))
                .and_then(|()| program.next_call())
            {
                Ok(next) => call = next,
                Err(_) => break,
            }
        }
        if self.disconnect(token)
            && let Some(refusal) = client.process.end()
        {
            client.frontend.refuse(refusal);
        }
    }

    fn connect(&self, token: u64, program: &Program) -> Arc<Client> {
        let new = || {
            let frontend = (self.new_frontend)();
            let process = Arc::new(Process::new(frontend.clone(), program.process().unwrap_or(0)));
            let (threads, texts, driver, blas) = Default::default();
            (Arc::new(Client { process, frontend, threads, texts, driver, blas }), 0)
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

    /// Gives a child of `fork` its parent's modules.
    fn inherit(&self, child: &Client, parent: u64) -> u64 {
        let parent = self.clients.lock().get(&parent).map(|parent| parent.0.clone());
        let mut registry = parent.map(|parent| parent.process.context.lock().registry.clone()).unwrap_or_default();
        registry.unload();
        child.process.context.lock().registry = registry;
        0
    }
}
