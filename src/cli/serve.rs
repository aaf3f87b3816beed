//! The commands that run a proxy.

use super::{WrongCall, args::DemoArgs, proxy_args::ProxyArgs, restart};
use crate::{
    admin::Server,
    config::{self, Settings},
    demo::Demo,
    report::text,
};
use std::io::{self, IsTerminal, Write};
use tokio::{
    runtime::Builder,
    signal::unix::{Signal, SignalKind, signal},
};

pub fn proxy(args: ProxyArgs) -> anyhow::Result<()> {
    // It edits the environment, so it comes before any thread.
    let activated = restart::activated_sockets()?;
    let (path, takes_over) = (args.config.clone(), args.takeover);
    let mut options = args.into_options()?;
    let mut source = None;
    if let Some(path) = path {
        let (text, overrides) = (config::read(&path)?, options.clone());
        options = options.over(config::parse(&path, &text)?);
        source = Some(config::Source { is_file: path.is_file(), path, text, overrides });
    }
    if options.async_flush == Some(true) && options.unlink.is_none() {
        let complaint = "--async-flush does nothing alone".into();
        return Err(WrongCall { complaint, help: "add --unlink" }.into());
    }
    let settings = options.into_settings().ok_or_else(|| WrongCall {
        complaint: "there is no upstream to stand in front of".into(),
        help: "name your Redis, as in `respguard proxy --upstream 127.0.0.1:6379`, or try `respguard demo`",
    })?;
    settings.check().map_err(WrongCall::from)?;
    start_logging();
    run(async {
        let mut stop = Stop::listen()?;
        let mut hangup = signal(SignalKind::hangup())?;
        // Its default would end the process when the history reaches a limit on the size of files.
        let _file_too_big = signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?;
        let restarts = signal(SignalKind::user_defined2())?;
        let heritage = restart::heritage(&settings, takes_over, activated)?;
        let server = Server::start(Settings { source, ..settings }, heritage).await?;
        let restart = restart::on_signal(restarts, server.handover_path().map(Into::into));
        announce(&server);
        let steward = server.admin().steward;
        let reload = async {
            while hangup.recv().await.is_some() {
                steward.reload().await;
            }
        };
        // A second signal cuts the drain short.
        let mut again = Stop::listen()?;
        tokio::select! {
            () = server.run(stop.asked()) => {}
            () = reload => {}
            () = restart => {}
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

pub fn run<T>(task: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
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
    if let Some(address) = settings.listening.sentinel_listen {
        tracing::info!("sentinel port on {address}");
    }
    let token =
        server.token_file().map_or("RESPGUARD_TOKEN".into(), |file| file.display().to_string());
    let admin = settings.admin_address();
    tracing::info!("page and API on {} with the token in {token}", admin.url());
    let regime = server.admin().monitor.regime();
    for rule in regime.policy.rules() {
        tracing::info!("{}", text::rule(&regime.describe(rule)));
    }
    for alarm in text::alarms(regime.book.paused_since, None) {
        tracing::warn!("{alarm}");
    }
    let watching =
        if regime.policy.rules().is_empty() { "no rules, so only watching; " } else { "" };
    tracing::info!(
        "{watching}see the keys with `respguard top{0}` or `respguard page{0}`",
        text::admin_flag(&admin)
    );
    // Not a log line, since logs are kept and shared.
    if io::stdout().is_terminal() {
        let _ = writeln!(io::stdout(), "\nOpen the dashboard: {}\n", server.sign_in_link());
    }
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
