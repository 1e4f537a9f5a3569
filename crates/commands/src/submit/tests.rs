//! Scripts and command lines, from their text to the job that they ask for.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use muster_model::{GresScope, JobKind, JobSpec, Memory, MiB, NodeOrder, NodeRange};

use super::directives::Directives;
use super::salloc::SALLOC;
use super::sbatch::{SBATCH, Sbatch};
use super::script::Script;
use crate::cli::{Result, Source};

fn directives(lines: &[u8]) -> Result<Directives> {
    Directives::read(&SBATCH, &Script::from_bytes(&[b"#!/bin/sh\n", lines, b"\n"].concat())?, "job.sh")
}

fn job(lines: &str, variables: &[(&str, &str)], command_line: &str) -> Result<JobSpec> {
    let mut given =
        SBATCH.read_variables(|name| Some(variables.iter().find(|(set, _)| *set == name)?.1.into()));
    given.extend(
        SBATCH.read_words(command_line.split_whitespace().map(Into::into).collect(), &Source::CommandLine)?.0,
    );
    Sbatch::new(directives(lines.as_bytes())?, given)?.options.spec(JobKind::Batch, "job.sh", &[])
}

fn asked(command_line: &str) -> JobSpec {
    job("", &[], command_line).unwrap()
}

fn warnings(lines: &str) -> String {
    directives(lines.as_bytes()).unwrap().warnings.join("\n")
}

#[test]
fn the_command_line_overrides_the_environment_and_that_the_script() {
    let script = "#PBS -N d -A d\n#SBATCH -J a -p a -t 1 --mem=1G --exclusive";
    let variables = [("SBATCH_PARTITION", "b"), ("SBATCH_TIMELIMIT", "2"), ("SLURM_NTASKS", "9")];
    let spec = job(script, &variables, "-t 3 --mem-per-cpu=5 -s").unwrap();
    assert_eq!(spec, asked("-A d -J a -p b -t 3 --mem-per-cpu=5 -s"));
    assert_eq!(spec.resources.memory, Some(Memory::PerCpu(MiB(5))));
}

#[test]
fn rivals_from_one_source_are_refused_with_both_places() {
    let error = job("#SBATCH --mem=1G\n#SBATCH --mem-per-cpu=1G", &[], "").unwrap_err().to_string();
    assert!(error.contains("--mem (from job.sh:2) and --mem-per-cpu (from job.sh:3)"), "{error}");
}

#[test]
fn options_that_bear_on_each_other_are_settled() {
    assert_eq!(asked("-N4 -n2").resources.nodes, Some(NodeRange { min: 2, max: 2 }));
    assert_eq!(asked("--hint=nomultithread").resources.threads_per_core, Some(1));
    assert_eq!(asked("--threads-per-core=2 --hint=nomultithread").resources.threads_per_core, Some(2));
    assert_eq!(asked("-N2 -B 2:3").resources.tasks, Some(12));
    assert_eq!(asked("--mail-type=END --mail-type=BEGIN"), asked("--mail-type=BEGIN,END"));
    assert_eq!(asked("--gres=gpu:1 --gres=none"), asked(""));
    assert_eq!(asked("--tres-per-task=cpu=2,gres/gpu:a=1"), asked("-c2 --gpus-per-task=a:1"));
    assert_eq!(asked("-o none"), asked("-o /dev/null"));
    assert_eq!(asked("-m plane=2,Pack").resources.distribution.nodes, Some(NodeOrder::Plane(2)));
    let scopes: Vec<_> = asked("-G4 --gres=tmp:1").resources.gres.iter().map(|request| request.per).collect();
    assert_eq!(scopes, [GresScope::Job, GresScope::Node]);
}

#[test]
fn an_amount_for_each_gpu_needs_gpus() {
    for option in ["--mem-per-gpu=1G", "--cpus-per-gpu=2", "--ntasks-per-gpu=2"] {
        assert!(job("", &[], option).unwrap_err().to_string().contains("needs GPUs"), "{option}");
        assert!(job("#SBATCH --gres=gpu", &[], option).is_ok(), "{option}");
    }
}

#[test]
fn a_host_file_may_have_comments_repeats_and_any_line_ends() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "\u{feff}n1*2 # the head\r\n\r\nn[2,4],n7\r\n").unwrap();
    assert_eq!(asked(&format!("-w {}", file.path().display())), asked("-w n1,n1,n[2,4],n7"));
}

#[test]
fn a_slip_with_one_meaning_is_mended_and_reported() {
    let cases = [
        ("–-time=1:00:00", "--time=1:00:00"),
        ("—time 1:00:00", "--time=1:00:00"),
        ("--time = 1:00:00", "--time=1:00:00"),
        ("--time= 1:00:00 # an hour", "--time=1:00:00"),
        ("--time\u{a0}=1:00:00", "--time=1:00:00"),
        ("-t = 1:00:00", "--time=1:00:00"),
        ("–exclusive –N2 –c 3", "--exclusive --nodes=2 --cpus-per-task=3"),
        ("--job-name=“a”", "--job-name=a"),
        ("--job-name=“a\" --hold", "--job-name=a --hold"),
        ("-J ‘a’", "--job-name=a"),
    ];
    for (typed, meant) in cases {
        let line = format!("#SBATCH {typed}");
        assert_eq!(job(&line, &[], "").unwrap(), asked(meant), "{typed}");
        assert_eq!(warnings(&line), format!("job.sh:2: read as #SBATCH {meant}"));
    }
}

#[test]
fn values_are_taken_as_written() {
    let cases = [
        ("-J \"a #b\" # c", "a #b"),
        ("-J a\\ b\\#c", "a b#c"),
        ("-J=a", "a"),
        ("-J –a", "–a"),
        ("-J Bob’s", "Bob’s"),
        ("-J \"“a”\"", "“a”"),
        ("-J '<$a>'", "<$a>"),
        ("-J a= -t 1", "a="),
        ("-J a#b", "a"),
    ];
    for (typed, name) in cases {
        let line = format!("#SBATCH {typed}");
        assert_eq!((&*job(&line, &[], "").unwrap().name, &*warnings(&line)), (name, ""), "{typed}");
    }
}

#[test]
fn any_other_mistake_is_refused_with_its_line_and_the_remedy() {
    let cases = [
        ("--tmie=5", "did you mean --time?"),
        ("--TIME=5", "did you mean --time?"),
        ("time=5", "did you mean --time=5?"),
        ("-exclusive", "did you mean --exclusive?"),
        ("-output=log", "did you mean --output=log?"),
        ("--gres-gpu:1", "did you mean --gres=gpu:1?"),
        ("--mem=1.5G", "write 1536M"),
        ("--mem 4 G", "--mem=4G"),
        ("--time=DD-HH:MM:SS", "is not a time"),
        ("--account=<project>", "placeholder"),
        ("--account=[budget code]", "placeholder"),
        ("--job-name={{ name }}", "placeholder"),
        ("--output=$SCRATCH/log", "not expanded"),
        ("--job-name=two words", "--job-name=\"two words\""),
        ("--job-name --hold", "value is missing"),
        ("--mem= # to do", "is not a size"),
        ("--exclusive user", "--exclusive=user"),
        ("--job-name=\"open", "close the quote"),
        ("hetjob", "Heterogeneous"),
        ("--bb=x", "--bb is not supported"),
    ];
    for (typed, remedy) in cases {
        let error = job(&format!("\n#SBATCH {typed}"), &[], "").unwrap_err().to_string();
        assert!(error.contains("job.sh:3") && error.contains(remedy), "{typed}: {error}");
    }
}

#[test]
fn a_line_that_only_looks_like_a_directive_is_ignored_with_a_warning() {
    for line in ["set -e\n\n#SBATCH -t 5", "  #SBATCH -t 5", "#sbatch -t 5", "#SBTACH -t 5"] {
        assert_eq!(job(line, &[], "").unwrap(), asked(""));
        assert!(warnings(line).contains("is ignored"), "{line}");
    }
    let late = warnings("set -e\n\n#SBATCH -t 5");
    assert!(late.starts_with("job.sh:4:") && late.contains("on line 2"), "{late}");
    for line in ["##SBATCH -t 5", "# SBATCH -t 5", "#!SBATCH -t 5", "sbatch <<END\n#SBATCH -t 5\nEND"] {
        assert_eq!((job(line, &[], "").unwrap(), warnings(line)), (asked(""), String::new()), "{line}");
    }
}

#[test]
fn no_two_options_of_a_command_share_a_letter_or_a_name() {
    let rows = [
        SBATCH.tables.iter().flat_map(|table| (0..).map_while(|row| table.info(row))).collect::<Vec<_>>(),
        SALLOC.tables.iter().flat_map(|table| (0..).map_while(|row| table.info(row))).collect(),
    ];
    for options in rows {
        let mut names: Vec<String> =
            options.iter().flat_map(|option| option.names()).map(Into::into).collect();
        names.extend(options.iter().filter_map(|option| option.short).map(String::from));
        names.sort();
        assert_eq!(names.windows(2).find(|pair| pair[0] == pair[1]), None);
    }
}

#[test]
fn garbage_never_panics() {
    let names: Vec<_> =
        SBATCH.tables.iter().flat_map(|table| (0..).map_while(|row| table.info(row))).collect();
    let pieces = "0 1 12 4294967295 99999999999999999999 - -- – = , : * % @ + . [ ] \" ' “ \\ # $ < é G k n gpu \
                  now T pm plane afterok ALL B \t \r \x1b";
    let pieces: Vec<&[u8]> = pieces.split(' ').map(str::as_bytes).chain([&b" "[..], b"\xff", b""]).collect();
    let mut random = fastrand::Rng::with_seed(1);
    let mut accepted = 0;
    for _ in 0..20_000 {
        let value: Vec<u8> =
            (0..random.usize(..7)).flat_map(|_| pieces[random.usize(..pieces.len())]).copied().collect();
        let option = format!("--{}=", names[random.usize(..names.len())].long);
        let word = [option.as_bytes(), &value].concat();
        let mark = ["#SBATCH ", "#PBS -l nodes=", "#BSUB ", "#"][random.usize(..4)];
        let line = [mark.as_bytes(), if random.bool() { &word } else { &value }].concat();
        let given = SBATCH.read_words(vec![OsString::from_vec(word)], &Source::CommandLine);
        let scripted = directives(&line).and_then(|read| read.into_settings(&SBATCH, &[]));
        for settings in [given.map(|(settings, _)| settings), scripted.map(|(settings, _)| settings)]
            .into_iter()
            .flatten()
        {
            let implemented: Vec<_> =
                settings.into_iter().filter(|s| s.option.status == crate::cli::Status::Implemented).collect();
            accepted += usize::from(
                !implemented.is_empty() && SBATCH.apply(&mut Sbatch::default(), &implemented).is_ok(),
            );
        }
    }
    assert!(accepted > 1000, "only {accepted} reached a handler and passed");
}
