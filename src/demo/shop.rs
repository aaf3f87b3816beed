//! A small shop's apps. Each is an ordinary client, and four of them have a fault.

use crate::{net::Socket, upstream::Connection};
use std::{io, net::SocketAddr, time::Duration};
use tokio::{
    net::TcpStream,
    time::{Interval, MissedTickBehavior, interval, sleep},
};

/// Runs until an app loses its connection.
pub async fn run(proxy: SocketAddr) -> io::Result<()> {
    let app = |name| App::connect(proxy, name);
    tokio::try_join!(
        storefront(app("storefront").await?),
        checkout(app("checkout").await?),
        flash_sale(app("mobile-api").await?, 12),
        flash_sale(app("storefront").await?, 3),
        analytics(app("analytics").await?),
        page_cache(app("page-renderer").await?),
        cleanup(app("nightly-cleanup").await?),
    )
    .map(drop)
}

struct App(Connection);

impl App {
    async fn connect(proxy: SocketAddr, name: &str) -> io::Result<Self> {
        let stream = TcpStream::connect(proxy).await?;
        stream.set_nodelay(true)?;
        let mut app = Self(Connection::new(Socket::Tcp(stream).into()));
        app.send(&format!("CLIENT SETNAME {name}")).await?;
        app.send("CLIENT SETINFO LIB-NAME shop-client").await?;
        Ok(app)
    }

    /// Sends the words of `command`. Like many real apps, it shrugs off an error reply.
    async fn send(&mut self, command: &str) -> io::Result<()> {
        self.0.query(&command.split(' ').collect::<Vec<_>>()).await.map(drop)
    }
}

fn every(millis: u64) -> Interval {
    let mut ticks = interval(Duration::from_millis(millis));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}

/// A number up to `most`, the low ones far more often, as with what people buy.
fn popular(most: u32) -> u32 {
    f64::from(most).powf(fastrand::f64()) as u32
}

/// Healthy: many small keys.
async fn storefront(mut app: App) -> io::Result<()> {
    let (mut ticks, description) = (every(4), "d".repeat(300));
    loop {
        ticks.tick().await;
        let (product, session) = (popular(2_000), fastrand::u32(..20_000));
        if fastrand::u8(..10) == 0 {
            app.send(&format!("SET product:{product} {description} EX 600")).await?;
        }
        app.send(&format!("GET product:{product}")).await?;
        app.send(&format!("SET session:{session} signed-in EX 120")).await?;
    }
}

/// Healthy: small transactions.
async fn checkout(mut app: App) -> io::Result<()> {
    let mut ticks = every(25);
    loop {
        ticks.tick().await;
        let (cart, product) = (format!("cart:{}", fastrand::u32(..3_000)), popular(2_000));
        for command in
            ["MULTI", &format!("HINCRBY {cart} {product} 1"), &format!("EXPIRE {cart} 300"), "EXEC"]
        {
            app.send(command).await?;
        }
        app.send(&format!("HGETALL {cart}")).await?;
    }
}

/// Fault: everyone asks for the same key.
async fn flash_sale(mut app: App, reads_per_sale: u32) -> io::Result<()> {
    let mut ticks = every(10);
    app.send("SET sale:sneakers:stock 100000000 NX").await?;
    loop {
        ticks.tick().await;
        for _ in 0..reads_per_sale {
            app.send("GET sale:sneakers:stock").await?;
        }
        app.send("DECR sale:sneakers:stock").await?;
    }
}

/// Fault: one hash gains a field for every visitor, and never expires.
async fn analytics(mut app: App) -> io::Result<()> {
    // The numbers wrap, so that a demo left running does not fill its Redis.
    const MOST_VISITORS: u32 = 500_000;
    const BATCH: u32 = 300;
    let mut ticks = every(100);
    for first in (0..MOST_VISITORS).step_by(BATCH as usize).cycle() {
        ticks.tick().await;
        let visitors: String =
            (first..first + BATCH).map(|visitor| format!(" visitor:{visitor} 1")).collect();
        app.send(&format!("HSET stats:visitors{visitors}")).await?;
    }
    Ok(())
}

/// Fault: a whole page, images and all, is cached as one value.
async fn page_cache(mut app: App) -> io::Result<()> {
    let (mut ticks, page) = (every(250), "p".repeat(2 << 20));
    loop {
        app.send(&format!("SET cache:page:home {page} EX 60")).await?;
        for _ in 0..20 {
            ticks.tick().await;
            app.send("GET cache:page:home").await?;
        }
    }
}

/// Fault: a huge sorted set is dropped with DEL, which stalls Redis while it is freed.
async fn cleanup(mut app: App) -> io::Result<()> {
    const BATCH: u32 = 500;
    loop {
        for first in (0..600_000).step_by(BATCH as usize) {
            let orders: String = (first..first + BATCH)
                .map(|order| format!(" {} order:{order}", fastrand::u32(..)))
                .collect();
            app.send(&format!("ZADD orders:archive{orders}")).await?;

            sleep(Duration::from_millis(5)).await;
        }
        sleep(Duration::from_secs(20)).await;
        app.send("DEL orders:archive").await?;
        sleep(Duration::from_secs(3)).await;
    }
}
