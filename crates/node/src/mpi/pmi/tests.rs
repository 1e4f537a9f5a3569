use std::rc::Rc;

use muster_wire::mpi::Request;

use super::server::Server;
use crate::mpi::world::{Node, World};

/// Ranks 0 and 2 are on the first node, and rank 1 is on the second.
fn server(position: u32) -> Server {
    let nodes = [("a", vec![0, 2]), ("b", vec![1])].map(|(name, ranks)| Node { name: name.into(), ranks });
    Server::new(Rc::new(World { id: "7.0".into(), namespace: "x".into(), nodes: nodes.into(), position }))
}

fn heard(server: &mut Server, client: usize) -> String {
    String::from_utf8(std::mem::take(&mut server.clients[client].output)).unwrap()
}

fn ask(server: &mut Server, client: usize, text: &str) -> String {
    assert!(server.receive(client, text.as_bytes()));
    heard(server, client)
}

fn counted(body: &str) -> String {
    format!("{:<6}{body}", body.len())
}

fn brought(server: &mut Server) -> Option<Vec<u8>> {
    server.requests.drain(..).find_map(|request| match request {
        Request::Fence { nodes: 2, data, .. } => Some(data.to_vec()),
        _ => None,
    })
}

#[test]
fn a_barrier_waits_for_every_rank_and_then_shows_what_they_put() {
    let (mut first, mut second) = (server(0), server(1));
    assert_eq!(
        ask(&mut second, 0, "cmd=put kvsname=7.0 key=k value=v\ncmd=barrier_in\n"),
        "cmd=put_result rc=0\n"
    );
    assert_eq!(ask(&mut first, 0, "cmd=get key=k\n"), "cmd=get_result rc=-1 msg=key_not_found\n");
    assert_eq!((ask(&mut first, 0, "cmd=barrier_in\n"), brought(&mut first)), (String::new(), None));
    assert_eq!(ask(&mut first, 1, "cmd=barrier_in\n"), "");
    let gathered = [brought(&mut first).unwrap(), brought(&mut second).unwrap()].concat();
    first.release(&gathered);
    assert_eq!(heard(&mut first, 0), "cmd=barrier_out rc=0\n");
    assert_eq!(ask(&mut first, 1, "cmd=get key=k\n"), "cmd=barrier_out rc=0\ncmd=get_result rc=0 value=v\n");
}

#[test]
fn a_node_attribute_is_awaited_by_the_thread_that_asked() {
    let mut server = server(0);
    (0..2).for_each(|client| _ = ask(&mut server, client, "cmd=init pmi_version=2 pmi_subversion=0\n"));
    assert_eq!(ask(&mut server, 0, &counted("cmd=info-getnodeattr;thrid=9;key=k;wait=TRUE;")), "");
    ask(&mut server, 1, &counted("cmd=info-putnodeattr;key=k;value=a;;b;"));
    let expected = "cmd=info-getnodeattr-response;thrid=9;rc=0;found=TRUE;value=a;;b;";
    assert_eq!(heard(&mut server, 0), counted(expected));
}

#[test]
fn the_life_of_a_rank_is_reported_under_its_number() {
    let mut server = server(0);
    ask(&mut server, 1, "cmd=init pmi_version=2\n");
    ask(&mut server, 1, &counted("cmd=finalize;"));
    ask(&mut server, 1, "cmd=abort exitcode=7\n");
    let abort = Request::Abort { rank: 2, code: 7, message: "".into() };
    assert_eq!(server.requests, [Request::Initialized(2), Request::Finalized(2), abort]);
}

#[test]
fn a_request_to_spawn_is_refused_once() {
    let part = |number| format!("mcmd=spawn\ntotspawns=2\nspawnssofar={number}\nendcmd\n");
    assert_eq!(ask(&mut server(0), 0, &(part(1) + &part(2))), "cmd=spawn_result rc=-1 msg=not_supported\n");
}

#[test]
fn a_breach_of_the_protocol_names_the_rank() {
    let long = format!("cmd=put key=k value={}\n", "v".repeat(1025));
    for text in ["hello\n", "cmd=dance\n", "cmd=get\n", "cmd=barrier_in\ncmd=barrier_in\n", &long] {
        let mut server = server(0);
        assert!(!server.receive(1, text.as_bytes()));
        assert!(matches!(&*server.requests, [Request::Complaint(line)] if line.starts_with("task 2 ")));
    }
}

#[test]
fn garbage_gets_the_same_answers_however_it_is_cut() {
    let commands = "init put get barrier_in finalize abort spawn fullinit kvs-put kvs-get kvs-fence \
                    info-getnodeattr info-putnodeattr info-getjobattr";
    let commands: Vec<&str> = commands.split(' ').collect();
    let fields =
        ["key=k", "key=PMI_process_mapping", "value=;", "value=", "wait=TRUE", "exitcode=-9999999999", "="];
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..1000 {
        let version = random.u8(1..=2);
        let mut text = format!("cmd=init pmi_version={version}\n").into_bytes();
        for _ in 0..8 {
            let mut words = vec![format!("cmd={}", random.choice(&commands).unwrap())];
            words.extend((0..4).map(|_| random.choice(fields).unwrap().to_owned()));
            let message =
                if version == 1 { words.join(" ") + "\n" } else { counted(&(words.join(";") + ";")) };
            text.extend(message.bytes().map(|byte| if random.u8(..) == 0 { random.u8(..) } else { byte }));
        }
        let outcome = |piece: usize| {
            let mut server = server(1);
            let lives = text.chunks(piece).all(|bytes| server.receive(0, bytes));
            server.release(&text);
            (lives, server.clients.remove(0).output, server.requests.len())
        };
        assert_eq!(outcome(text.len()), outcome(random.usize(1..9)));
    }
}
