//! The proxy's resident memory against the number of keys and of idle clients.

use crate::support::{Client, Proxy, Server, command};
use std::io::Read;

const DISTINCT_KEYS: u64 = 100_000_000;
const IDLE_CLIENTS: u64 = 5_000;
const KEYS_A_COMMAND: u64 = 100;
const COMMANDS_A_BATCH: u64 = 100;

fn megabytes(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}

pub fn report(server: &Server) {
    println!("\nmemory, with one thread");
    let start = || Proxy::start(server.address, &["--threads", "1"]);
    for distinct in [1000, DISTINCT_KEYS] {
        let proxy = start();
        ask_for_keys(proxy.client(), distinct);
        println!(
            "  {DISTINCT_KEYS} uses of {distinct} distinct keys: peak RSS {:.1} MB",
            megabytes(proxy.process.memory("VmHWM"))
        );
    }

    let proxy = start();
    proxy.await_counts();
    let before = proxy.process.memory("VmRSS");
    let mut clients: Vec<_> = (0..IDLE_CLIENTS).map(|_| proxy.client()).collect();
    for client in &mut clients {
        client.call("CLIENT SETNAME app; SET idle v; GET idle");
    }
    let each = (proxy.process.memory("VmRSS") - before) / IDLE_CLIENTS;
    println!(
        "  at start: {:.1} MB; each of {IDLE_CLIENTS} idle clients: {each} bytes",
        megabytes(before)
    );
    drop(clients);

    let proxy = start();
    proxy.client().call("SET huge v*314572800; GET huge; UNLINK huge");
    println!(
        "  a 300 MB value each way: peak RSS {:.1} MB",
        megabytes(proxy.process.memory("VmHWM"))
    );
}

fn ask_for_keys(mut client: Client, distinct: u64) {
    let line = format!("EXISTS{}", " absent:000000000".repeat(KEYS_A_COMMAND as usize));
    let mut batch = command(&line).repeat(COMMANDS_A_BATCH as usize);
    let numbers: Vec<_> = memchr::memmem::find_iter(&batch, "000000000").collect();
    let mut keys = (0..distinct).cycle();
    for _ in 0..DISTINCT_KEYS / numbers.len() as u64 {
        for (at, key) in numbers.iter().zip(&mut keys) {
            batch[*at..at + 9].copy_from_slice(format!("{key:09}").as_bytes());
        }
        client.write(&batch);
        client.stream.read_exact(&mut [0; b":0\r\n".len() * COMMANDS_A_BATCH as usize]).unwrap();
    }
}
