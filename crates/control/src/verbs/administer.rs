//! `scontrol notify`, `setdebug` and `shutdown`, and the counts of `sdiag`.

use muster_model::{Identity, JobRef, Outcome, StepId, Text, hostlist};
use muster_wire::link::Order;
use muster_wire::request::{Failure, Instruction, JobTally, Leadership, Refusal, Reply, headline};

use crate::core::{Core, Verdict};
use crate::event::{Event, JobEvent};
use crate::io::{Effect, Reading, Ticket};

const MOST_MESSAGE_BYTES: usize = 4096;

impl Core {
    pub(crate) fn leadership(&mut self, ticket: Ticket, caller: &Identity, question: Leadership) -> Verdict {
        if question != Leadership::Show {
            self.require_admin(caller)?;
        }
        self.effect(Effect::Leadership(ticket, question));
        Ok(None)
    }

    /// A script's log has the errors of its steps too, so the steps are told only where there is no script.
    pub(crate) fn notify(&mut self, caller: &Identity, job: &JobRef, text: &Text) -> Result<Reply, Refusal> {
        let job = self.own_job(caller, job)?;
        if text.len() > MOST_MESSAGE_BYTES {
            return Err(Refusal::new(format!("A message may have {MOST_MESSAGE_BYTES} bytes at most")));
        } else if job.active_run().is_none() {
            return Err(Refusal::new(if job.is_pending() {
                headline::JOB_PENDING
            } else {
                headline::JOB_FINISHED
            }));
        }
        let mut audible = job.steps().iter().filter(|step| step.id != StepId::Extern);
        let step = job.step(StepId::Batch).or_else(|| audible.next_back());
        let step =
            step.ok_or_else(|| Refusal::because(headline::INVALID_JOB, "it runs no script or step to tell"))?;
        let line: Text =
            text.chars().map(|c| if c.is_control() { ' ' } else { c }).collect::<String>().into();
        if let Some(link) = step.live_on.iter().find_map(|node| self.links.ticket(node)) {
            self.effect(Effect::Order(link, Order::Tell(job.key(step.id), line)));
        }
        Ok(Reply::Done(Vec::new()))
    }

    /// `ALL` means the nodes that are connected. Any other that is not is reported.
    pub(crate) fn instruct(
        &mut self,
        ticket: Ticket,
        caller: &Identity,
        nodes: Option<&str>,
        instruction: Instruction,
    ) -> Verdict {
        self.require_admin(caller)?;
        let nodes = match nodes {
            Some(all) if all.eq_ignore_ascii_case("all") => self.links.connected(),
            Some(list) => {
                hostlist::expand(list).map_err(|error| Refusal::because(headline::INVALID_NODE, error.0))?
            }
            None => {
                self.reply(ticket, Reply::Done(Vec::new()));
                self.effect(Effect::Obey(instruction));
                return Ok(None);
            }
        };
        let mut failures = Vec::new();
        for node in nodes {
            match self.links.ticket(&node) {
                Some(link) => self.effect(Effect::Order(link, Order::Instruct(instruction))),
                None => failures
                    .push(Failure { subject: node, refusal: Refusal::new("The node is not connected") }),
            }
        }
        Ok(Some(Reply::Done(failures)))
    }

    pub(crate) fn statistics(&mut self, ticket: Ticket, caller: Identity, reset: bool) -> Verdict {
        if reset {
            self.require_admin(&caller)?;
            self.tally = JobTally::default();
        }
        let jobs = self.tally;
        self.read(ticket, |snapshot| Reading::Statistics { snapshot, asker: caller, jobs, reset })
    }

    /// To be called before the event is applied.
    pub(crate) fn count(&mut self, event: &Event) {
        let (counter, jobs) = match event {
            Event::Submitted(job) => (&mut self.tally.submitted, job.copies()),
            Event::Job(_, JobEvent::Allocated { .. }) => (&mut self.tally.started, 1),
            Event::Job(id, JobEvent::Ended(end)) if !end.requeue => {
                let counter = match end.outcome {
                    Outcome::Completed | Outcome::Failed => &mut self.tally.completed,
                    Outcome::Cancelled(_) => &mut self.tally.cancelled,
                    _ => &mut self.tally.failed,
                };
                (counter, self.state.job(*id).map_or(1, |job| job.copies()))
            }
            _ => return,
        };
        *counter += jobs;
    }
}
