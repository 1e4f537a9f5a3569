//! The usage that fair-share starts from: as `sshare` gave it, or else worked out from the jobs.

use std::collections::{BTreeMap, HashSet};
use std::f64::consts::LN_2;
use std::io::BufRead;

use muster_model::history::{AttemptId, Entry};
use muster_model::{Seconds, Time, Tres};
use muster_wire::accounts::{AccountsQuery, AccountsVerb};
use muster_wire::client::Client;
use muster_wire::query::{Cell, Query};

use super::accounts::{change, spelt};
use super::rows::{Row, Rows};
use super::{Tally, cells};
use crate::cli::{self, Error, Result, when};
use crate::queue::ask;

/// The account, the user and the partition, which may be empty.
type Key = [String; 3];

pub struct Usage {
    client: Client,
    now: Time,
    /// Zero is no decay.
    half_life: Seconds,
    /// Billed seconds.
    wanted: BTreeMap<Key, f64>,
    /// Files may overlap.
    counted: HashSet<AttemptId>,
}

impl Usage {
    pub fn new() -> Result<Self> {
        let mut client = Client::new();
        let settings = ask(&mut client, Query::Config)?;
        let value = |line: &str| {
            line.strip_prefix("PriorityDecayHalfLife")?.trim_start_matches([' ', '=']).parse().ok()
        };
        let half_life = settings.cells.iter().filter_map(Cell::plain).find_map(value).unwrap_or_default();
        Ok(Self { client, now: when::now(), half_life, wanted: BTreeMap::new(), counted: HashSet::new() })
    }

    pub fn add_job(&mut self, entry: &Entry) {
        if !self.counted.insert(entry.id()) {
            return;
        }
        let (job, allocated) = (&entry.job, entry.allocated());
        let Some(((running, run), account)) =
            entry.running(self.now).zip(job.run.as_ref()).zip(job.spec.labels.account.as_ref())
        else {
            return;
        };
        let billing =
            Some(allocated.get(&Tres::Billing)).filter(|&it| it > 0).unwrap_or(allocated.get(&Tres::Cpu));
        let rate = LN_2 / f64::from(self.half_life.0);
        let left = |at: Time| (-rate * f64::from(self.now.since(at).0)).exp();
        let seconds = match self.half_life {
            Seconds(0) => running.length().0.into(),
            _ => (left(running.until) - left(running.from)) / rate,
        };
        let key = [account, &job.owner.user, &run.partition].map(|name| name.to_string());
        *self.wanted.entry(key).or_default() += billing as f64 * seconds;
    }

    /// An account's usage is the sum of its users', so only theirs is taken.
    pub fn read_shares(&mut self, mut rows: Rows<impl BufRead>, tally: &mut Tally) -> Result {
        let known = self.current()?;
        let mut take = |row: Row, tally: &mut Tally| {
            let key = ["account", "user", "partition"].map(|head| row.get(head).trim().to_owned());
            match row.need("rawusage", |text| cells::size(text, 0)) {
                _ if key[1].is_empty() => {}
                Ok(_) if !known.contains_key(&key) => {
                    tally.reject(row.line, "the user is not in that account here")
                }
                Ok(seconds) => tally.added += u64::from(self.wanted.insert(key, seconds as f64).is_none()),
                Err(cause) => tally.reject(row.line, cause),
            }
        };
        while rows.next(|row| match row {
            Ok(row) => take(row, tally),
            Err((line, cause)) => tally.reject(line, cause),
        })? {}
        Ok(())
    }

    /// Usage is only ever raised to what was imported, so that a second run adds nothing and forgives nothing.
    pub fn apply(mut self) -> Result {
        let (known, mut sums) = (self.current()?, BTreeMap::<Key, f64>::new());
        for (key, seconds) in &self.wanted {
            let general = [key[0].clone(), key[1].clone(), String::new()];
            *sums.entry(if known.contains_key(key) { key.clone() } else { general }).or_default() += seconds;
        }
        sums.retain(|key, seconds| known.get(key).is_some_and(|now| now + 1.0 <= *seconds));
        for ([account, user, partition], seconds) in &sums {
            let (user, account) = (format!("name={user}"), format!("account={account}"));
            let (partition, usage) = (format!("partition={partition}"), format!("RawUsage={seconds:.0}"));
            let words = ["user", "where", &user, &account, &partition, "set", &usage];
            change(&mut self.client, AccountsVerb::Modify, &words)?
                .map_err(|refusal| Error::new(spelt(&refusal)))?;
        }
        if sums.is_empty() {
            Ok(())
        } else {
            cli::print(format!("fair-share usage set for {} associations\n", sums.len()))
        }
    }

    fn current(&mut self) -> Result<BTreeMap<Key, f64>> {
        let words = ["association", "format=account,user,partition,rawusage"].map(Into::into).into();
        let answer = ask(&mut self.client, Query::Accounts(AccountsQuery::List { words, json: false }))?;
        let cells: Vec<&str> = answer.cells.iter().filter_map(Cell::plain).collect();
        // The heads and the widths come first.
        let rows = cells.as_chunks::<4>().0.iter().skip(2);
        Ok(rows
            .map(|&[account, user, partition, usage]| {
                ([account, user, partition].map(String::from), usage.parse().unwrap_or(0.0))
            })
            .collect())
    }
}
