//! Starts steps inside a job, queues those that have to wait for their siblings, and stops them.

use foldhash::HashMap;
use muster_model::{Bytes, Identity, Job, JobId, JobRef, RequestId, Step, StepId, StepLayout, StopCause};
use muster_plan::place::{StepUnfit, lay_out_step};
use muster_wire::link::Order;
use muster_wire::request::{Refusal, Reply, StepRequest, headline};

use crate::admission;
use crate::core::{Core, Verdict};
use crate::event::{Event, JobEvent};
use crate::io::Ticket;

/// Each is a waiting `srun`, which asks again if the controller restarts.
#[derive(Default)]
pub struct StepQueues {
    waiting: HashMap<JobId, Vec<WaitingStep>>,
    jobs: HashMap<Ticket, JobId>,
}

struct WaitingStep {
    ticket: Ticket,
    id: RequestId,
    request: StepRequest,
}

impl StepQueues {
    pub fn forget(&mut self, ticket: Ticket) {
        if let Some(queue) = self.jobs.remove(&ticket).and_then(|job| self.waiting.get_mut(&job)) {
            queue.retain(|step| step.ticket != ticket);
        }
    }
}

impl Core {
    pub(crate) fn request_step(
        &mut self,
        ticket: Ticket,
        caller: &Identity,
        id: RequestId,
        request: StepRequest,
    ) -> Verdict {
        let job = self.own_job(caller, &request.job)?.id;
        if let Some(step) = self.try_step(job, id, &request)? {
            return Ok(Some(step));
        }
        if request.immediate {
            return Err(Refusal::new(headline::NODES_BUSY));
        }
        self.step_queues.jobs.insert(ticket, job);
        self.step_queues.waiting.entry(job).or_default().push(WaitingStep { ticket, id, request });
        Ok(Some(Reply::Queued))
    }

    /// Starts, in order, whichever waiting steps of this job now fit, and turns away those that never will.
    pub(crate) fn serve_step_queue(&mut self, job: JobId) {
        let Some(queue) = self.step_queues.waiting.remove(&job) else { return };
        let mut left: Vec<WaitingStep> = Vec::new();
        for step in queue {
            // A pool of tasks is thousands of equal requests, and one failure speaks for all that follow it.
            let is_like = |last: &WaitingStep| {
                let (one, other) = (&last.request, &step.request);
                (&one.resources, one.fit, one.parent) == (&other.resources, other.fit, other.parent)
            };
            let verdict = if left.last().is_some_and(is_like) {
                Ok(None)
            } else {
                self.try_step(job, step.id, &step.request)
            };
            match verdict.unwrap_or_else(|refusal| Some(Reply::Refused(refusal))) {
                Some(reply) => {
                    self.step_queues.jobs.remove(&step.ticket);
                    self.reply(step.ticket, reply);
                }
                None => left.push(step),
            }
        }
        if !left.is_empty() {
            self.step_queues.waiting.insert(job, left);
        }
    }

    /// `None` if it has to wait.
    fn try_step(&mut self, id: JobId, request_id: RequestId, request: &StepRequest) -> Verdict {
        let job = self.state.job(id).ok_or_else(|| Refusal::new(headline::INVALID_JOB))?;
        if let Some(step) = job.steps().iter().find(|step| step.request == Some(request_id)) {
            return Ok(Some(Reply::StepStarted(Box::new(step.clone()))));
        }
        if self.state.records().head.served.contains(&request_id) {
            return Err(Refusal::new("The step has run already"));
        }
        let Some((step_id, layout)) = self.lay_out(job, request)? else { return Ok(None) };
        let step = Step {
            end_by: request.time_limit.map(|limit| self.now + limit),
            request: Some(request_id),
            tasks: Some(self.store_blob(request.tasks.clone())),
            ..self.new_step(step_id, request.name.clone(), layout)
        };
        self.begin_step(id, step.clone());
        self.emit(Event::Served(request_id));
        Ok(Some(Reply::StepStarted(Box::new(step))))
    }

    fn lay_out(&self, job: &Job, request: &StepRequest) -> Result<Option<(StepId, StepLayout)>, Refusal> {
        let not_running = if job.is_pending() { headline::JOB_PENDING } else { headline::JOB_FINISHED };
        let run = job.active_run().ok_or_else(|| Refusal::new(not_running))?;
        if run.configuring || run.suspended_since.is_some() {
            return Ok(None);
        }
        let id = if request.interactive { StepId::Interactive } else { StepId::Numbered(run.next_step) };
        if job.step(id).is_some() {
            return Err(Refusal::new("The job has an interactive step already"));
        }
        let in_the_way =
            run.steps.iter().filter(|step| step.layout.exclusive && Some(step.id) != request.parent);
        let busy: Vec<&StepLayout> = in_the_way.map(|step| &*step.layout).collect();
        let machine = self.state.machine();
        match lay_out_step(
            machine,
            &job.spec.resources,
            &run.allocation,
            &request.resources,
            request.fit,
            &busy,
        ) {
            Ok(layout) => Ok(Some((id, layout))),
            Err(StepUnfit::Busy) => Ok(None),
            Err(StepUnfit::Never(unfit)) => Err(admission::refusal(unfit)),
        }
    }

    pub(crate) fn begin_step(&mut self, job: JobId, step: Step) {
        let id = step.id;
        self.emit_for(job, JobEvent::StepStarted(Box::new(step)));
        self.send_launch(job, id, None);
    }

    /// Ends a step while its job goes on.
    pub(crate) fn stop_step(&mut self, id: JobId, step: StepId, cause: StopCause) {
        if self.state.job(id).and_then(|job| job.step(step)).is_some_and(|step| step.stopping.is_none()) {
            self.emit_for(id, JobEvent::StepStopping(step, cause));
        }
        self.order_steps(id, |it| it.id == step, |key| Order::Stop(key, cause));
    }

    pub(crate) fn attach_step(
        &mut self,
        caller: &Identity,
        wanted: &JobRef,
        reader: &Bytes,
    ) -> Result<Reply, Refusal> {
        let job = self.own_job(caller, wanted)?;
        let step =
            wanted.step.and_then(|step| job.step(step)).ok_or_else(|| Refusal::new(headline::INVALID_JOB))?;
        self.order_steps(job.id, |it| it.id == step.id, |key| Order::Attach(key, reader.clone()));
        Ok(Reply::StepStarted(Box::new(step.clone())))
    }
}
