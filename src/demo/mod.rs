//! `respguard demo`: a throwaway Redis, the proxy, and a shop with planted faults.

mod redis;
mod shop;

use crate::{
    admin::{Client, Server},
    config::{DEFAULT_ADMIN, DEFAULT_LISTEN, Group, Levels, Mode, Options, Rule, RuleEffect, Size},
    report::text,
    top,
};
use anyhow::Context;
use redis::ThrowawayRedis;
use std::{net::SocketAddr, time::Duration};

pub struct Demo {
    server: Server,
    redis: ThrowawayRedis,
}

impl Demo {
    /// `guards` may turn on rules. Those that it does not are run in shadow, to show their hits.
    pub async fn start(guards: Options) -> anyhow::Result<Self> {
        let redis = ThrowawayRedis::start().await?;
        let shadow = |name, effect| Rule { mode: Mode::Shadow, ..Rule::new(name, effect) };
        let limit = guards
            .max_write
            .is_none()
            .then(|| shadow("no-huge-values", RuleEffect::MaxWrite(Size(50 << 10))));
        let unlink = (guards.unlink != Some(true))
            .then(|| shadow("lazy-deletes", RuleEffect::Unlink { async_flush: false }));
        let options = Options {
            upstream: Some(redis.address().to_string().parse()?),
            listen: Some(usual_if_free(DEFAULT_LISTEN).into()),
            admin: Some(usual_if_free(DEFAULT_ADMIN)),
            instance: Some("demo".into()),
            data_dir: Some(redis.folder().into()),
            drain_timeout: Some(Duration::from_secs(1)),
            rules: limit.into_iter().chain(unlink).collect(),
            groups: vec![Group {
                name: "carts".into(),
                keys: vec!["cart:*".into()],
                owner: Some("checkout-team".into()),
                levels: Levels::DEFAULT,
            }],
            ..guards
        };
        let server = Server::start(
            options.into_settings().context("the demo has no upstream")?,
            Default::default(),
        )
        .await?;
        Ok(Self { server, redis })
    }

    fn address(&self) -> SocketAddr {
        self.server.settings().listen.tcp().unwrap_or(DEFAULT_LISTEN)
    }

    pub fn introduction(&self) -> String {
        let settings = self.server.settings();
        let admin = text::admin_flag(&settings.admin_address());
        format!(
            "A shop is sending traffic through the proxy on {listen} to a throwaway Redis on {redis}.\n\
             Its faults: a flash-sale key, a growing hash, a 2 MB cached page, and a job that DELs a huge sorted set.\n\
             Find them from another terminal:\n\n  \
             respguard page{admin}\n  respguard top{admin}\n  respguard stalls{admin}\n  respguard hot{admin}\n  respguard big{admin}\n  respguard groups{admin}\n\n\
             Then contain one:\n\n  \
             respguard rule add --keys 'sale:*' --max-rate 500 --for 1m{admin}\n\n\
             Ctrl-C stops everything and removes it.",
            listen = settings.listen,
            redis = settings.upstream,
        )
    }

    /// Runs until `stop`. The shop is still before the proxy closes, so that it sees no errors.
    pub async fn run(self, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
        let shop = shop::run(self.address());
        let mut outcome = Ok(());
        self.server
            .run(async {
                tokio::select! {
                    () = stop => {}
                    failure = shop => outcome = failure.context("the demo's traffic stopped"),
                }
            })
            .await;
        self.redis.stop().await;
        outcome
    }

    /// Runs with `top` on the terminal, until that is left or `stop`.
    pub async fn run_with_top(self, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
        let settings = self.server.settings();
        let admin = settings.admin;
        let banner = format!(
            "Demo: find the shop's four faults, or add your own with redis-cli -p {}. The dashboard:\n{}",
            self.address().port(),
            self.server.sign_in_link()
        );
        let (keep_alive, alive) = std::sync::mpsc::channel();
        let (on_exit, exited) = tokio::sync::oneshot::channel::<()>();
        let view = tokio::task::spawn_blocking(move || {
            let _on_exit = on_exit;
            top::run(Client::new(admin.into(), None, None)?, Some(top::Host { banner, alive }))
        });
        let outcome = self.run(async {
            tokio::select! {
                () = stop => {}
                _ = exited => {}
            }
        });
        let outcome = outcome.await;
        drop(keep_alive);
        // On a terminal that has hung up, the view never comes back from reading it.
        let restored = tokio::time::timeout(Duration::from_secs(1), view).await;
        outcome.and(restored.unwrap_or(Ok(Ok(())))?)
    }
}

/// On the usual ports the other commands need no flags. If one is taken, any will do.
fn usual_if_free(address: SocketAddr) -> SocketAddr {
    if std::net::TcpListener::bind(address).is_ok() { address } else { (address.ip(), 0).into() }
}
