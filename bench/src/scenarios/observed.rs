//! `drain` while metrics are scraped and spans are collected.

use std::time::Duration;

use anyhow::{Result, ensure};
use axum::{Router, body::Bytes, routing::post};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    process::Command,
    time::sleep,
};

use crate::{Knobs, jobs::numbered, rig::Rig};

/// Far more often than Prometheus would, so that even a short run has its share of scrapes.
const SCRAPE_INTERVAL: Duration = Duration::from_millis(250);

/// Points the orchestrator at a collector in this process, which reads spans and throws them away.
pub async fn configure(serve: &mut Command, knobs: &Knobs) -> Result<()> {
    serve.env("RETAKE_NO_METRICS", (!knobs.metrics).to_string());
    serve.env("OTEL_SDK_DISABLED", knobs.trace_share.is_none().to_string());
    if let Some(share) = knobs.trace_share {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        serve.env("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", format!("http://{}/", listener.local_addr()?));
        serve.env("OTEL_TRACES_SAMPLER", "parentbased_traceidratio").env("OTEL_TRACES_SAMPLER_ARG", share.to_string());
        tokio::spawn(axum::serve(listener, Router::new().route("/", post(async |_: Bytes| ()))).into_future());
    }
    Ok(())
}

pub async fn drain(rig: &mut Rig<'_>) -> Result<Value> {
    rig.fill(numbered).await?;
    let (url, metrics) = (rig.url.clone(), rig.knobs.metrics);
    let at_submission = settled_spans(&url).await?;
    let scraping = async {
        loop {
            sleep(SCRAPE_INTERVAL).await;
            scrape(&url).await?;
        }
    };
    let mut figures = tokio::select! {
        figures = rig.work_off("jobs_per_s", 1) => figures,
        failure = scraping, if metrics => failure,
    }?;
    if metrics {
        let attempts = total(&scrape(&url).await?, "retake_attempts_total{");
        ensure!(attempts == rig.jobs as u64, "the metrics count {attempts} attempts");
        let spans = settled_spans(&url).await?;
        figures["spans_exported"] = json!(spans[0] - at_submission[0]);
        figures["spans_dropped"] = json!(spans[1] - at_submission[1]);
    }
    Ok(figures)
}

/// How many have been exported and dropped, once no more are on their way.
async fn settled_spans(url: &str) -> Result<[u64; 2]> {
    let mut last = None;
    loop {
        sleep(SCRAPE_INTERVAL).await;
        let page = scrape(url).await?;
        let counts = ["exported", "dropped"].map(|it| total(&page, &format!("retake_spans_total{{result=\"{it}\"")));
        if last.replace(counts) == Some(counts) {
            return Ok(counts);
        }
    }
}

async fn scrape(url: &str) -> Result<String> {
    let mut stream = TcpStream::connect(url.trim_start_matches("http://")).await?;
    stream.write_all(b"GET /metrics HTTP/1.0\r\nHost: localhost\r\n\r\n").await?;
    let mut page = String::new();
    stream.read_to_string(&mut page).await?;
    Ok(page)
}

fn total(page: &str, prefix: &str) -> u64 {
    let series = page.lines().filter(|line| line.starts_with(prefix));
    series.filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok()).sum()
}
