//! `sdiag`: how much the controller has done, and how long it took.

use std::cmp::Reverse;
use std::ffi::OsString;
use std::process::ExitCode;

use muster_model::{Text, Time};
use muster_wire::client::{self, Client};
use muster_wire::request::{JobTally, Reply, Request, Statistics, Timing};
use serde_json::{Value as Json, json};

use super::clock::Clock;
use super::confirm_cluster;
use super::document::Notation;
use crate::cli::{self, Command, Error, Operands, Opt, Value, put, set, values};

#[derive(Default)]
pub struct Options {
    reset: bool,
    /// Rows come in descending order of this, or of their counts.
    rank: Option<fn(u32, Timing) -> u64>,
    notation: Option<Notation>,
    clusters: Vec<Text>,
}

type Row = Opt<Options>;

pub static COMMAND: Command<Options> = Command {
    name: "sdiag",
    operand_names: "",
    summary: "Shows the controller's counts of jobs and requests, and its times for planning and for commits.",
    operands: Operands::Anywhere,
    variable_prefix: "SDIAG",
    misuse_status: 1,
    tables: &[&OPTIONS],
};

static OPTIONS: &[Row] = &[
    Row::new("all", "show the statistics, as by default", |o, _| set(&mut o.reset, false)).short('a'),
    Row::new("reset", "set the counts to zero", |o, _| set(&mut o.reset, true)).short('r'),
    Row::new("sort-by-id", "list requests by number", |o, _| {
        put(&mut o.rank, |id, _| (u32::MAX - id).into())
    })
    .short('i'),
    Row::new("sort-by-time", "list requests by total time", |o, _| put(&mut o.rank, |_, it| it.total))
        .short('t'),
    Row::new("sort-by-time2", "list requests by mean time", |o, _| put(&mut o.rank, |_, it| it.mean()))
        .short('T'),
    Row::new("json", "print JSON in Slurm's schema", |o, v| Notation::Json.choose(&mut o.notation, v))
        .may_take("SCHEMA"),
    Row::new("yaml", "print the same as YAML", |o, v| Notation::Yaml.choose(&mut o.notation, v))
        .may_take("SCHEMA"),
    Row::new("cluster", "this cluster's name", |o, v| set(&mut o.clusters, v.read(values::list)?))
        .short('M')
        .takes("NAME")
        .env(&["SLURM_CLUSTERS"]),
    Row::no_effect("no-trunc", "no list is cut short"),
];

/// Members for Slurm's queues of messages and its limits on scheduling effort, which Muster does not have.
const ALWAYS_ZERO: &str = "agent_queue_size agent_count agent_thread_count dbd_agent_queue_size gettimeofday_latency \
    schedule_cycle_mean_depth schedule_cycle_depth bf_backfilled_het_jobs bf_depth_mean bf_depth_mean_try bf_last_depth \
    bf_last_depth_try bf_depth_sum bf_depth_try_sum bf_queue_len_mean bf_queue_len_sum bf_table_size bf_table_size_sum \
    bf_table_size_mean";

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    cli::run(COMMAND.name, || {
        let (mut options, mut client) = (Options::default(), Client::new());
        if let Some(operand) = COMMAND.parse(&mut options, arguments)?.first() {
            return Err(Error::new(format!("Unrecognized option: {}", operand.display())));
        }
        confirm_cluster(&mut client, &options.clusters)?;
        let Reply::Statistics(mut statistics) = client.call(Request::Statistics { reset: options.reset })?
        else {
            return Err(client::Error::Unexpected.into());
        };
        let rank = options.rank.unwrap_or(|_, timing| timing.count);
        statistics.by_kind.sort_by_key(|&(_, id, timing)| Reverse(rank(id, timing)));
        statistics.by_user.sort_by_key(|&(_, uid, timing)| Reverse(rank(uid.0, timing)));
        match options.notation {
            _ if options.reset => cli::print("Reset scheduling statistics\n")?,
            Some(notation) => notation.print_member("statistics", document(&statistics), client.site())?,
            None => cli::print(overview(&statistics) + &timings(&statistics) + &requests(&statistics))?,
        }
        Ok(ExitCode::SUCCESS)
    })
}

fn overview(statistics: &Statistics) -> String {
    let Statistics { pending, running, open_requests, .. } = statistics;
    let JobTally { submitted, started, completed, cancelled, failed, .. } = statistics.jobs;
    let clock = Clock::new();
    let [now, since] =
        [statistics.now, statistics.since].map(|time| format!("{} ({})", clock.long(time), time.0));
    let rule = "*".repeat(55);
    format!(
        "{rule}
sdiag output at {now}
Data since      {since}
{rule}
Server thread count:  {open_requests}
RPC queue enabled:    0
Agent queue size:     0
Agent count:          0
Agent thread count:   0
DBD Agent queue size: 0

Jobs submitted: {submitted}
Jobs started:   {started}
Jobs completed: {completed}
Jobs canceled:  {cancelled}
Jobs failed:    {failed}

Job states ts:  {now}
Jobs pending:   {pending}
Jobs running:   {running}
"
    )
}

/// One planner does the work of Slurm's two schedulers, so both sections have its times. Exporters read any line
/// with the word "cycle" as one of theirs, so the lines on commits do without it.
fn timings(statistics: &Statistics) -> String {
    let Timing { count, last, most, .. } = statistics.planning;
    let (mean, rate, waiting) = (statistics.planning.mean(), per_minute(statistics), statistics.pending);
    let (backfilled, commits) = (statistics.jobs.backfilled, statistics.commits);
    format!(
        "
Main schedule statistics (microseconds):
\tLast cycle:   {last}
\tMax cycle:    {most}
\tTotal cycles: {count}
\tMean cycle:   {mean}
\tCycles per minute: {rate}
\tLast queue length: {waiting}

Backfilling stats
\tTotal backfilled jobs (since last slurm start): {backfilled}
\tTotal backfilled jobs (since last stats cycle start): {backfilled}
\tTotal backfilled heterogeneous job components: 0
\tTotal cycles: {count}
\tLast cycle: {last}
\tMax cycle:  {most}
\tMean cycle: {mean}
\tLast queue length: {waiting}

Commit statistics (microseconds):
\tLast commit:   {}
\tMax commit:    {}
\tTotal commits: {}
\tMean commit:   {}
",
        commits.last,
        commits.most,
        commits.count,
        commits.mean()
    )
}

fn per_minute(statistics: &Statistics) -> u64 {
    statistics.planning.count * 60 / u64::from(statistics.span().0).max(60)
}

fn requests(statistics: &Statistics) -> String {
    let figures =
        |it: &Timing| format!("count:{:<6} ave_time:{:<6} total_time:{}", it.count, it.mean(), it.total);
    let kinds = statistics
        .by_kind
        .iter()
        .map(|(name, id, it)| format!("\t{:40}({id:5}) {}\n", name.as_str(), figures(it)));
    let users = statistics
        .by_user
        .iter()
        .map(|(name, uid, it)| format!("\t{:16}({:8}) {}\n", cli::printable(name), uid.0, figures(it)));
    format!(
        "\nRemote Procedure Call statistics by message type\n{}\nRemote Procedure Call statistics by user\n{}\
         \nPending RPC statistics\n\tNo pending RPCs\n",
        kinds.collect::<String>(),
        users.collect::<String>()
    )
}

fn document(statistics: &Statistics) -> Json {
    let set = |number: u64| json!({ "set": true, "infinite": false, "number": number });
    let at = |time: Time| set(time.0.unsigned_abs());
    let Statistics { jobs, planning, .. } = statistics;
    let kinds = statistics.by_kind.iter().map(|(name, id, it)| {
        json!({
            "type_id": id, "message_type": **name, "count": it.count, "queued": 0, "dropped": 0,
            "cycle_last": it.last, "cycle_max": it.most, "total_time": it.total, "average_time": set(it.mean()),
        })
    });
    let users = statistics.by_user.iter().map(|(name, uid, it)| {
        json!({ "user_id": uid.0, "user": **name, "count": it.count, "total_time": it.total, "average_time": set(it.mean()) })
    });
    let exits = |limits: &str| {
        let zeros = limits.split(' ').map(|limit| (limit, 0));
        Json::from_iter(zeros.chain([("end_job_queue", planning.count)]))
    };
    let counts = [
        ("parts_packed", 1),
        ("server_thread_count", statistics.open_requests),
        ("schedule_cycle_max bf_cycle_max", planning.most),
        ("schedule_cycle_last bf_cycle_last", planning.last),
        ("schedule_cycle_sum bf_cycle_sum", planning.total),
        ("schedule_cycle_total bf_cycle_counter", planning.count),
        ("schedule_cycle_mean bf_cycle_mean", planning.mean()),
        ("schedule_cycle_per_minute", per_minute(statistics)),
        ("schedule_queue_length bf_queue_len jobs_pending", statistics.pending),
        ("jobs_submitted", jobs.submitted),
        ("jobs_started", jobs.started),
        ("jobs_completed", jobs.completed),
        ("jobs_canceled", jobs.cancelled),
        ("jobs_failed", jobs.failed),
        ("jobs_running", statistics.running),
        ("bf_backfilled_jobs bf_last_backfilled_jobs", jobs.backfilled),
        (ALWAYS_ZERO, 0),
    ];
    let others = [
        ("req_time job_states_ts bf_when_last_cycle", at(statistics.now)),
        ("req_time_start", at(statistics.since)),
        ("bf_active", false.into()),
        ("schedule_exit", exits("default_queue_depth max_job_start max_rpc_cnt max_sched_time licenses")),
        ("bf_exit", exits("bf_max_job_start bf_max_job_test bf_max_time bf_node_space_size state_changed")),
        ("rpcs_by_message_type", kinds.collect()),
        ("rpcs_by_user", users.collect()),
        ("pending_rpcs pending_rpcs_by_hostlist", json!([])),
    ];
    let groups = counts.map(|(names, count)| (names, count.into())).into_iter().chain(others);
    let members = groups
        .flat_map(|(names, value): (&str, Json)| names.split(' ').map(move |name| (name, value.clone())));
    Json::from_iter(members)
}
