//! `scontrol show assoc_mgr`: each limit on a group of jobs, with how much of it is in use.

use foldhash::HashMap;
use muster_accounts::manage::{LEVELS, abbreviates};
use muster_accounts::{Limit, Limits, Measure, Meter, Reach, Rights, Share, Shares, Usage, Used};
use muster_model::{Text, Tres, TresCounts};
use muster_wire::request::Refusal;

use crate::Result;
use crate::value::joined;
use crate::view::View;

/// What the jobs charged to one meter come to.
#[derive(Default)]
struct Load {
    running: u64,
    submitted: u64,
    held: TresCounts,
}

struct Page<'a> {
    view: View<'a>,
    usage: Usage,
    loads: HashMap<Meter, Load>,
    left: HashMap<Meter, Used>,
    resources: Vec<Tres>,
    lines: Vec<String>,
}

/// The lists of `users=`, `accounts=`, `qos=` and `flags=`.
fn read(words: &[Text]) -> Result<[Vec<&str>; 4]> {
    let mut lists: [Vec<&str>; 4] = Default::default();
    for word in words {
        let (key, value) = word.split_once('=').unwrap_or(("", ""));
        let position = ["users", "accounts", "qos", "flags"].iter().position(|name| abbreviates(key, name));
        let unknown =
            || Refusal::because(format!("invalid option: {word}"), "write users=, accounts=, qos= or flags=");
        lists[position.ok_or_else(unknown)?].extend(value.split_terminator(','));
    }
    Ok(lists)
}

pub fn levels(view: View, rights: &Rights, words: &[Text]) -> Result<Vec<String>> {
    let ([users, accounts, qos, flags], book) = (read(words)?, &view.snapshot.book);
    let lets =
        |list: &[&str], name: &str| list.is_empty() || list.iter().any(|it| it.eq_ignore_ascii_case(name));
    let shows = |part: &str| flags.is_empty() || flags.iter().any(|flag| abbreviates(flag, part));
    let mut page = Page::new(view);
    page.title("User Records", shows("users"));
    for (name, user) in book
        .users
        .iter()
        .filter(|(name, _)| shows("users") && lets(&users, name) && rights.may_see_user(name, None))
    {
        let [account, wckey] =
            [&user.default_account, &user.default_wckey].map(|name| name.as_deref().unwrap_or("(null)"));
        let level = LEVELS[user.level as usize].0;
        page.lines.push(format!("UserName={name} DefAccount={account} DefWckey={wckey} AdminLevel={level}"));
    }
    page.title("Association Records", shows("associations"));
    for row in muster_accounts::shares(book, &page.usage, &view.config.priority) {
        let (account, user) = (&row.key.account, row.key.user.as_deref());
        let is_visible = match user {
            Some(user) => {
                lets(&users, user)
                    && rights.may_see_user(user, Some(account))
                    && rights.may_see_usage(user, Some(account))
            }
            None => rights.may_see_account(account) && rights.may_see_account_usage(account),
        };
        if is_visible && shows("associations") && lets(&accounts, account) {
            page.association(&row);
        }
    }
    page.title("QOS Records", shows("qos"));
    for (name, it) in
        book.qos.iter().filter(|(name, _)| shows("qos") && lets(&qos, name) && rights.may_see_usage("", None))
    {
        let meter = Meter::Qos(it.id);
        page.lines
            .extend([format!("QOS={name}({})", it.id), format!("    UsageRaw={:.6}", page.usage.raw(meter))]);
        page.limits(meter, &it.limits);
        page.lines.push(format!("    Priority={}", it.priority));
    }
    Ok(page.lines)
}

impl<'a> Page<'a> {
    fn new(view: View<'a>) -> Self {
        let mut loads: HashMap<Meter, Load> = HashMap::default();
        for job in view.snapshot.jobs().filter(|job| job.end.is_none()) {
            let Some(partition) = job.run.as_ref().map(|run| &run.partition).or(job.spec.partitions.first())
            else {
                continue;
            };
            let held = job.run.as_ref().map(|run| run.tres()).unwrap_or_default();
            for &meter in &view.snapshot.terms(job, partition).meters {
                let load = loads.entry(meter).or_default();
                (load.running, load.submitted) =
                    (load.running + u64::from(job.run.is_some()), load.submitted + job.copies());
                held.iter().for_each(|(tres, count)| load.held.add(tres.clone(), count));
            }
        }
        let resources = view.snapshot.policy().resources().into_iter().map(|(tres, _)| tres).collect();
        let lines = vec!["Current Association Manager state".into()];
        Self { view, usage: super::usage(view), loads, left: view.snapshot.time_left(), resources, lines }
    }

    fn title(&mut self, title: &str, is_shown: bool) {
        self.lines.extend(["", title, ""].into_iter().filter(|_| is_shown).map(String::from));
    }

    fn association(&mut self, row: &Share) {
        let Share { key, association, shares, raw_usage, usage, effective_usage, .. } = *row;
        let (book, cluster) = (&self.view.snapshot.book, &self.view.config.cluster_name);
        let [user, partition, parent] =
            [&key.user, &key.partition, &association.parent].map(|it| it.as_deref().unwrap_or(""));
        let own = if let Shares::Own(own) = association.shares { own.to_string() } else { "parent".into() };
        let (account, id, priority) = (&key.account, association.id, book.priority(key).unwrap_or(0));
        self.lines.extend([
            format!("ClusterName={cluster} Account={account} UserName={user} Partition={partition} Priority={priority} ID={id}"),
            format!("    SharesRaw/Norm/Factor={own}/{shares:.2}/{:.2}", row.factor.unwrap_or(0.0)),
            format!("    UsageRaw/Norm/Efctv={raw_usage:.2}/{usage:.2}/{effective_usage:.2}"),
            format!("    ParentAccount={parent} Lineage={}", book.path(key)),
        ]);
        self.limits(Meter::Association(id), &book.limits(key));
    }

    /// `N` is no limit, and what is in use stands in brackets.
    fn limits(&mut self, meter: Meter, limits: &Limits) {
        let idle = Load::default();
        let load = self.loads.get(&meter).unwrap_or(&idle);
        let level = |measure, tres: Option<&Tres>, used: u64| {
            let most = limits.get(&(Limit(Reach::Group, measure), tres.cloned()));
            format!("{}({used})", most.map_or("N".into(), u64::to_string))
        };
        let each = |measure, used: &dyn Fn(&Tres) -> u64| {
            joined(
                self.resources
                    .iter()
                    .map(|tres| format!("{tres}={}", level(measure, Some(tres), used(tres)))),
            )
        };
        let spent = |tres: Option<&Tres>| (self.usage.seconds(meter, tres) / 60.0) as u64;
        let left = |tres: &Tres| {
            self.left.get(&meter).and_then(|it| it.resources.get(tres)).map_or(0, |it| (it.0 / 60.0) as u64)
        };
        let others =
            limits.iter().filter(|((limit, _), _)| limit.0 != Reach::Group).map(|((limit, tres), most)| {
                let tres = tres.as_ref().map(|tres| format!("{tres}=")).unwrap_or_default();
                format!("    {}={tres}{most}", limit.name(matches!(meter, Meter::Qos(_))))
            });
        let (jobs, queued) =
            (level(Measure::Running, None, load.running), level(Measure::Submitted, None, load.submitted));
        let lines = [
            format!(
                "    GrpJobs={jobs} GrpSubmitJobs={queued} GrpWall={}",
                level(Measure::Wall, None, spent(None))
            ),
            format!("    GrpTRES={}", each(Measure::Held, &|tres| load.held.get(tres))),
            format!("    GrpTRESMins={}", each(Measure::Minutes, &|tres| spent(Some(tres)))),
            format!("    GrpTRESRunMins={}", each(Measure::MinutesLeft, &left)),
        ];
        self.lines.extend(lines.into_iter().chain(others));
    }
}
