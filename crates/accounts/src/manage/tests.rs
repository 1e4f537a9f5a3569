use std::sync::Arc;

use muster_config::{Config, PrivateData};
use muster_model::{Gid, Identity, Uid};
use muster_wire::query::Cell;

use super::*;
use crate::{Book, shares};

/// A book, and commands that are run on it as they would be typed.
#[derive(Default)]
struct Site {
    config: Config,
    book: Book,
    usage: Usage,
}

impl Site {
    fn with(commands: &[&str]) -> Self {
        let mut site = Self::default();
        commands.iter().for_each(|command| drop(site.run("root", command).unwrap()));
        site
    }

    fn parts(&self, user: &str) -> (Policy, Rights) {
        let uid = Uid((user != "root").into());
        let who = Identity { uid, gid: Gid(1), groups: Vec::new(), user: user.into(), group: user.into() };
        let rights = Rights::new(&who, &[Uid::ROOT], self.config.private_data, &self.book);
        (Policy::new(self.book.clone(), Arc::new(self.config.clone())), rights)
    }

    fn run(&mut self, user: &str, command: &str) -> Result<String, String> {
        let mut words: Vec<Text> = command.split(' ').map(Text::from).collect();
        let verb = match words.remove(0).as_str() {
            "add" => AccountsVerb::Add,
            "modify" => AccountsVerb::Modify,
            _ => AccountsVerb::Delete,
        };
        self.change(user, verb, words)
    }

    fn change(&mut self, user: &str, verb: AccountsVerb, words: Vec<Text>) -> Result<String, String> {
        let (policy, rights) = self.parts(user);
        let edit =
            edit(&policy, &self.usage, &rights, &AccountsChange { verb, words, commit: true }, Time(1));
        let edit = edit.map_err(|it| format!("{}: {}", it.headline, it.detail.unwrap_or_default()))?;
        edit.changes.iter().for_each(|change| self.book.apply(change));
        edit.usage.iter().for_each(|change| self.usage.apply(change));
        Ok([edit.receipt.lines, edit.receipt.warnings].concat().join("\n"))
    }

    fn refuses(&mut self, user: &str, command: &str, cause: &str) {
        let error = self.run(user, command).expect_err(command);
        assert!(error.contains(cause), "{command}: {error}");
    }

    /// The rows, with bars between cells and blanks between rows.
    fn list(&self, user: &str, words: &str) -> String {
        let ((policy, rights), words) = (self.parts(user), Vec::from_iter(words.split(' ').map(Text::from)));
        let answer = list(&policy, &self.usage, &rights, &words).unwrap();
        let cells: Vec<&str> = answer.cells.iter().filter_map(Cell::plain).collect();
        cells.chunks(answer.columns as usize).skip(2).map(|row| row.join("|")).collect::<Vec<_>>().join(" ")
    }

    fn dump(&self) -> String {
        let (policy, rights) = self.parts("root");
        dump(&policy, &self.usage, &rights).unwrap().join("\n")
    }

    fn load(&mut self, text: &str, words: &[&str]) -> Result<String, String> {
        self.change("root", AccountsVerb::Load(text.into()), words.iter().copied().map(Text::from).collect())
    }
}

fn campus() -> Site {
    Site::with(&[
        "add qos high Priority=100 MaxWall=1:00:00 MaxTRESPU=cpu=4,mem=1.5G Flags=NoDecay UsageFactor=2.5 GraceTime=30",
        "add qos low Preempt=high PreemptMode=requeue,within",
        "add account Science Description=it's:#1 Fairshare=50 GrpTRES=cpu=20,gres/gpu:a100=2 MaxJobs=5",
        "add account physics,chem parent=science Fairshare=20",
        "add user ann Account=physics,chem MaxWall=2-0 QOS=normal,high DefaultQOS=high",
        "add user bob Account=chem DefaultWCKey=w1 Fairshare=parent",
        "add user bob Account=chem Partition=gpu Priority=7",
        "add user Cy DefaultAccount=science",
        "add coordinator Account=science Names=Cy",
        "modify account chem set qos-=normal qos+=low",
    ])
}

#[test]
fn limits_and_qos_lists_are_inherited_and_group_limits_are_not() {
    let site = campus();
    assert_eq!(
        site.list("root", "assoc account=chem format=user,partition,maxjobs,grptres,maxwall,qos"),
        "||5|||low ann||5||2-00:00:00|high,normal bob||5|||low bob|gpu|5|||low"
    );
    assert_eq!(
        site.list("root", "assoc account=chem user= woplimits withraw format=maxjobs,qos"),
        "|+low,-normal"
    );
    assert_eq!(site.list("root", "user withcoord Cy format=user,coord"), "Cy|chem,physics,science");
    assert_eq!(site.list("root", "account where grptres=cpu=20 format=account, grpcpus"), "science|20");
}

#[test]
fn a_dump_loads_to_the_same_book_however_the_file_is_spelt() {
    let text = campus().dump();
    let untidy = format!(
        "\u{feff}# made by hand\r\n\r\n  {}  \r\n",
        text.replace('\n', " \r\n").replace("Fairshare", "FAIRSHARE")
    );
    for file in [&text, &untidy] {
        let mut site = Site::default();
        site.load(file, &[]).unwrap();
        assert_eq!(site.dump(), text);
        assert!(site.load(file, &["clean"]).unwrap().starts_with(" Nothing new added."));
    }
}

#[test]
fn a_clean_load_drops_what_the_file_lacks_and_keeps_usage() {
    let mut site = campus();
    site.run("root", "modify user ann where account=chem set RawUsage=60").unwrap();
    site.load("Parent - root\nAccount - chem:MaxWall=1:30:00\nParent - chem\nUser - ann", &["clean"])
        .unwrap();
    assert_eq!(
        site.list("root", "assoc format=account,user,maxwall,rawusage"),
        "root|||60 root|root||0 chem||01:30:00|60 chem|ann|01:30:00|60"
    );
}

#[test]
fn a_bad_line_is_named_and_nothing_is_loaded() {
    let mut site = Site::default();
    for (line, cause) in [
        ("User - a:MaxJobs=x", "MaxJobs (x)"),
        ("Parent - b", "account b"),
        ("Cluster - far", "Cluster=cluster"),
        ("a", "a dash"),
    ] {
        let error = site.load(&format!("Account - a\n\n{line}"), &[]).unwrap_err();
        assert!(error.contains("line(3)") && error.contains(cause), "{error}");
    }
    assert_eq!(site.book, Book::default());
}

#[test]
fn changes_that_would_leave_the_book_unsound_are_refused() {
    let mut site = campus();
    for (command, cause) in [
        ("delete account physics", "default account"),
        ("delete account science", "beneath"),
        ("delete account", "No conditions"),
        ("delete qos high", "default of"),
        ("delete user root", "default account"),
        ("modify account science set parent=chem", "beneath itself"),
        ("modify account science set defaultqos=high", "default qos"),
        ("modify user ann set defaultaccount=science", "isn't associated"),
        ("modify user ann set qos+=nope", "bad qos"),
        ("modify user ann set Max=3", "could be"),
        ("modify user ann set MaxTRESPU=cpu=1", "Unknown option"),
        ("modify user ann set GrpTRES=cpus=1", "cpus"),
        ("modify qos high set preempt=low", "loop"),
        ("modify qos high set UsageThreshold=0.5", "not supported"),
        ("add account a|b", "cannot be a name"),
        ("add user dee account=nope", "No account"),
        ("add cluster other", "doesn't exist"),
    ] {
        site.refuses("root", command, cause);
    }
    assert_eq!(site.dump(), campus().dump());
}

#[test]
fn a_coordinator_hands_out_no_more_than_the_account_has() {
    let mut site = campus();
    site.run("Cy", "add user dee account=physics MaxJobs=3").unwrap();
    site.run("dee", "modify user dee set defaultaccount=physics").unwrap();
    for (user, command) in [
        ("Cy", "modify user dee set MaxJobs=6"),
        ("Cy", "modify user dee set qos+=high"),
        ("Cy", "modify account science set GrpTRES=cpu=-1"),
        ("Cy", "modify account physics set parent=root"),
        ("Cy", "modify user dee set RawUsage=0"),
        ("Cy", "add user eve account=physics AdminLevel=Operator"),
        ("Cy", "add user eve account=physics Coordinator=root"),
        ("Cy", "add account arts"),
        ("cy", "add user eve account=physics"),
        ("dee", "modify user dee set MaxJobs=4"),
        ("dee", "modify user dee set AdminLevel=Admin"),
        ("dee", "modify user ann set defaultaccount=chem"),
        ("dee", "delete user ann"),
    ] {
        site.refuses(user, command, "permission denied");
    }
    site.run("root", "modify user dee set AdminLevel=Operator").unwrap();
    site.run("dee", "add account arts").unwrap();
    site.refuses("dee", "modify user dee set AdminLevel=Admin", "permission denied");
    site.refuses("dee", "modify qos high set Priority=1", "permission denied");
}

#[test]
fn private_data_leaves_people_their_own_and_coordinators_their_accounts() {
    let mut site = campus();
    site.config.private_data = PrivateData::ALL;
    assert_eq!(site.list("ann", "assoc format=account,user"), "chem|ann physics|ann");
    assert_eq!(site.list("ann", "user format=user"), "ann");
    assert_eq!(
        site.list("ann", "account format=account") + &site.list("ann", "transaction format=actor"),
        ""
    );
    assert_eq!(site.list("Cy", "account format=account"), "chem physics science");
}

#[test]
fn a_limit_that_will_do_nothing_says_so() {
    let mut site = campus();
    assert!(
        site.run("root", "modify user ann set GrpTRES=gres/gpus=1").unwrap().contains("has no gres/gpus")
    );
    site.config.accounting.enforce = Some(Default::default());
    assert!(site.run("root", "modify user ann set MaxJobs=1").unwrap().contains("lacks limits"));
}

#[test]
fn usage_moves_with_its_account() {
    let mut site = campus();
    site.run("root", "modify user bob where partition=gpu set RawUsage=100").unwrap();
    site.run("root", "modify account chem set parent=root").unwrap();
    assert_eq!(site.list("root", "account format=account,rawusage"), "chem|100 physics|0 root|100 science|0");
    site.run("root", "modify account chem set RawUsage=0").unwrap();
    assert!(site.usage.readings.is_empty());
}

/// The factors are those that Slurm 24.11.5 printed for the same tree and usage.
#[test]
fn fair_share_agrees_with_slurm() {
    let members = [
        ("root", "root", "", "1", 2000.48, 0.083333, 0.144343),
        ("arts", "mail", "", "1", 10002.42, 0.833333, 0.491757),
        ("arts", "mail", "q", "1", 2.0, 0.916667, 0.678927),
        ("arts", "news", "", "parent", 2000.48, 1.0, 0.678971),
        ("chem", "games", "", "3", 12002.9, 0.333333, 0.127445),
        ("chem", "lp", "", "1", 0.0, 0.416667, 0.193595),
        ("chem", "man", "", "1", 12014.9, 0.25, 0.015717),
        ("lab", "irc", "", "7", 0.0, 0.75, 0.426612),
        ("lab", "uucp", "", "7", 15003.63, 0.166667, 0.060733),
        ("physics", "backup", "", "5", 1000.24, 0.666667, 0.350723),
        ("physics", "games", "", "3", 4000.97, 0.583333, 0.255430),
        ("physics", "list", "", "0", 0.0, 0.5, 0.0),
    ];
    let mut site = Site::with(&[
        "add account arts share=30",
        "add account science share=50",
        "add account chem,physics parent=science share=20",
        "add account lab parent=science share=parent",
    ]);
    for (account, user, partition, share, used, ..) in members {
        let which = format!("user {user} account={account} partition={partition}");
        site.run("root", &format!("add {which}")).unwrap();
        site.run("root", &format!("modify {which} set share={share} RawUsage={used}")).unwrap();
    }
    for no_fair_tree in [false, true] {
        site.config.priority.flags.no_fair_tree = no_fair_tree;
        let rows = shares(&site.book, &site.usage, &site.config.priority);
        for (row, member) in rows.iter().filter(|row| row.key.user.is_some()).zip(members) {
            let slurms = if no_fair_tree { member.6 } else { member.5 };
            assert!((row.factor.unwrap() - slurms).abs() < 2e-6, "{row:?} should have {slurms}");
        }
    }
}
