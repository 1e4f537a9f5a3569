//! Carries out the core's effects, apart from those that read the store.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use muster_control::{Effect, Input, Program, Reading, Ticket};
use muster_report::history;
use muster_store::Archive;
use muster_wire::program;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use crate::driver::Message;
use crate::history::Historians;
use crate::meters::Meters;
use crate::network::Hub;
use crate::outlets::{Outgoing, Outlets};
use crate::readers::Readers;

/// How many of the site's programs run at once. The rest wait their turn.
const MOST_PROGRAMS: usize = 64;
/// With this many running or waiting, the next counts as failed.
const MOST_PROGRAMS_DUE: usize = 100_000;

pub struct Effects {
    hub: Arc<Hub>,
    readers: Readers,
    historians: Historians,
    runtime: Handle,
    programs: Arc<Semaphore>,
    programs_due: Arc<Semaphore>,
}

impl Effects {
    pub fn new(hub: Arc<Hub>, archive: Archive, runtime: Handle) -> io::Result<Self> {
        Ok(Self {
            readers: Readers::spawn(&hub)?,
            historians: Historians::new(archive, hub.clone(), runtime.clone()),
            hub,
            runtime,
            programs: Arc::new(Semaphore::new(MOST_PROGRAMS)),
            programs_due: Arc::new(Semaphore::new(MOST_PROGRAMS_DUE)),
        })
    }

    pub fn needs_store(effect: &Effect) -> bool {
        matches!(effect, Effect::Launch(..) | Effect::Script(..) | Effect::Import(..))
    }

    /// Whether it only serves a command, and so may happen even if its batch is never stored.
    pub fn is_answer(effect: &Effect) -> bool {
        matches!(
            effect,
            Effect::Reply(..)
                | Effect::Read(..)
                | Effect::Script(..)
                | Effect::Recall(..)
                | Effect::Obey(_)
                | Effect::Leadership(..)
        )
    }

    pub fn carry_out(&self, effect: Effect) {
        match effect {
            Effect::Reply(ticket, reply) => self.outlets().reply(ticket, &reply),
            Effect::Order(link, order) => self.outlets().order(link, &order),
            Effect::Close(link) => self.outlets().send(link, Outgoing::Close),
            Effect::Read(ticket, reading) => self.read(ticket, reading),
            Effect::Recall(call, ids) => self.historians.recall(*call, ids),
            Effect::Reload(ticket) => {
                let hub = self.hub.clone();
                self.runtime.spawn_blocking(move || hub.reload(Some(ticket)));
            }
            Effect::Run(program) => self.run(program),
            Effect::Obey(instruction) => muster_wire::daemon::obey(instruction),
            Effect::Leadership(ticket, question) => self.hub.answer_on_leadership(ticket, question),
            Effect::Note(line) => tracing::warn!("{line}"),
            Effect::Launch(..) | Effect::Script(..) | Effect::Import(..) => {
                unreachable!("the committer takes these")
            }
        }
    }

    fn run(&self, program: Program) {
        let Ok(place) = self.programs_due.clone().try_acquire_owned() else {
            return conclude(
                &program,
                &self.hub,
                Err(format!("it was not run, since {MOST_PROGRAMS_DUE} are waiting")),
            );
        };
        let (hub, turns) = (self.hub.clone(), self.programs.clone());
        self.runtime.spawn(async move {
            let turn = turns.acquire_owned().await;
            tokio::task::spawn_blocking(move || {
                let result = execute(&program, hub.site.conf());
                drop((turn, place));
                conclude(&program, &hub, result);
            });
        });
    }

    fn read(&self, ticket: Ticket, reading: Box<Reading>) {
        match *reading {
            Reading::Query(snapshot, asker, query) if let Some(reach) = history::reach(&snapshot, &query) => {
                self.historians.answer(reach, ticket, snapshot, asker, query)
            }
            Reading::Backup => self.historians.back_up(ticket),
            _ => self.readers.read(ticket, reading),
        }
    }

    pub fn run_and_wait(&self, program: &Program) {
        if let Err(cause) = execute(program, self.hub.site.conf()) {
            tracing::error!("{}: {}", program.key, cause.escape_debug());
        }
    }

    pub fn stand(&self, standing: muster_wire::pilot::Standing) {
        self.hub.stand(standing);
    }

    pub fn outlets(&self) -> &Outlets {
        &self.hub.outlets
    }

    pub fn meters(&self) -> &Meters {
        &self.hub.meters
    }

    pub fn tell(&self, message: Message) {
        self.hub.tell(message);
    }
}

fn conclude(program: &Program, hub: &Hub, result: Result<(), String>) {
    if let Err(cause) = &result {
        tracing::error!("{}: {}", program.key, cause.escape_debug());
    }
    if let Some(key) = program.awaited_by {
        hub.input(Input::PrologEnded(key, result.err().map(Into::into)));
    }
}

fn execute(program: &Program, conf: &std::path::Path) -> Result<(), String> {
    let written = |(variable, text): &(&'static str, String)| {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, text).map(|()| (*variable, file))
    };
    let file = program.file.as_ref().map(written).transpose();
    let file = file.map_err(|cause| format!("cannot write a temporary file for it: {cause}"))?;
    let timeout = program.timeout.map(|timeout| Duration::from_secs(timeout.0.into()));
    program::run_all(&program.paths, timeout, |command| {
        command.args(&program.arguments).env("SLURM_CONF", conf).envs(program.variables.iter().cloned());
        command.envs(file.iter().map(|(variable, file)| (variable, file.path())));
    })
}
