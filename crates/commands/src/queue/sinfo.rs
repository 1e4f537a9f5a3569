//! `sinfo`: the partitions and the states of their nodes.

use std::ffi::OsString;
use std::process::ExitCode;

use muster_model::Text;
use muster_wire::client::Client;
use muster_wire::query::{Form, NodeFilter, Query};

use super::format::Format;
use super::listing::{self, Listing, Subject};
use crate::cli::{self, Command, Error, Operands, Opt, Part, Result, Value, put, set, values};

#[derive(Default)]
pub struct Options {
    listing: Listing,
    filter: NodeFilter,
    summary: bool,
    reservations: bool,
}

const STATES: &str = "unknown down idle allocated mixed future drain drained draining no_respond reserved planned cloud \
                      completing powering_down powered_down power_down powering_up fail maint reboot reboot^";

type Row = Opt<Options>;

pub static COMMAND: Command<Options> = Command {
    name: "sinfo",
    operand_names: "",
    summary: "Lists the partitions and their nodes. --helpformat lists the fields for -o, -O and -S.",
    operands: Operands::Anywhere,
    variable_prefix: "SINFO",
    misuse_status: 1,
    tables: &[&OPTIONS, &Part(listing::OPTIONS, |o: &mut Options| &mut o.listing)],
};

static OPTIONS: &[Row] = &[
    Row::new("Node", "a line for each node of each partition", |o, _| set(&mut o.filter.each_node, true))
        .short('N'),
    Row::new("summarize", "a line for each partition", |o, _| set(&mut o.summary, true)).short('s'),
    Row::new("list-reasons", "why nodes are down or drained", |o, _| set(&mut o.filter.out_of_service, true))
        .short('R'),
    Row::new("exact", "group only nodes of equal size", |o, _| set(&mut o.filter.exact, true)).short('e'),
    Row::new("partition", "only these partitions", |o, v| {
        set(&mut o.filter.partitions, values::items(v.text()?).map(Text::from).collect())
    })
    .short('p')
    .aliases(&["partitions"])
    .takes("NAMES")
    .env(&["*_PARTITION"]),
    Row::new("nodes", "only these nodes", |o, v| put(&mut o.filter.nodes, v.text()?.into()))
        .short('n')
        .takes("NODES"),
    Row::new("states", "only nodes in any of A,B or in all of A&B", |o, v| {
        put(&mut o.filter.states, v.text()?.into())
    })
    .short('t')
    .takes("STATES"),
    Row::new("helpstate", "list the states", |_, _| {
        cli::print(STATES.replace(' ', "\n") + "\n").and(Err(Error::silent(0)))
    }),
    Row::new("dead", "only nodes that do not respond", |o, _| put(&mut o.filter.responding, false))
        .short('d'),
    Row::new("responding", "only nodes that respond", |o, _| put(&mut o.filter.responding, true)).short('r'),
    Row::new("future", "include FUTURE nodes", |o, _| set(&mut o.filter.future, true))
        .short('F')
        .env(&["*_FUTURE"]),
    Row::new("reservation", "list the advance reservations", |o, _| set(&mut o.reservations, true))
        .short('T'),
];

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    cli::run(COMMAND.name, || {
        let mut options = Options::default();
        if let Some(operand) = listing::parse(&COMMAND, &mut options, |o| &mut o.listing, arguments)?.first()
        {
            return Err(Error::new(format!("Unrecognized option: {}", operand.display()))
                .because("name partitions with -p and nodes with -n"));
        }
        if options.reservations {
            return list_reservations(&options.listing).map(|()| ExitCode::SUCCESS);
        }
        options.filter.all = options.listing.all;
        let by_node = options.filter.each_node && !options.filter.out_of_service;
        options.listing.show(&Subject {
            command: COMMAND.name,
            failing: "slurm_load_partitions",
            format: options.format()?,
            default_sort: if by_node { "N" } else { "#P,-t" },
            query: &|form| Query::Groups(options.filter.clone(), form),
        })?;
        Ok(ExitCode::SUCCESS)
    })
}

fn list_reservations(listing: &Listing) -> Result {
    let (failing, query) = ("slurm_load_reservations", &|form| Query::Reservations(None, form));
    let any = super::ask(&mut Client::new(), query(Form::Records { one_line: true, details: false }));
    if any.map_err(|error| error.during(failing).bare())?.cells.size() == 0 && listing.notation.is_none() {
        return cli::print("No reservations in the system\n");
    }
    let format = Format::of_letters("%9v %.9T %.20S %.20e %.12l  %N")?.stretching("v");
    listing.show(&Subject { command: COMMAND.name, failing, format, default_sort: "", query })
}

impl Options {
    fn format(&self) -> Result<Format> {
        let Listing { format, format_typed, long, .. } = &self.listing;
        let NodeFilter { each_node, out_of_service, .. } = self.filter;
        let (letters, stretching) = match (format, long) {
            (Some(format), _) if *format_typed => return Ok(format.clone()),
            _ if self.summary => ("%9P %.5a %.10l %.16F %N", "P"),
            (_, true) if each_node => ("%9N %.6D %.9P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E", "NP"),
            _ if each_node => ("%9N %.6D %.9P %6t", "NP"),
            (_, true) if out_of_service => ("%20E %12U %19H %6t %N", ""),
            _ if out_of_service => ("%20E %9u %19H %N", ""),
            (Some(format), _) => return Ok(format.clone()),
            (_, true) => ("%9P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %.11i %N", "P"),
            _ => ("%9P %.5a %.10l %.6D %.6t %N", "P"),
        };
        Ok(Format::of_letters(letters)?.stretching(stretching))
    }
}
