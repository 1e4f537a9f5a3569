//! Starts the jobs that the planner picks.

use muster_model::{Job, JobId, MailType, NodeShare, Power, Step, StepId, StepLayout, StepShare, Text};
use muster_plan::schedule::{Progress, Start};

use crate::core::{Core, Pace, SLICE};
use crate::event::JobEvent;

impl Core {
    pub(crate) fn start_jobs(&mut self) -> Pace {
        if let Some(until) = self.links.gathering_until(self.now) {
            return Pace::Idle(Some(until));
        }
        self.state.set_clock(self.now);
        for _ in 0..SLICE {
            let now = self.now;
            match self.state.planner().advance(now) {
                Progress::Start(start) if self.state.clear_to_start(&start) => self.start(start),
                Progress::Start(_) => {}
                Progress::Preempt(start) if self.state.clear_to_start(&start) => self.preempt_for(&start),
                Progress::Preempt(_) => {}
                Progress::Resume(job) => self.set_suspended(job, false),
                Progress::More => break,
                Progress::Settled { .. } if self.state.review_limits() => {}
                Progress::Settled { wake } => {
                    return Pace::Idle(wake).and(Pace::Idle(self.state.turnstile().assessor.next_due()));
                }
            }
        }
        Pace::Busy
    }

    fn start(&mut self, start: Start) {
        let charge = self.state.charge(&start);
        let Start { job, partition, allocation, time_limit, backfilled, allotment, victims } = start;
        self.tally.backfilled += u64::from(backfilled);
        let id = self.next_task_of(job);
        victims.into_iter().for_each(|victim| self.displace(victim, id));
        let tenure = allotment.map(|id| self.state.reservations().tenure(self.state.config(), id).into());
        let has_prolog = !self.state.config().hooks.prolog_slurmctld.is_empty();
        let configuring = has_prolog || !allocation.node_names().all(|node| self.is_powered(node));
        let allocation = allocation.into();
        self.emit_for(
            id,
            JobEvent::Allocated {
                at: self.now,
                partition,
                allocation,
                time_limit,
                configuring,
                charge,
                tenure,
            },
        );
        if configuring { self.configure(id) } else { self.launch(id) }
    }

    /// The job itself or, of an array, its first task in a record of its own.
    pub(crate) fn next_task_of(&mut self, job: JobId) -> JobId {
        let first_task = self.state.job(job).and_then(|job| job.array.as_ref()?.tasks.first());
        self.isolate(job, first_task.map(|task| [task].into_iter().collect()).as_ref())
    }

    /// Takes a job whose nodes are not all up, or whose PrologSlurmctld has not run, as far as it can go.
    pub(crate) fn configure(&mut self, id: JobId) {
        let Some(job) = self.job(id) else { return };
        let Some(run) = job.active_run().filter(|run| run.configuring) else { return };
        self.power_up(run.allocation.node_names());
        if run.allocation.node_names().all(|node| self.is_powered(node)) && !self.start_prolog(&job) {
            self.finish_configuring(id);
        }
    }

    pub(crate) fn finish_configuring(&mut self, id: JobId) {
        self.emit_for(id, JobEvent::Configured(self.now));
        self.launch(id);
        self.serve_step_queue(id);
    }

    fn launch(&mut self, id: JobId) {
        for step in self.state.job(id).map(|job| self.first_steps(job)).unwrap_or_default() {
            self.begin_step(id, step);
        }
        let Some(job) = self.job(id) else { return };
        self.power.note_use(self.state.config(), &job, self.now);
        self.grant(&job);
        self.mail(&job, MailType::Begin);
        self.set_reminders(&job);
        self.wake_dependents(&job);
    }

    /// The extern step costs a process on every node, so a job has one only where the site has work for it.
    fn first_steps(&self, job: &Job) -> Vec<Step> {
        let Some(run) = &job.run else { return Vec::new() };
        let config = self.state.config();
        let hooks = &config.hooks;
        let has_extern = !hooks.prolog.is_empty()
            || !hooks.epilog.is_empty()
            || hooks.prolog_flags.contain
            || config.job_container.tmpfs;
        let outer = has_extern.then(|| self.whole_step(StepId::Extern, &run.allocation.nodes));
        let is_deferred = has_extern && hooks.prolog_flags.defer_batch;
        outer.into_iter().chain(self.script_step(job).filter(|_| !is_deferred)).collect()
    }

    pub(crate) fn script_step(&self, job: &Job) -> Option<Step> {
        let first_node = job.payload.and(job.run.as_ref())?.allocation.nodes.get(..1)?;
        Some(self.whole_step(StepId::Batch, first_node))
    }

    fn whole_step(&self, id: StepId, shares: &[NodeShare]) -> Step {
        self.new_step(id, id.to_string().into(), one_task_each(shares))
    }

    pub(crate) fn new_step(&self, id: StepId, name: Text, layout: StepLayout) -> Step {
        Step::new(id, name, layout, self.now)
    }

    fn is_powered(&self, node: &str) -> bool {
        self.state
            .config()
            .node_index(node)
            .is_some_and(|index| self.state.nodes()[index].record.power == Power::On)
    }
}

/// A layout that has the job's whole share of these nodes and keeps no other step from it.
fn one_task_each(shares: &[NodeShare]) -> StepLayout {
    let part = |(share, rank): (&NodeShare, u32)| StepShare {
        share: NodeShare { tasks: 1, ..share.clone() },
        ranks: vec![rank],
    };
    StepLayout { nodes: shares.iter().zip(0..).map(part).collect(), cpus_per_task: 1, exclusive: false }
}
