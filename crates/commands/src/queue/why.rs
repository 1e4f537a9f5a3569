//! `muster why`: what a job waits for, or how it ended.

use std::process::ExitCode;

use muster_model::JobRef;
use muster_wire::client::Client;
use muster_wire::query::Query;
use serde_json::{Map, Value};

use super::ask;
use super::clock::Clock;
use crate::cli::{self, Error};

pub fn why(job: JobRef, json: bool) -> ExitCode {
    cli::run("muster", || {
        let answer = ask(&mut Client::new(), Query::Why(job))?;
        let clock = Clock::new();
        let mut cells = answer.cells.iter().map(|cell| clock.spelt(cell));
        let facts = cells.next().unwrap_or_default();
        let sentences: Vec<String> = cells.collect();
        if json {
            let mut facts: Map<String, Value> = serde_json::from_str(&facts).map_err(Error::new)?;
            facts.insert("sentences".into(), sentences.into());
            cli::print(format!("{:#}\n", Value::from(facts)))?;
        } else {
            cli::print(sentences.join("\n") + "\n")?;
        }
        Ok(ExitCode::SUCCESS)
    })
}
