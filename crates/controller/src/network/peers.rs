//! What any controller tells other daemons, whether it leads or not, and what admins ask about the lead.

use std::io;
use std::path::Path;
use std::time::Duration;

use muster_config::Config;
use muster_control::Ticket;
use muster_model::{Seconds, Text};
use muster_wire::frame;
use muster_wire::link::ConfigurationFiles;
use muster_wire::pilot::Standing;
use muster_wire::request::{ControllerState, Leadership, Refusal, Reply};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use super::Hub;
use crate::driver::Message;

const WRITE_PATIENCE: Duration = Duration::from_secs(60);

/// Sends this controller's standing now, at each change and at each beat.
pub async fn keep_informed(mut peer: impl AsyncWrite + Unpin, beat: Seconds, hub: &Hub) {
    let mut standing = hub.standing.subscribe();
    loop {
        let news = frame::framed(&*standing.borrow_and_update());
        if send(&mut peer, &news).await.is_err() {
            return;
        }
        let _ = timeout(Duration::from_secs(beat.0.max(1).into()), standing.changed()).await;
    }
}

pub async fn send(peer: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    timeout(WRITE_PATIENCE, peer.write_all(bytes)).await??;
    timeout(WRITE_PATIENCE, peer.flush()).await?
}

/// The files of the configuration that is in force, for hosts that have none of their own.
pub fn configuration_files(config: &Config) -> ConfigurationFiles {
    if !config.standby.serves_configuration {
        return Err("its slurm.conf lacks SlurmctldParameters=enable_configless".into());
    }
    let named = |(path, text): &(String, String)| {
        let path = Path::new(path);
        let name = if path == config.path {
            "slurm.conf"
        } else {
            path.strip_prefix(config.folder()).ok()?.to_str()?
        };
        // It may hold a database's password, and only controllers read it.
        (name != "slurmdbd.conf" && !name.contains("..")).then(|| (name.into(), text.as_str().into()))
    };
    Ok(config.sources.iter().filter_map(named).collect())
}

impl Hub {
    /// For the leader alone. A request to hand over is not answered: its sender asks again, of the heir.
    pub fn answer_on_leadership(&self, ticket: Ticket, question: Leadership) {
        let controllers = self.controllers();
        let refused = |detail: String| Reply::Refused(Refusal::because("Invalid takeover request", detail));
        let reply = match question {
            Leadership::Show => Reply::Controllers(controllers),
            Leadership::HandOver(heir) => match controllers.get(heir as usize) {
                Some(chosen) if chosen.leads => Reply::Done(Vec::new()),
                Some(chosen) if chosen.is_up => return self.tell(Message::HandOver(heir)),
                Some(chosen) => refused(format!("the controller on {} is not running", chosen.host)),
                None => refused(format!("slurm.conf has no SlurmctldHost number {heir}; the first is 0")),
            },
        };
        self.outlets.reply(ticket, &reply);
    }

    fn controllers(&self) -> Vec<ControllerState> {
        let states = self.hosts.iter().zip(self.pilot.standings()).enumerate();
        let state =
            |(position, (host, standing)): (usize, (&Text, Result<Standing, Text>))| ControllerState {
                host: host.clone(),
                is_up: position == self.position || standing.is_ok(),
                leads: position == self.position,
            };
        states.map(state).collect()
    }

    pub fn standing(&self) -> Standing {
        self.standing.borrow().clone()
    }

    pub fn stand(&self, standing: Standing) {
        if self.standing() == standing {
            return;
        }
        match &standing {
            Standing::Leads(epoch) => tracing::info!("leading, in epoch {}", epoch.0),
            Standing::StandsBy(None) => tracing::info!("standing by"),
            Standing::StandsBy(Some(trouble)) => tracing::error!("standing by: {trouble}"),
            Standing::Yields(heir) => tracing::info!("handing over to {}", self.hosts[*heir as usize]),
        }
        self.standing.send_replace(standing);
    }

    /// Why this controller serves no command now.
    pub fn excuse(&self) -> Text {
        match self.standing() {
            Standing::StandsBy(Some(trouble)) => trouble,
            _ => format!("the controller on {} does not lead", self.hosts[self.position]).into(),
        }
    }
}
