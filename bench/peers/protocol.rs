//! The two roles of a Rust driver. See README.md.

use std::{
    cell::Cell,
    env,
    future::pending,
    process::exit,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    time::{SystemTime, UNIX_EPOCH},
};

use futures::future::try_join_all;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

pub struct NewJob {
    pub input: Value,
    /// Attempts in all, and the milliseconds between them.
    pub retry: Option<(u64, u64)>,
    pub due_ms: Option<u64>,
}

pub trait Peer: Sized {
    async fn connect(setup: &Setup) -> Result<Self>;
    async fn submit(&self, job: NewJob) -> Result<()>;
    async fn submit_bulk(&self, jobs: Vec<NewJob>) -> Result<()>;
    async fn prepare(&self) -> Result<()> {
        Ok(())
    }
    /// The input's `i` and the output's `ok` of that many finished jobs.
    async fn sample(&self, size: usize) -> Result<Vec<[Value; 2]>>;
    async fn work(setup: &'static Setup) -> Result<()>;
}

pub struct Setup {
    pub url: String,
    pub slots: usize,
    pub hangs: bool,
    tells: bool,
    succeeds_at: usize,
    runs: Vec<AtomicU32>,
}

impl Setup {
    fn parse(text: &str) -> Result<Self> {
        let setup: Value = serde_json::from_str(text)?;
        Ok(Self {
            url: setup["url"].as_str().ok_or("no url")?.into(),
            slots: number(&setup["slots"])?,
            hangs: setup["hangs"] == true,
            tells: setup["tells"] == true,
            succeeds_at: number(&setup["succeeds_at"])?,
            runs: (0..number(&setup["jobs"])?).map(|_| AtomicU32::new(0)).collect(),
        })
    }

    /// `attempt` counts from 1.
    pub async fn handle(&self, input: &Value, attempt: usize) -> Result<Value> {
        let job = number(&input["i"])?;
        if self.tells {
            let at_ms = now_ms();
            println!("{}", json!({ "Started": { "job": job, "at_ms": at_ms } }));
        }
        self.runs[job].fetch_add(1, Relaxed);
        if self.hangs {
            pending::<()>().await;
        }
        if attempt < self.succeeds_at { Err("not yet".into()) } else { Ok(json!({ "ok": job })) }
    }
}

pub fn now_ms() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64() * 1e3
}

fn number(value: &Value) -> Result<usize> {
    Ok(value.as_u64().ok_or("expected a number")? as usize)
}

async fn submit_load(peer: &impl Peer, load: &Value) -> Result<()> {
    let (jobs, pad_bytes, batch) = (number(&load["jobs"])?, number(&load["pad_bytes"])?, number(&load["batch"]).ok());
    let (retry, due_ms) = (load["retry"]["attempts"].as_u64().zip(load["retry"]["delay_ms"].as_u64()), &load["due_ms"]);
    let job =
        |i: usize| NewJob { input: json!({ "i": i, "pad": "x".repeat(pad_bytes) }), retry, due_ms: due_ms[i].as_u64() };
    let taken = Cell::new(0);
    let lane = async || -> Result<()> {
        while taken.get() < jobs {
            let first = taken.replace(jobs.min(taken.get() + batch.unwrap_or(1)));
            match batch {
                Some(_) => peer.submit_bulk((first..taken.get()).map(job).collect()).await?,
                None => peer.submit(job(first)).await?,
            }
        }
        Ok(())
    };
    try_join_all((0..number(&load["lanes"])?).map(|_| lane())).await.map(drop)
}

async fn client<P: Peer>(setup: &Setup) -> Result<()> {
    let peer = P::connect(setup).await?;
    let (mut orders, mut asked_ms) = (BufReader::new(tokio::io::stdin()).lines(), 0.0);
    println!("\"Ready\"");
    while let Some(line) = orders.next_line().await? {
        let order: serde_json::Map<String, Value> = serde_json::from_str(&line)?;
        let (name, value) = order.into_iter().next().ok_or("an empty order")?;
        let answer = match &*name {
            "load" => json!(submit_load(&peer, &value).await?),
            "prepare" => json!(peer.prepare().await?),
            "sample" => json!(peer.sample(number(&value)?).await?),
            "when" => json!(asked_ms),
            "submit" => {
                asked_ms = now_ms();
                peer.submit(NewJob { input: value, retry: None, due_ms: None }).await?;
                continue;
            }
            _ => return Err(format!("unknown order {name}").into()),
        };
        println!("{answer}");
    }
    Ok(())
}

async fn worker<P: Peer>(setup: &'static Setup) -> Result<()> {
    let mut orders = BufReader::new(tokio::io::stdin()).lines();
    println!("\"Ready\"");
    orders.next_line().await?;
    tokio::select! {
        ended = P::work(setup) => return ended.and(Err("the worker stopped".into())),
        _ = orders.next_line() => {}
    }
    let runs: Vec<_> = setup.runs.iter().map(|count| count.load(Relaxed)).collect();
    println!("{}", json!({ "Runs": { "runs": runs } }));
    Ok(())
}

pub fn main<P: Peer>() -> Result<()> {
    let [_, role, setup] = &env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: client|worker SETUP".into());
    };
    let setup: &Setup = Box::leak(Box::new(Setup::parse(setup)?));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let ended =
        runtime.block_on(async { if role == "worker" { worker::<P>(setup).await } else { client::<P>(setup).await } });
    // Dropping the runtime would wait for its read of stdin.
    exit(ended.inspect_err(|error| eprintln!("{role}: {error}")).is_err().into())
}
