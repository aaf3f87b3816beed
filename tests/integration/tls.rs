//! TLS on either side, with real servers and their own redis-cli.

use crate::support::{Pki, Proxy, Server, binary, command, each_kind, eventually, rule, strs};
use rcgen::{BasicConstraints, CertificateParams, ExtendedKeyUsagePurpose, IsCa, date_time_ymd};
use respguard::config::Dialing;
use rustls::{ClientConnection, HandshakeKind, NamedGroup};
use std::{fs, net::SocketAddr, process::Command};

const SERVING: &str = "--tls-cert @proxy.crt --tls-key @proxy.key";
const TRUSTING: &str = "--upstream-ca @ca.crt";
const IDENTIFIED: &str =
    "--upstream-ca @ca.crt --upstream-cert @proxy.crt --upstream-key @proxy.key";

fn start(pki: &Pki, upstream: SocketAddr, flags: &str) -> Proxy {
    Proxy::start(format!("rediss://localhost:{}", upstream.port()), &strs(&pki.words(flags)))
}

fn cli(server: &Server, pki: &Pki, address: SocketAddr, line: &str) -> String {
    let output = server.cli(address).args(pki.words(line)).output().unwrap();
    String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).trim().into()
}

fn refusal(proxy: &Proxy) -> String {
    let mut client = proxy.client();
    client.send("PING");
    client.rest()
}

#[test]
fn everything_crosses_tls_on_both_sides_unchanged() {
    for (kind, mode) in each_kind().zip(["--pool=false", "--pool=true"].into_iter().cycle()) {
        let pki = Pki::new();
        let (server, secure) = pki.server(kind, "");
        let flags = pki.words(&format!("{IDENTIFIED} {SERVING} --tls-client-ca @ca.crt {mode}"));
        let rules = rule("small", "max_write = '1kb'; keys = 'small'")
            + &rule("hot", "cache = '1m'; keys = 'hot'");
        let inner = Proxy::with_config(format!("rediss://{secure}"), &strs(&flags), &rules);
        assert_eq!(
            cli(
                &server,
                &pki,
                inner.address,
                "--tls --cacert @ca.crt --cert @server.crt --key @server.key PING"
            ),
            "PONG"
        );
        let outer = start(&pki, inner.address, &format!("{IDENTIFIED} {mode}"));
        let mut client = outer.client();
        assert!(client.call("SET small v*2000").starts_with("-GUARD"));

        // Nothing is read until all is written, so every buffer on the way fills.
        let value =
            String::from_iter((0..3_000_000).map(|place| char::from(b'a' + (place % 23) as u8)));
        let round = [
            command(&format!("SET big {value}")),
            command("GET big"),
            command("INCR n").repeat(5000),
        ]
        .concat();
        client.write(&round.repeat(4));
        client.half_close();
        let replies = (0..4).map(|round| {
            let counts = (1..=5000).map(|count| format!(":{}\r\n", round * 5000 + count));
            format!("+OK\r\n${}\r\n{value}\r\n{}", value.len(), String::from_iter(counts))
        });
        // Redis drops what it has not sent when a client ends, so only the start is certain.
        let (all, got) = (String::from_iter(replies), client.rest());
        assert!(all.starts_with(&got), "{kind}");
        let mut client = outer.client();
        client.call("DEL n");
        client.write(&round.repeat(4));
        assert!(String::from_iter((0..4 * 5002).map(|_| client.reply())) == all, "{kind}");

        eventually("a hit", || {
            client.call("GET hot");
            (inner.rule("hot")?["enforced"].as_u64() > Some(0)).then_some(())
        });
        assert_eq!(inner.api("key?key=big")["exists"], true);
        assert_eq!(inner.big_key("big", 0).unwrap()["node"], secure.to_string());
    }
}

#[test]
fn the_key_exchange_is_the_cheap_one_and_takes_one_round_trip() {
    let (pki, server) = (Pki::new(), Server::any(&[]));
    let proxy = Proxy::start(server.address, &strs(&pki.words(SERVING)));
    let dialing = Dialing { upstream_ca: Some(pki.file("ca.crt").into()), ..Dialing::default() };
    let config = respguard::tls::calling(&dialing, Vec::new()).unwrap().current();
    let mut client = ClientConnection::new(config, proxy.address.ip().into()).unwrap();
    client.complete_io(&mut proxy.client().stream).unwrap();
    assert_eq!(client.negotiated_key_exchange_group().unwrap().name(), NamedGroup::X25519);
    assert_eq!(client.handshake_kind(), Some(HandshakeKind::Full));
}

#[test]
fn each_mistake_in_the_upstreams_certificate_is_explained() {
    type Change = fn(&mut CertificateParams);
    let pki = Pki::new();
    let (server, secure) = pki.server(each_kind().next().unwrap(), "--tls-auth-clients no");
    let proxy = start(&pki, secure, TRUSTING);
    let mistakes: [(&[_], Change, _); 6] = [
        (&["db.example"], |_| {}, "is for db.example, not for localhost; use one of its names"),
        (&[], |_| {}, "has no subjectAltName"),
        (
            &["localhost"],
            |params| params.not_after = date_time_ymd(2001, 2, 3),
            "expired at 2001-02-03",
        ),
        (
            &["localhost"],
            |params| params.not_before = date_time_ymd(2999, 1, 1),
            "check this host's clock",
        ),
        (
            &["localhost"],
            |params| params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained),
            "basicConstraints=CA:FALSE",
        ),
        (
            &["localhost"],
            |params| params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth],
            "extendedKeyUsage",
        ),
    ];
    for (hosts, change, expected) in mistakes.into_iter().rev() {
        pki.issue("server", hosts, change);
        assert_eq!(
            server.client().call(&format!("CONFIG SET tls-cert-file {}", pki.file("server.crt"))),
            "+OK\r\n"
        );
        let said = refusal(&start(&pki, secure, TRUSTING));
        assert!(
            said.starts_with("-ERR respguard: cannot reach") && said.contains(expected),
            "{said}"
        );
    }
    let stranger = Pki::new();
    assert!(
        refusal(&start(&stranger, secure, TRUSTING))
            .contains("give the issuer's certificate with --upstream-ca")
    );
    for flags in ["--upstream-insecure", &format!("{TRUSTING} --upstream-tls-name db.example")] {
        assert_eq!(start(&pki, secure, flags).client().call("PING"), "+PONG\r\n");
    }
    assert!(refusal(&proxy).contains("--upstream-tls-name"));
}

#[test]
fn a_wrong_scheme_or_a_missing_client_certificate_is_explained() {
    let (pki, stranger) = (Pki::new(), Pki::new());
    let (server, secure) = pki.server(each_kind().next().unwrap(), "");
    assert!(
        refusal(&start(&pki, secure, TRUSTING))
            .contains("it wants a client certificate; give --upstream-cert")
    );
    let foreign = format!(
        "{TRUSTING} --upstream-cert {} --upstream-key {}",
        stranger.file("proxy.crt"),
        stranger.file("proxy.key")
    );
    assert!(
        refusal(&start(&pki, secure, &foreign))
            .contains("does not trust the issuer of --upstream-cert")
    );
    assert!(Proxy::start(secure, &[]).process.log().contains("start the address with rediss"));
    assert!(refusal(&start(&pki, server.address, TRUSTING)).contains("with redis, not rediss"));
}

#[test]
fn the_systems_issuers_are_trusted_by_default() {
    let pki = Pki::new();
    let (_server, secure) = pki.server(each_kind().next().unwrap(), "--tls-auth-clients no");
    let home = tempfile::tempdir().unwrap();
    let doctor = |issuers: &str| {
        let mut doctor = binary(home.path());
        doctor
            .args(["doctor", "--upstream", &format!("rediss://{secure}")])
            .env("SSL_CERT_FILE", issuers)
            .output()
            .unwrap()
    };
    assert!(doctor(&pki.file("ca.crt")).status.success());
    assert!(
        String::from_utf8_lossy(&doctor(&Pki::new().file("ca.crt")).stderr)
            .contains("not from a trusted issuer")
    );
}

#[test]
fn files_that_cannot_serve_stop_the_start_with_their_fix() {
    let (pki, home) = (Pki::new(), tempfile::tempdir().unwrap());
    let openssl = |line| {
        assert!(Command::new("openssl").args(pki.words(line)).output().unwrap().status.success())
    };
    openssl("pkey -in @proxy.key -aes128 -passout pass:word -out @locked.key");
    // A certificate's version is the last byte here, and 0 stands for version 1.
    let mut der = respguard::tls::certificates(pki.file("proxy.crt").as_ref()).unwrap()[0].to_vec();
    let version = der.windows(5).position(|bytes| bytes == [0xa0, 3, 2, 1, 2]).unwrap() + 4;
    der[version] = 0;
    fs::write(pki.file("old.der"), der).unwrap();
    openssl("x509 -inform der -in @old.der -out @old.crt");
    for (flags, status, expected) in [
        ("--tls-cert @proxy.crt --tls-key @server.key", 1, "the key is not that certificate's"),
        ("--tls-cert @proxy.key --tls-key @proxy.crt", 1, "holds no whole PEM certificate"),
        ("--tls-cert @old.der --tls-key @proxy.key", 1, "converts a binary one"),
        ("--tls-cert @old.crt --tls-key @proxy.key", 1, "X.509 version 1; issue it again"),
        ("--tls-cert @proxy.crt --tls-key @locked.key", 1, "removes a passphrase"),
        ("--tls-cert @proxy.crt", 2, "tls_cert needs tls_key"),
        ("--tls-client-ca @ca.crt", 2, "tls_client_ca needs tls_cert"),
        (TRUSTING, 2, "start the upstream address with rediss"),
    ] {
        let line = format!(
            "proxy --upstream 127.0.0.1:1 --listen 127.0.0.1:0 --admin 127.0.0.1:0 {flags}"
        );
        let output = binary(home.path()).args(pki.words(&line)).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(status) && said.contains(expected), "{flags}: {said}");
    }
}

#[test]
fn the_proxys_certificate_logs_no_app_in_unless_it_is_shared() {
    // Redis 7.0 has no such login.
    for kind in each_kind().filter(|kind| *kind != "redis7") {
        let pki = Pki::new();
        let (server, secure) = pki.server(kind, "--tls-auth-clients-user CN");
        let proxy = start(&pki, secure, &format!("{IDENTIFIED} --pool"));
        // Only from here on does the certificate name a user.
        server.client().call("ACL SETUSER proxy on >secret +@all ~*; ACL SETUSER default -get");
        let mut client = proxy.client();
        assert!(client.call("PING; ACL WHOAMI").contains("default"));
        eventually("the pool", || {
            assert!(client.call("GET k").starts_with("-NOPERM"));
            (proxy.api("status")["savings"]["pool"]["requests"].as_u64() > Some(0)).then_some(())
        });
        let sharing = start(&pki, secure, &format!("{IDENTIFIED} --share-cert-login"));
        assert!(sharing.client().call("ACL WHOAMI").contains("proxy"));
        assert!(
            sharing.says("status").contains("Whoever can connect is logged in by --upstream-cert")
        );
        let (_server, secure) = pki.server(
            kind,
            "--tls-auth-clients-user CN --user proxy on nopass +@all --rename-command RESET hidden",
        );
        assert!(refusal(&start(&pki, secure, IDENTIFIED)).contains("--share-cert-login"));
    }
}

#[test]
fn certificates_are_renewed_while_clients_stay_and_a_bad_one_changes_nothing() {
    let (pki, next, server) = (Pki::new(), Pki::new(), Server::any(&[]));
    let proxy = Proxy::start(server.address, &strs(&pki.words(SERVING)));
    let answers = |trusted: &Pki| {
        cli(&server, trusted, proxy.address, "--tls --cacert @ca.crt PING") == "PONG"
    };
    let tunnel = start(&pki, proxy.address, TRUSTING);
    let mut early = tunnel.client();
    early.call("PING");

    fs::copy(next.file("proxy.crt"), pki.file("proxy.crt")).unwrap();
    eventually("the complaint", || {
        proxy.process.log().contains("NOT in force: cannot use").then_some(())
    });
    assert!(answers(&pki) && proxy.metric("respguard_file_error") == 1.0);
    // As an editor on Windows saves it.
    let key = fs::read_to_string(next.file("proxy.key")).unwrap();
    fs::write(pki.file("proxy.key"), format!("\u{feff}{}", key.replace('\n', "\r\n"))).unwrap();
    eventually("the new certificate", || answers(&next).then_some(()));
    assert!(!answers(&pki) && proxy.metric("respguard_file_error") == 0.0);
    assert_eq!(early.call("PING"), "+PONG\r\n");

    pki.issue("old", &["localhost"], |params| params.not_after = date_time_ymd(2001, 9, 9));
    let expired = Proxy::start(server.address, &strs(&pki.words(&SERVING.replace("proxy", "old"))));
    assert!(expired.says("status").contains("The certificate in tls_cert has expired"));
    assert_eq!(
        expired.metric("respguard_certificate_end_time_seconds{setting=\"tls_cert\"}"),
        999_993_600.0
    );

    fs::copy(next.file("ca.crt"), pki.file("ca.crt")).unwrap();
    eventually("the new issuer", || {
        (tunnel.client().try_call("PING")? == "+PONG\r\n").then_some(())
    });
}

#[test]
fn a_client_without_tls_or_without_a_certificate_is_refused_with_the_cause() {
    let (pki, server) = (Pki::new(), Server::any(&[]));
    let proxy = Proxy::start(
        server.address,
        &strs(&pki.words(&format!("{SERVING} --tls-client-ca @ca.crt"))),
    );
    assert_ne!(cli(&server, &pki, proxy.address, "--tls --cacert @ca.crt SET k v"), "OK");
    eventually("the log", || {
        proxy.process.log().contains("127.0.0.1: it sent no certificate").then_some(())
    });
    let stranger = Pki::new();
    let foreign =
        format!("--tls --cacert {} --cert @proxy.crt --key @proxy.key SET k v", pki.file("ca.crt"));
    assert_ne!(cli(&server, &stranger, proxy.address, &foreign), "OK");
    assert!(refusal(&proxy).contains("it does not use TLS, which this port needs"));
    proxy.await_metric("respguard_handshakes_failed_total", 3.0);
    assert_eq!(server.client().call("DBSIZE"), ":0\r\n");
}
