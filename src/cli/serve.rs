//! The commands that run a proxy.

use super::{
    WrongCall,
    args::{DemoArgs, ProxyArgs},
};
use crate::{
    admin::Server,
    config,
    demo::Demo,
    report::{self, text},
};
use std::io::{self, IsTerminal, Write};
use tokio::{
    runtime::Builder,
    signal::unix::{Signal, SignalKind, signal},
};

pub fn proxy(args: ProxyArgs) -> anyhow::Result<()> {
    let file = args.config.clone();
    let options = args
        .into_options()?
        .over(file.as_deref().map(config::load).transpose()?.unwrap_or_default());
    let settings = options.into_settings().ok_or_else(|| WrongCall {
        complaint: "there is no upstream to stand in front of".into(),
        help: "name your Redis, as in `respguard proxy --upstream 127.0.0.1:6379`, or try `respguard demo`",
    })?;
    start_logging();
    run(async {
        let mut stop = Stop::listen()?;
        let server = Server::start(settings).await?;
        announce(&server);
        // A second signal cuts the drain short.
        let mut again = Stop::listen()?;
        tokio::select! {
            () = server.run(stop.asked()) => {}
            () = async { again.asked().await; again.asked().await } => {}
        }
        Ok(())
    })
}

pub fn demo(args: DemoArgs) -> anyhow::Result<()> {
    run(async {
        let mut stop = Stop::listen()?;
        let mut hangup = signal(SignalKind::hangup())?;
        let stopped = async {
            tokio::select! {
                () = stop.asked() => {}
                _ = hangup.recv() => {}
            }
        };
        tokio::pin!(stopped);
        let demo = tokio::select! {
            demo = Demo::start(args.guards.into()) => demo?,
            () = &mut stopped => return Ok(()),
        };
        if io::stdout().is_terminal() && io::stdin().is_terminal() {
            return demo.run_with_top(stopped).await;
        }
        start_logging();
        writeln!(io::stdout(), "{}", demo.introduction())?;
        demo.run(stopped).await
    })
}

fn run(task: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(task);
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    result
}

fn start_logging() {
    let logger = tracing_subscriber::fmt().with_writer(io::stderr).with_target(false);
    // Reporting that stderr is closed would be done on stderr, and panic.
    logger.log_internal_errors(false).init();
}

fn announce(server: &Server) {
    let settings = server.settings();
    let (version, threads) = (env!("CARGO_PKG_VERSION"), settings.threads);
    tracing::info!(
        "respguard {version} listening on {} for {}, with {threads} threads",
        settings.listen,
        settings.upstream
    );
    let token =
        server.token_file().map_or("RESPGUARD_TOKEN".into(), |file| file.display().to_string());
    tracing::info!("admin API on http://{} with the token in {token}", settings.admin);
    for rule in settings.rules.iter().map(report::Rule::from) {
        tracing::info!("{}", text::rule(&rule));
    }
    let watching = if settings.rules.is_empty() { "no rules, so only watching; " } else { "" };
    tracing::info!(
        "{watching}see the keys with `respguard top{}`",
        text::admin_flag(settings.admin)
    );
}

/// SIGTERM or Ctrl-C.
struct Stop([Signal; 2]);

impl Stop {
    fn listen() -> io::Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    async fn asked(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}
