//! `#PBS` and `#BSUB` lines, which Slurm also reads, in terms of `sbatch`'s options.

use super::words::Line;

/// Flags that ask for what happens anyway: the variables go along, and both streams share a file.
const PBS_AS_USUAL: [&str; 2] = ["-V", "-j"];

const PBS_FLAGS: &[(&str, &str)] = &[
    ("-A", "account"),
    ("-J", "array"),
    ("-M", "mail-user"),
    ("-N", "job-name"),
    ("-d", "chdir"),
    ("-e", "error"),
    ("-h", "hold"),
    ("-o", "output"),
    ("-p", "nice"),
    ("-q", "partition"),
    ("-t", "array"),
];
const PBS_RESOURCES: &[(&str, &str)] = &[
    ("depend", "dependency"),
    ("file", "tmp"),
    ("gpus", "gpus-per-node"),
    ("mem", "mem"),
    ("mpiprocs", "ntasks-per-node"),
    ("ncpus", "mincpus"),
    ("ngpus", "gpus-per-node"),
    ("nodes", "nodes"),
    ("ppn", "ntasks-per-node"),
    ("select", "nodes"),
    ("walltime", "time"),
];
const PBS_MAIL: &[(&str, &str)] = &[("a", "FAIL"), ("b", "BEGIN"), ("e", "END"), ("n", "NONE")];
const LSF_FLAGS: &[(&str, &str)] = &[
    ("-J", "job-name"),
    ("-cwd", "chdir"),
    ("-e", "error"),
    ("-m", "nodelist"),
    ("-n", "ntasks"),
    ("-o", "output"),
    ("-q", "partition"),
    ("-x", "exclusive"),
];

#[derive(Debug, Default)]
pub struct Translation {
    /// Such as `--time=1:00:00`.
    pub options: Vec<String>,
    /// The parts that have no counterpart.
    pub left_out: Vec<String>,
}

pub fn is_foreign(line: &str) -> bool {
    line.starts_with("#PBS") || line.starts_with("#BSUB")
}

impl Translation {
    pub fn of(text: &str) -> Self {
        let mut translation = Self::default();
        let (mark, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
        let Ok(line) = Line::split(rest.as_bytes()) else {
            return Self { left_out: vec![rest.into()], ..translation };
        };
        let mut words = line.words.iter().map(|word| word.lossy()).peekable();
        while let Some(flag) = words.next() {
            let value = words.next_if(|next| !next.starts_with('-')).unwrap_or_default();
            let known =
                if mark == "#PBS" { translation.pbs(&flag, &value) } else { translation.lsf(&flag, &value) };
            if known.is_none() {
                translation.left_out.push(format!("{flag} {value}").trim_end().into());
            }
        }
        translation
    }

    fn pbs(&mut self, flag: &str, value: &str) -> Option<()> {
        match flag {
            "-l" | "-W" => self.pbs_resources(value),
            "-m" => {
                let events = value.matches(|_| true).map(|letter| look_up(PBS_MAIL, letter));
                self.add("mail-type", &events.collect::<Option<Vec<_>>>()?.join(","));
            }
            _ if PBS_AS_USUAL.contains(&flag) => {}
            _ => self.add(look_up(PBS_FLAGS, flag)?, value),
        }
        Some(())
    }

    /// A list such as `nodes=2:ppn=4,walltime=1:00:00`.
    fn pbs_resources(&mut self, list: &str) {
        for item in list.split(',') {
            let has_parts = item.starts_with("nodes=") || item.starts_with("select=");
            let parts = item.split(|c| has_parts && c == ':');
            let pairs: Vec<_> = parts.map(|part| part.split_once('=').unwrap_or((part, ""))).collect();
            let number = |name| look_up(&pairs, name)?.parse::<u32>().ok().filter(|&number| number > 0);
            for &(name, value) in &pairs {
                match (name, look_up(PBS_RESOURCES, name), number("ncpus").zip(number("mpiprocs"))) {
                    ("nodes", ..) if number(name).is_none() => self.add("nodelist", &value.replace('+', ",")),
                    ("ncpus", _, Some((cpus, tasks))) => {
                        self.add("cpus-per-task", &cpus.div_ceil(tasks).to_string())
                    }
                    (_, Some(option), _) => self.add(option, value),
                    _ => self.left_out.push(name.into()),
                }
            }
        }
    }

    fn lsf(&mut self, flag: &str, value: &str) -> Option<()> {
        match flag {
            // LSF's limit is in hours and minutes, and its memory in kilobytes.
            "-W" if value.contains(':') => self.add("time", &format!("{value}:00")),
            "-W" => self.add("time", value),
            "-M" if value.parse::<u64>().is_ok() => self.add("mem-per-cpu", &format!("{value}K")),
            "-M" => self.add("mem-per-cpu", value),
            _ => self.add(look_up(LSF_FLAGS, flag)?, value),
        }
        Some(())
    }

    fn add(&mut self, option: &str, value: &str) {
        self.options.push(if value.is_empty() {
            format!("--{option}")
        } else {
            format!("--{option}={value}")
        });
    }
}

fn look_up<'a>(table: &[(&str, &'a str)], key: &str) -> Option<&'a str> {
    table.iter().find(|(known, _)| *known == key).map(|&(_, value)| value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_become_options_and_the_rest_is_named() {
        let cases = [
            ("#PBS -N a -V -j oe -m be", "--job-name=a --mail-type=BEGIN,END", ""),
            (
                "#PBS -l nodes=2:ppn=4:ib,walltime=1:00:00",
                "--nodes=2 --ntasks-per-node=4 --time=1:00:00",
                "ib",
            ),
            ("#PBS -l select=2:ncpus=8:mpiprocs=2", "--nodes=2 --cpus-per-task=4 --ntasks-per-node=2", ""),
            ("#PBS -l nodes=a1+a2 -S /bin/sh", "--nodelist=a1,a2", "-S /bin/sh"),
            ("#BSUB -W 1:30 -x -R \"span[hosts=1]\"", "--time=1:30:00 --exclusive", "-R span[hosts=1]"),
        ];
        for (line, options, left_out) in cases {
            let translation = Translation::of(line);
            assert_eq!(
                (&*translation.options.join(" "), &*translation.left_out.join(" ")),
                (options, left_out)
            );
        }
    }
}
