//! A term of leadership, from taking the store to letting it go. A lone controller on SQLite has just one.

use std::sync::Arc;
use std::sync::mpsc::Receiver;

use muster_config::Config;
use muster_control::{Program, Restored, Setup};
use muster_store::{Contender, Store};
use muster_wire::pilot::{Epoch, Standing};
use tokio::runtime::Handle;

use crate::committer;
use crate::driver::{Driver, Message};
use crate::effects::Effects;
use crate::network::Hub;
use crate::standby::Standby;

/// Why a term ended.
pub enum Parting {
    Stop,
    /// Another controller has the store, or is to have it, or nobody can reach it.
    StepDown,
}

pub struct Career {
    pub hub: Arc<Hub>,
    pub messages: Receiver<Message>,
    pub runtime: Handle,
}

impl Career {
    /// Stands by and leads in turn, until the daemon is stopped.
    pub fn run(
        self,
        contender: Contender,
        setup: Setup,
        first: Option<(Store, Restored)>,
    ) -> anyhow::Result<()> {
        let mut standby = Standby { contender, setup, hub: &self.hub, messages: &self.messages };
        let mut turn = first;
        loop {
            if turn.is_none() {
                turn = standby.await_turn();
                // The leader may have been given a new configuration meanwhile.
                standby.setup = self.hub.read_setup().unwrap_or(standby.setup);
            }
            let Some((store, restored)) = turn.take() else { return Ok(()) };
            if let Parting::Stop = self.lead(store, restored, &standby.setup)? {
                return Ok(());
            }
        }
    }

    fn lead(&self, store: Store, restored: Restored, setup: &Setup) -> anyhow::Result<Parting> {
        let epoch = store.epoch();
        let effects =
            Arc::new(Effects::new(self.hub.clone(), store.archive().clone(), self.runtime.clone())?);
        let committer = committer::spawn(store, effects.clone())?;
        announce(&effects, &setup.config, true);
        self.hub.stand(Standing::Leads(epoch));
        let rivalry = self.runtime.spawn(yield_to_later(self.hub.clone(), epoch));
        let parting = Driver::new(setup.clone(), restored, committer, effects.clone()).run(&self.messages);
        rivalry.abort();
        announce(&effects, &setup.config, false);
        parting
    }
}

/// A leader that is cut off from the store may be slow to learn from there that it has been replaced.
async fn yield_to_later(hub: Arc<Hub>, epoch: Epoch) {
    hub.pilot.later_than(Some(epoch)).await;
    hub.tell(Message::Replaced);
}

/// Sites move an address to the leader with these programs.
fn announce(effects: &Effects, config: &Config, leads: bool) {
    let (key, path) = match leads {
        true => ("SlurmctldPrimaryOnProg", &config.standby.primary_on_program),
        false => ("SlurmctldPrimaryOffProg", &config.standby.primary_off_program),
    };
    if let Some(path) = path {
        let timeout = Some(config.message_timeout);
        effects.run_and_wait(&Program { timeout, ..Program::new(key, vec![path.clone()]) });
    }
}
