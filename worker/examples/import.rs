//! A worker that runs playbooks as well as its own handlers, one of which resumes from a checkpoint.

use retake_worker::{Context, Failure, Worker, playbook::Runner};

type Row = serde_json::Value;

async fn store(row: &Row) -> std::io::Result<()> {
    println!("{row}");
    Ok(())
}

async fn import(context: Context, rows: Vec<Row>) -> Result<usize, Failure> {
    let done = context.last_checkpoint()?.unwrap_or(0);
    for (index, row) in rows.iter().enumerate().skip(done) {
        context.until_stopped(store(row)).await??;
        context.checkpoint(index + 1).await?;
    }
    Ok(rows.len())
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let server = "127.0.0.1:7711";
    let runner = Runner::new(server).allow_net("10.1.0.0/16".parse()?);
    Worker::new(server).handler("import", import).playbooks(runner).run().await?;
    Ok(())
}
