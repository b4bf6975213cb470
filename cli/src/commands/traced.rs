use retake_orchestrator::SpanExport;

/// Runs a worker, exporting the spans of its playbooks' steps if the `OTEL_*` variables name a collector.
pub async fn traced(worker: impl Future<Output = Result<(), retake_worker::Error>>) -> anyhow::Result<()> {
    let Some(export) = SpanExport::start("retake-worker").await? else { return Ok(worker.await?) };
    export.install();
    let ended = worker.await;
    export.finish().await;
    Ok(ended?)
}
