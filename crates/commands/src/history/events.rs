//! `sacctmgr show event`.

use muster_model::{Seconds, Time, by_prefix};
use muster_wire::client::Client;
use muster_wire::query::{OutageQuery, Query};

use crate::cli::dashed::Layout;
use crate::cli::{Error, Result, values, when};
use crate::queue::{ask, check_clusters};

const USUAL_FORMAT: &str = "Cluster,NodeName,TimeStart,TimeEnd,State,Reason,User";

pub fn list(client: &mut Client, layout: &Layout, words: &[&str]) -> Result {
    let (mut query, mut from, mut format, mut clusters) =
        (OutageQuery::default(), None, USUAL_FORMAT, Vec::new());
    for &word in words.iter().filter(|word| !word.eq_ignore_ascii_case("where")) {
        let (key, value) = word.split_once('=').unwrap_or((word, ""));
        let is = |name: &str| by_prefix(&[name], |name| name, key).is_some();
        match key {
            _ if key.eq_ignore_ascii_case("All_Time") => from = Some(Time::default()),
            _ if key.eq_ignore_ascii_case("All_Clusters") => {}
            _ if value.is_empty() => query.nodes = Some(word.into()),
            _ if is("nodes") => query.nodes = Some(value.into()),
            _ if is("format") => format = value,
            _ if is("start") => from = Some(when::past(value).map_err(Error::new)?),
            _ if is("end") => query.until = Some(when::past(value).map_err(Error::new)?),
            _ if is("states") => query.states = values::list(value)?,
            _ if is("reason") => query.reasons = values::list(value)?,
            _ if is("user") => query.users = values::list(value)?,
            _ if is("clusters") => clusters = values::list(value)?,
            _ if is("condflags") => query.open = values::keyword(value, &[("Open", true)])?,
            _ if is("event") => values::keyword(value, &[("Node", ())])?,
            _ => return Err(Error::new(format!("Unknown condition: {word}"))),
        }
    }
    // As in Slurm: since the start of yesterday, or with a state, what is so now.
    query.open |= from.is_none() && !query.states.is_empty();
    query.from = from.unwrap_or(when::past("00:00")? - Seconds(86_400));
    query.columns = super::format(format)?;
    let answer = ask(client, Query::Outages(Box::new(query)))?;
    check_clusters(&clusters, &answer.cluster)?;
    super::print_dashed(&answer, layout, |_, _| None)
}
