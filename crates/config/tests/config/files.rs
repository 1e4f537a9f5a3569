use std::fs;

use super::*;

const CLEAN: &str = "KillWait=7\nMpiParams=ports=1-9\nNodeName=n[1-2] CPUs=2 Features=a,b Weight=3\nPartitionName=p Nodes=n[1-2]\n";

#[test]
fn a_file_as_people_save_and_type_it_reads_the_same() {
    let variants = [
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        format!("\u{feff}{}", CLEAN.trim_end()),
        CLEAN.replace('\n', " \t# KillWait=9 \\\n\n  "),
        CLEAN.replace('=', " = ").replace("ports = ", "ports="),
        CLEAN
            .replace("KillWait=", "killwait= ")
            .replace("NodeName", "NODENAME")
            .replace("Params=", "Params= "),
        CLEAN.replace(" CPUs", "\\\n CPUs").replace("a,b", "a,\\ \r\n    b"),
        CLEAN.replace("a,b", "\"a\",\"b\""),
        CLEAN.replace("a,b", "\"a, b\"").replace("=7", "='7'"),
        CLEAN.replace("a,b", "a , b").replace(" Weight", "\u{a0}Reason= Weight"),
        CLEAN.replacen('\n', " ", 2),
    ];
    let meaning = |config: Config| (config.settings(), config.nodes, config.partitions);
    for variant in variants {
        assert_eq!(meaning(read(&variant)), meaning(read(CLEAN)), "{variant:?}");
    }
}

#[test]
fn what_could_be_misread_is_an_error_on_its_own_line() {
    let cases = [
        ("NodeName=n1 Reason=out of order", 1, "needs double quotes"),
        ("NodeName=n1 Reason=\"out", 1, "not closed"),
        ("\nNodeName=n1 Features=\u{201c}a\u{201d}", 2, "plain quotes"),
        ("NodeName=n[1\u{2013}4]", 1, "plain quotes and hyphens"),
        ("Prolog=/caf\u{fffd}", 1, "not UTF-8"),
        ("Prolog=/a\u{1b}[2J", 1, "\\u{1b}"),
        ("NodeName=n1 \\\n CPUs=2 \\\n Wieght=1", 3, "the nearest is Weight"),
    ];
    for (text, line, words) in cases {
        assert_says(&errors(text, &[]), &format!("slurm.conf:{line}"), words);
    }
    assert_says(&errors("K\0i\0", &[]), "slurm.conf", "save it as UTF-8");
    assert_eq!(
        read("NodeName=n1 Reason=\"fan \\#2\" # a comment").nodes[0].reason.as_deref(),
        Some("fan #2")
    );
}

#[test]
fn includes_are_found_from_the_folder_of_slurm_conf() {
    let folder = tempfile::Builder::new().prefix("odd[name]").tempdir().unwrap();
    let write = |name: &str, bytes: &[u8]| fs::write(folder.path().join(name), bytes).unwrap();
    fs::create_dir(folder.path().join("hpc.d")).unwrap();
    write(
        "slurm.conf",
        b"# caf\xe9\nSlurmctldHost=head\ninclude name.conf\nInclude %c.d/*.conf\nProlog=/not/here\n",
    );
    write("name.conf", b"ClusterName=HPC");
    write("hpc.d/2.conf", b"NodeName=b\nInclude last.conf");
    write("hpc.d/1.conf", b"NodeName=DEFAULT CPUs=3");
    write("hpc.d/.hidden.conf", b"nonsense");
    write("last.conf", b"\nNodeName=a TreeWidth=2");
    let path = folder.path().join("slurm.conf");
    let place = folder.path().join("last.conf:2").display().to_string();
    assert_says(&said(&Config::load(&path).unwrap_err(), Severity::Error), &place, "unknown key");
    write("last.conf", b"NodeName=a");
    let config = Config::load(&path).unwrap();
    assert_eq!(config.nodes.iter().map(|node| node.hardware.cpus).collect::<Vec<_>>(), [3, 3]);
    assert_says(
        &said(&config.findings, Severity::Warning),
        &format!("{}:5", path.display()),
        "not on this host",
    );
    assert!(
        Config::load(&folder.path().join("absent.conf")).unwrap_err().to_string().contains("cannot read")
    );
}

#[test]
fn includes_that_never_end_are_errors() {
    assert_says(&errors("Include a", &[("a", "Include slurm.conf")]), "a:1", "includes itself");
    assert_says(&errors("Include gone", &[]), "slurm.conf:1", "cannot read gone");
    assert_says(&errors("Include %c.conf", &[]), "slurm.conf:1", "needs ClusterName");
    let chain = |copies| -> Vec<_> {
        (0..20).map(|level| (level.to_string(), format!("Include {}\n", level + 1).repeat(copies))).collect()
    };
    for chain in [chain(1), chain(50)] {
        let files: Vec<_> = chain.iter().map(|(name, text)| (name.as_str(), text.as_str())).collect();
        assert_says(&errors("Include 0", &files), "15:1", "a depth of 16");
    }
}
