//! `scontrol ping` and `scontrol takeover`.

use std::time::Instant;

use muster_wire::local::Site;
use muster_wire::request::{ControllerState, Leadership, Reply, Request};

use super::{Session, at_most};
use crate::cli::{self, Error, Result};

/// Only the leader answers, for all of them.
pub fn ping(session: &mut Session, words: &[&str]) -> Result {
    at_most(0, "ping", words)?;
    let began = Instant::now();
    let (controllers, failure) = match session.client.call_once(Request::Leadership(Leadership::Show)) {
        Ok(Reply::Controllers(controllers)) => (controllers, None),
        other => (unreached(session.client.site()), Some(other.err().and_then(|error| error.detail()))),
    };
    let mode = |position| match position {
        0 => "primary".into(),
        _ if controllers.len() == 2 => "backup".into(),
        _ => format!("backup{position}"),
    };
    let state = |controller: &ControllerState| if controller.is_up { "UP" } else { "DOWN" };
    let json = |(position, controller): (usize, &ControllerState)| {
        serde_json::json!({
            "hostname": controller.host.as_str(), "pinged": state(controller), "responding": controller.is_up,
            "latency": began.elapsed().as_micros() as u64, "mode": mode(position), "primary": position == 0,
            "leading": controller.leads,
        })
    };
    let line = |(position, controller): (usize, &ControllerState)| {
        format!(
            "Slurmctld({}) at {} is {}\n",
            mode(position),
            cli::printable(&controller.host),
            state(controller)
        )
    };
    let numbered = controllers.iter().enumerate();
    match session.notation {
        Some(notation) => {
            notation.print_member("pings", numbered.map(json).collect(), session.client.site())?
        }
        None => cli::print(numbered.map(line).collect::<String>())?,
    }
    failure.map_or(Ok(()), |cause| Err(cause.map_or(Error::silent(1), Error::new)))
}

fn unreached(site: &Site) -> Vec<ControllerState> {
    let down = |host: &str| ControllerState {
        host: host.split('(').next().unwrap_or_default().into(),
        is_up: false,
        leads: false,
    };
    let hosts = site.controllers();
    if hosts.is_empty() { vec![down("unknown")] } else { hosts.iter().map(|host| down(host)).collect() }
}

/// Returns once the new leader serves.
pub fn take_over(session: &mut Session, words: &[&str]) -> Result {
    const FAILING: &str = "slurm_takeover error";
    at_most(1, "takeover", words)?;
    let invalid = |word| Error::new(format!("{word:?} is not the number of a SlurmctldHost; the first is 0"));
    let heir = words.first().map_or(Ok(1), |word| word.parse().map_err(|_| invalid(word)))?;
    session.change(Request::Leadership(Leadership::HandOver(heir)), FAILING)
}
