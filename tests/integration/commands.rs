//! The command table and the key patterns, against the servers themselves.

use crate::support::{Proxy, Server, each_server};
use fastrand::Rng;
use redis_protocol::resp2::{
    decode::decode,
    types::{OwnedFrame, Resp2Frame},
};
use respguard::{
    command::{Access, Catalog, CommandId, Effect, Keys, Layout, Role, Spec},
    key::Globs,
    resp::encode_command,
    upstream::describe_commands,
};

fn ask(server: &Server, words: &[&str]) -> OwnedFrame {
    let mut client = server.client();
    client.write(&encode_command(words));
    decode(client.reply().as_bytes()).unwrap().unwrap().0
}

fn strings(frame: OwnedFrame) -> Option<Vec<String>> {
    let OwnedFrame::Array(items) = frame else { return None };
    items.iter().map(|item| item.as_str().map(String::from)).collect()
}

fn keys_of(spec: &'static Spec, words: &[&str]) -> Vec<String> {
    let mut layout = Layout::new(spec, words.len() as u32);
    words[1..]
        .iter()
        .filter(|word| layout.take(word.as_bytes()) == Role::Key)
        .map(|word| word.to_string())
        .collect()
}

/// Commands whose keys are found by a subcommand or a keyword.
const IRREGULAR: &[&str] = &[
    "OBJECT ENCODING a",
    "MEMORY USAGE a SAMPLES 5",
    "XINFO STREAM a FULL",
    "XGROUP CREATE a g $",
    "XREAD COUNT 2 BLOCK 0 STREAMS a b 0 0",
    "XREADGROUP GROUP streams streams NOACK STREAMS a b > >",
    "SORT a",
    "SORT a BY store GET store LIMIT 0 1 STORE b",
    "GEORADIUS a 0 0 1 km COUNT 5 STORE b",
    "GEORADIUSBYMEMBER a store 1 km STOREDIST b",
    "MIGRATE h 1 a 0 5 COPY",
    "MIGRATE h 1  0 5 AUTH secret KEYS a b",
];

#[test]
fn the_table_has_every_command_with_its_flags_and_keys() {
    let catalog = Catalog::default();
    for server in each_server() {
        let described = describe_commands(&ask(&server, &["COMMAND"]));
        assert!(described.len() > 200);
        for command in described {
            let (name, spec) = (command.name.as_str(), catalog.find(command.name.as_bytes()));
            assert_ne!(spec.id, CommandId::OTHER, "{name} is missing");
            let is_container = matches!(spec.name, "OBJECT" | "MEMORY" | "XINFO" | "XGROUP");
            if !is_container && spec.effect != Effect::Script && spec.name != "TRIMSLOTS" {
                assert_eq!(spec.access != Access::Read, command.writes, "{name}");
            }
            assert!(spec.blocks == command.blocks || spec.name == "WAIT", "{name}");
            if is_container
                || !matches!(spec.keys, Keys::None | Keys::Range { .. } | Keys::Counted { .. })
            {
                assert!(IRREGULAR.iter().any(|line| line.starts_with(spec.name)), "{name}");
                continue;
            }
            // Numbers make every argument distinct, and serve as a count of keys wherever one goes.
            let mut compared = false;
            for count in 1..12 {
                let args: Vec<_> = (1..=count).map(|arg| arg.to_string()).collect();
                let words: Vec<_> =
                    [name].into_iter().chain(args.iter().map(String::as_str)).collect();
                let keys = strings(ask(&server, &[&["COMMAND", "GETKEYS"], &words[..]].concat()));
                if let Some(keys) =
                    keys.filter(|keys| !keys.is_empty() && !keys_of(spec, &words).is_empty())
                {
                    assert_eq!(keys_of(spec, &words), keys, "{words:?}");
                    compared = true;
                }
            }
            assert_eq!(compared, spec.keys != Keys::None, "{name}");
            assert_eq!(command.keys == Keys::None, spec.keys == Keys::None, "{name}");
        }
        for line in IRREGULAR {
            let words: Vec<_> = line.split(' ').collect();
            let keys = strings(ask(&server, &[&["COMMAND", "GETKEYS"], &words[..]].concat()));
            assert_eq!(
                Some(keys_of(catalog.find(words[0].as_bytes()), &words)),
                keys,
                "{}: {line}",
                server.kind
            );
        }
    }
}

#[test]
fn what_is_learnt_from_a_server_agrees_with_the_table() {
    let server = Server::any(&[]);
    let described = describe_commands(&ask(&server, &["COMMAND"]));
    for name in ["get", "mset", "blpop", "eval", "zunionstore", "lmpop", "spublish"] {
        let learnt = described.iter().find(|command| command.name == name).unwrap();
        assert_eq!(learnt.keys, Catalog::default().find(name.as_bytes()).keys, "{name}");
    }
}

/// The server describes a renamed command under its old name, so a mock plays the module.
#[test]
fn a_modules_command_is_counted_and_guarded() {
    use std::io::{Read, Write};
    let module = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = module.local_addr().unwrap();
    std::thread::spawn(move || {
        let replies = [
            "*1\r\n*6\r\n$8\r\njson.set\r\n:-4\r\n*2\r\n+write\r\n+denyoom\r\n:1\r\n:1\r\n:1\r\n",
            "+OK\r\n",
        ];
        let answer = |(reply, stream): (&str, std::io::Result<std::net::TcpStream>)| {
            let mut stream = stream.unwrap();
            assert!(stream.read(&mut [0; 999]).unwrap() > 0);
            stream.write_all(reply.as_bytes()).unwrap();
            stream
        };
        let mut streams: Vec<_> = replies.into_iter().zip(module.incoming()).map(answer).collect();
        let _ = streams[1].read(&mut [0]);
    });
    let proxy = Proxy::start(address, &["--max-write", "10", "--probe-rate", "0"]);
    let mut client = proxy.client();
    assert_eq!(client.call("JSON.SET doc $ {}"), "+OK\r\n");
    assert!(
        client.call("JSON.SET doc $ v*11").starts_with("-GUARD rule max-write refused JSON.SET")
    );
    crate::support::eventually("the key", || {
        proxy.hot_key("doc", 0).filter(|row| row["commands"]["JSON.SET"] == 2)
    });
}

#[test]
fn patterns_match_what_keys_returns() {
    let mut random = Rng::with_seed(1);
    let mut word = |letters: &str, most: usize| -> String {
        let letters: Vec<_> = letters.chars().collect();
        (0..random.usize(1..=most)).map(|_| letters[random.usize(..letters.len())]).collect()
    };
    let mut keys: Vec<_> = (0..400).map(|_| word("cde]^-\\{,\n", 3)).collect();
    keys.sort();
    keys.dedup();
    for server in each_server() {
        for key in &keys {
            ask(&server, &["SET", key, "v"]);
        }
        for _ in 0..1000 {
            let pattern = word("cde**??[[]]^-\\{,", 6);
            let mut expected = strings(ask(&server, &["KEYS", &pattern])).unwrap();
            expected.sort();
            let globs = Globs::any_of(std::slice::from_ref(&pattern));
            let matched: Vec<_> =
                keys.iter().filter(|key| globs.matches(key.as_bytes())).cloned().collect();
            assert_eq!(matched, expected, "{}: {pattern}", server.kind);
        }
    }
}
